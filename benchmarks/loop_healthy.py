"""Healthy plants in real time: many services at once, each with a control system that scans.

python benchmarks/loop_healthy.py opcua     (or modbus, or mqtt, which needs mosquitto)

Each service has default settings and a sample time of 1 s. The scan times range from 10 to 500 ms.
A service is disarmed and armed again every 25 cycles, by command and by `enable` in turn.
"""

import argparse
import asyncio
import gc
import logging
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack
from pathlib import Path

import numpy as np

import iac_control
from iac_control.runtime.loop.commands import Request
from iac_control.runtime.loop.service import Service
from iac_control.simulators import simulator
from iac_control.simulators.dcs.modbus import ModbusServer
from iac_control.simulators.dcs.mqtt import MqttGateway
from iac_control.simulators.dcs.opcua import OpcUaServer
from iac_control.simulators.dcs.proxy import HOST
from iac_control.simulators.dcs.system import DcsBehavior, SimulatedDcs
from iac_control.store.bundle import MANIFEST
from iac_control.store.folders import as_json

PLANT, CYCLES_PER_TAKEOVER = "unstable-lti", 25


async def run_service(service: Service, dcs: SimulatedDcs, cycle_count: int) -> Counter[str]:
    """Run `cycle_count` cycles in control, and count modes, faults and takeovers."""
    counts = Counter[str]()
    await service.run(2)
    for takeover in range(cycle_count // CYCLES_PER_TAKEOVER):
        if takeover % 2:
            dcs.set_tag("enable", 0)
            await asyncio.sleep(dcs.behavior.scan_time)
            await service.run(1)
            dcs.set_tag("enable", 1)
        else:
            await service.execute(Request(command="disarm"))
            await service.run(1)
            await service.execute(Request(command="arm"))
        for index in range(CYCLES_PER_TAKEOVER):
            await service.run(1)
            cycle = service.last
            counts[f"cycles in {cycle.mode}"] += 1
            counts["late cycles"] += cycle.late + cycle.missed
            counts.update([f"fault: {cycle.trouble}"] if cycle.trouble else [])
            if index == 0:
                counts["takeovers" if cycle.written else "failed takeovers"] += 1
    return counts


def start_broker(stack: AsyncExitStack, directory: Path) -> int:
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    config = directory / "mosquitto.conf"
    config.write_text(f"listener {port} {HOST}\nallow_anonymous true\nset_tcp_nodelay true\n")
    program = shutil.which("mosquitto") or "/usr/sbin/mosquitto"
    broker = subprocess.Popen([program, "-c", config], stderr=subprocess.DEVNULL)
    stack.enter_context(broker)
    stack.callback(broker.terminate)
    time.sleep(0.5)
    return port


async def main(directory: Path, protocol: str, service_count: int, cycle_count: int) -> None:
    log = Path(__file__).parents[1] / "examples" / "unstable_lti.csv"
    run = iac_control.train(simulator(PLANT).plant_file, log, directory / "run")
    exported, pairs = iac_control.export(run, directory / "bundle"), []
    # The critic never changes a move, and so many copies of it would overload a small machine.
    manifest, bundle = exported.manifest.model_copy(update={"critic": None}), exported.path
    (bundle / MANIFEST).write_bytes(as_json(manifest))
    async with AsyncExitStack() as stack:
        port = start_broker(stack, directory) if protocol == "mqtt" else 0
        for index, scan_time in enumerate(np.geomspace(0.01, 0.5, service_count).tolist()):
            behavior = DcsBehavior(scan_time, heartbeat_timeout=3, step_interval=1)
            dcs = SimulatedDcs(simulator(PLANT), index, behavior)
            if protocol == "mqtt":
                server = MqttGateway(dcs, prefix=f"{index}/")
            else:
                server = {"opcua": OpcUaServer, "modbus": ModbusServer}[protocol](dcs)
            await server.start(port)
            stack.push_async_callback(server.stop)
            text = re.sub(
                r"period = .*\nclock = .*",
                f"offset = {(index + 1) / service_count}",
                server.format_io_file(""),
            )
            (io := directory / f"{index}.toml").write_text(
                f'{text}[service]\nport = 0\nstate = "{index}"\n'
            )
            pairs.append(
                (await stack.enter_async_context(Service(bundle, io, override_verdict=True)), dcs)
            )
        gc.freeze()
        for _, dcs in pairs:
            dcs.start()
            stack.callback(dcs.stop)
        counts = await asyncio.gather(
            *(run_service(*pair, cycle_count // service_count) for pair in pairs)
        )
        print(f"{protocol}: {dict(sum(counts, Counter()))}; load average {os.getloadavg()[1]:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("protocol", choices=["opcua", "modbus", "mqtt"])
    parser.add_argument("--services", type=int, default=32)
    parser.add_argument("--cycles", type=int, default=20_000, help="in control, over all services")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch), options.protocol, options.services, options.cycles))
