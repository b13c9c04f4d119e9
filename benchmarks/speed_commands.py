"""Commands as whole processes, from their start to their end."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import print_table
from peer_jobs import ROOT, install, peer_command
from speed_tools import COMMAND, Finished, figure, whole_process

from iac_control import Controller
from iac_control.simulators import simulator
from iac_control.simulators.agents import Mpc
from iac_control.simulators.closed_loop import score, write_log
from iac_control.store.run import read_run

LOGS = {"supply-chain": "supply_chain.csv", "unstable-lti": "unstable_lti.csv"}
_HEADER = ["s", "Processor s", "MB"]


def _cells(done: Finished) -> list[str]:
    return list(map(figure, (done.seconds, done.processor_seconds, done.megabytes)))


def _train(plant: str, out: Path) -> Finished:
    log = ROOT / "examples" / LOGS[plant]
    return whole_process(COMMAND, "train", simulator(plant).plant_file, log, "--out", out)


def commands() -> None:
    """The quick ones, each by the middle one of three runs."""
    python, plant = (sys.executable, "-c"), simulator("unstable-lti").plant_file
    make = (
        "import iac_control as iac; from iac_control.plant.design import Design; "
        f"iac.Controller(Design.initial(iac.load_plant({str(plant)!r})))"
    )
    cases = {
        "`iac-control --help`": (COMMAND, "--help"),
        "`from iac_control import Controller`": (*python, "from iac_control import Controller"),
        "The same, and making one, which imports Pyomo and Ipopt": (*python, make),
    }
    rows = []
    for name, arguments in cases.items():
        runs = sorted((whole_process(*arguments) for _ in range(3)), key=lambda run: run.seconds)
        rows.append([name, *_cells(runs[1])[:2]])
    print_table(["A whole process", *_HEADER[:2]], rows)


def _trained(plant: str) -> list[str]:
    source = simulator(plant)
    with tempfile.TemporaryDirectory() as folder:
        done = _train(plant, Path(folder, "run"))
        agent = Mpc(Controller(read_run(Path(folder, "run")).design, "piqp"))
    costs = [f"{score(source, one):.3g}" for one in (source.baseline(), agent)]
    return [f"`iac-control train`, {plant}", *_cells(done), *costs]


def _print_trainings(rows: list[list[str]]) -> None:
    print_table(["Training", *_HEADER, "Cost a step, as logged", "Learned"], rows)


def training() -> None:
    _print_trainings([_trained(plant) for plant in LOGS])


def beside_mpcrl(transitions: int = 10_000) -> None:
    """mpcrl's off-policy example, at its own size: runs of 100 transitions, each used once."""
    install()
    source = simulator("unstable-lti")
    source.log_runs = transitions // 100
    with tempfile.TemporaryDirectory() as folder:
        write_log(log := Path(folder, "log.csv"), source, source.baseline(), seed=0, steps=101)
        command = peer_command("mpc_q_learning.py", "mpcrl-example", source.name, log, 0, 0)
        result = json.loads(subprocess.run(**command, check=True).stdout.splitlines()[-1])
    theirs = [f"mpcrl, {source.name}, {result['steps']:,} transitions"]
    theirs += [figure(result["seconds"]), figure(result["processor_seconds"]), ""]
    ours = _trained(source.name)
    _print_trainings([ours, [*theirs, ours[-2], f"{result['cost']:.3g}"]])
