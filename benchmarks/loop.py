"""The plant loop's figures. Each command trains its own bundle unless it is given one.

python benchmarks/loop.py soak       memory and open files over 200,000 cycles
python benchmarks/loop.py deadline   missed deadlines at 50 ms over OPC UA; needs a quiet machine
python benchmarks/loop.py start      seconds to the first move; --program picks an environment
python benchmarks/loop.py drift      false alarms, and how soon a changed gain is noticed
"""

import argparse
import asyncio
import json
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from iac_control.logs.journals import read_cycles
from iac_control.runtime.loop.commands import Request
from iac_control.runtime.loop.service import Service
from iac_control.simulators import simulator
from iac_control.simulators.dcs.io_template import format_io_file
from iac_control.simulators.dcs.link import SimulatedLink
from iac_control.simulators.dcs.system import SimulatedDcs

PROGRAM = str(Path(sys.executable).with_name("iac-control"))
FAST = '"1ms"\ndeadline = "60s"'


def write_io(folder: Path, text: str, period: str = FAST) -> Path:
    (io := folder / "IO.toml").write_text(text.replace('"0.5s"', period) + "[service]\nport = 0\n")
    return io


@contextmanager
def served(folder: Path, options: argparse.Namespace, period: str) -> Iterator[Path]:
    command = [PROGRAM, "simulate", options.plant, "--serve", options.protocol, "--port", "0"]
    with subprocess.Popen([*command, "--io", folder / "IO.toml"], stdout=subprocess.PIPE) as server:
        try:
            server.stdout.readline()
            yield write_io(folder, (folder / "IO.toml").read_text(), period)
        finally:
            server.terminate()


def in_process(folder: Path, dcs: SimulatedDcs, options: argparse.Namespace) -> Service:
    table = f'[simulator]\nname = "{options.plant}"'
    io = write_io(folder, format_io_file(dcs.simulator.plant, table, json.dumps, "0.5s"))
    link = SimulatedLink(dcs)
    return Service(options.bundle, io, solver=options.solver, override_verdict=True, link=link)


async def soak(folder: Path, options: argparse.Namespace) -> None:
    """In control throughout. An operator's limit moves ten times."""
    dcs, tenth = SimulatedDcs(simulator(options.plant)), (options.cycles or 200_000) // 10
    limit = next(name for name in dcs.tags if name.endswith(".high"))
    async with in_process(folder, dcs, options) as service:
        await service.execute(Request(command="arm"))
        for part in range(1, 11):
            await service.run(tenth)
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            print(
                f"{part * tenth:>8,} cycles: {pages * os.sysconf('SC_PAGESIZE') / 1e6:.1f} MB, "
                f"{len(list(Path('/proc/self/fd').iterdir()))} open files, {service.last.mode}",
                flush=True,
            )
            dcs.tags[limit] *= 0.99
    alarmed = [bool(cycle.alarms) for _, cycle in read_cycles(folder / "state")]
    print(f"{len(alarmed):,} cycles journalled, {sum(alarmed)} of them with a drift alarm")


async def deadline(folder: Path, options: argparse.Namespace) -> None:
    """The server and the loop are two processes. Cycles count once the loop is in control."""
    with served(folder, options, '"50ms"') as io:
        count = str(options.cycles or 6_000)
        command = [options.program, "run", options.bundle, "--io", io, "--override-verdict"]
        with subprocess.Popen([*command, "--cycles", count], stderr=subprocess.DEVNULL) as loop:
            arm = [options.program, "loop", "arm", "--io", io]
            while subprocess.run(arm, capture_output=True).returncode and loop.poll() is None:
                time.sleep(1)
    cycles = [cycle for _, cycle in read_cycles(folder / "state")]
    cycles = cycles[[cycle.mode for cycle in cycles].index("control") :]
    late = sum(cycle.late + cycle.missed for cycle in cycles)
    middle, high, worst = 1e3 * np.quantile([cycle.seconds for cycle in cycles], [0.5, 0.999, 1])
    print(
        f"{late} of {len(cycles):,} deadlines missed ({late / len(cycles):.3%}); "
        f"{sum(cycle.mode == 'control' for cycle in cycles):,} cycles in control. From due to "
        f"heartbeat: median {middle:.1f} ms, 99.9% {high:.1f} ms, worst {worst:.1f} ms. "
        f"Load average {os.getloadavg()[1]:.1f}."
    )


async def start(folder: Path, options: argparse.Namespace) -> None:
    """From launching the process to the end of the first cycle, whose advice is on the server."""
    with served(folder, options, '"0.5s"') as io:
        for _ in range(5):
            command = [options.program, "run", options.bundle, "--io", io, "--cycles", "1"]
            began, used = time.perf_counter(), sum(os.times()[2:4])
            with subprocess.Popen(command, stderr=subprocess.PIPE) as loop:
                next(line for line in loop.stderr if json.loads(line)["event"] == "mode")
                seconds = time.perf_counter() - began
                loop.stderr.read()
            *_, (_, cycle) = read_cycles(folder / "state")
            print(
                f"{seconds:.2f} s to an {cycle.status} move by {cycle.solver}, of which the "
                f"cycle took {cycle.seconds:.2f} s; "
                f"{sum(os.times()[2:4]) - used:.2f} s of processor time, with the exit"
            )


async def drift(folder: Path, options: argparse.Namespace) -> None:
    """Normal cycles, a fifth of them advisory; then the first action's gain changes by 30%."""
    normal = options.cycles or 10_000
    for seed, gain in enumerate([1.3, 0.7] * 3, 1):
        plant, factor = simulator(options.plant), [1.0]
        first = next(iter(plant.plant.actions))
        plant.step = lambda action, step=plant.step, factor=factor, first=first: step(
            action | {first: action[first] * factor[0]}
        )
        (place := folder / str(seed)).mkdir()
        async with in_process(place, SimulatedDcs(plant, seed), options) as service:
            count = normal if seed == 1 else 200
            await service.run(count // 5)
            await service.execute(Request(command="arm"))
            await service.run(count - count // 5)
            factor[0] = gain
            await service.run(200)
        cycles = [cycle for _, cycle in read_cycles(place / "state")]
        alarms = np.array([bool(cycle.alarms) for cycle in cycles])
        raised = np.flatnonzero(np.diff(alarms.astype(int), prepend=0) > 0)
        peak = max(max(cycle.drift.values()) for cycle in cycles[:count])
        noticed = raised[raised >= count] - count
        print(
            f"{np.sum(raised < count)} false alarms in {count:,} cycles (peak {peak:.2f} of the "
            f"limit); gain x{gain} noticed after {[*noticed, 'over 200'][0]} cycles",
            flush=True,
        )


if __name__ == "__main__":
    figures = {figure.__name__: figure for figure in (soak, deadline, start, drift)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("figure", choices=figures)
    parser.add_argument("--plant", default="supply-chain")
    parser.add_argument("--bundle", type=Path)
    parser.add_argument("--protocol", default="opcua")
    parser.add_argument("--program", default=PROGRAM, help="the iac-control that runs the loop")
    parser.add_argument("--solver", help="for soak and drift")
    parser.add_argument("--cycles", type=int)
    given = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        if given.bundle is None:
            demo = [PROGRAM, "demo", given.plant, "--out", f"{scratch}/demo"]
            subprocess.run(demo, check=True, capture_output=True)
            given.bundle = Path(scratch, "demo", "bundle")
        asyncio.run(figures[given.figure](Path(scratch), given))
