"""The whole service, connected to a simulated control system through a real server."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
import time
import tomllib
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from itertools import cycle as repeat_forever
from pathlib import Path

import tomli_w
from loop_plants import RecordingDcs, Tank, Vessel

from iac_control.logs.journals import read_cycles
from iac_control.runtime.loop.commands import Request
from iac_control.runtime.loop.service import Service
from iac_control.simulators.dcs.io_template import format_io_file
from iac_control.simulators.dcs.link import SimulatedLink
from iac_control.simulators.dcs.modbus import ModbusServer
from iac_control.simulators.dcs.mqtt import MqttGateway
from iac_control.simulators.dcs.opcua import OpcUaServer
from iac_control.simulators.dcs.proxy import HOST, TcpProxy
from iac_control.simulators.dcs.system import DcsBehavior
from support import need

PROTOCOLS = ["opcua", "modbus", "mqtt"]
POLLED_PROTOCOLS = ["opcua", "modbus"]
TIMEOUT_SECONDS = 60  # no test waits this long, however busy the machine
PORT_OFFSETS = repeat_forever(range(1_000))
SERVER_CLASSES = {"opcua": OpcUaServer, "modbus": ModbusServer, "mqtt": MqttGateway}


def find_free_port():
    """Return a port of this worker's own, below those that the kernel gives to other sockets."""
    worker_index = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    for offset in PORT_OFFSETS:
        port = 20_000 + 1_000 * (worker_index % 12) + offset
        with suppress(OSError), socket.create_server((HOST, port)):
            break
    return port


async def wait_until(condition, timeout=TIMEOUT_SECONDS):
    async with asyncio.timeout(timeout):
        while not condition():
            await asyncio.sleep(0.01)


@contextmanager
def run_broker(directory, listener="allow_anonymous true"):
    """Run Mosquitto. Yield the port with the options `listener`, and an open one for the device."""
    program = shutil.which("mosquitto") or shutil.which("mosquitto", path="/usr/sbin")
    need(program, "mosquitto")
    ports = find_free_port(), find_free_port()
    (config := directory / "mosquitto.conf").write_text(
        "per_listener_settings true\nset_tcp_nodelay true\nuser root\n"
        f"listener {ports[0]} {HOST}\n{listener}\n"
        f"listener {ports[1]} {HOST}\nallow_anonymous true\n"
    )
    clock = getattr(asyncio.get_running_loop(), "clock", None)
    server_pids = clock.server_pids if clock else set()
    with subprocess.Popen([program, "-c", config], stderr=subprocess.DEVNULL) as broker:
        try:
            while broker.poll() is None:
                with suppress(ConnectionRefusedError), socket.create_connection((HOST, ports[1])):
                    break
                time.sleep(0.005)
            server_pids.add(broker.pid)
            yield ports
        finally:
            server_pids.discard(broker.pid)
            broker.kill()


class LossyProxy(TcpProxy):
    """During packet loss, data waits as for retransmission, unless a reset discards it."""

    def __init__(self, target_port):
        super().__init__(target_port)
        self._is_up = asyncio.Event()
        self._is_up.set()

    def set_packet_loss(self, is_lossy):
        self._is_up.clear() if is_lossy else self._is_up.set()

    def drop_connections(self):
        for client in self.clients:
            client.transport.abort()

    async def _forward(self, source, sink, client):
        read = source.read

        async def read_when_up(size):
            data = await read(size)
            await self._is_up.wait()
            return b"" if source.exception() else data

        source.read = read_when_up
        await super()._forward(source, sink, client)


def merge_tables(tables, changes):
    """Return `tables` with `changes`, in which None removes a key."""
    result = dict(tables)
    for key, value in changes.items():
        is_nested = isinstance(value, dict) and isinstance(tables.get(key), dict)
        result[key] = merge_tables(tables[key], value) if is_nested else value
    return {key: value for key, value in result.items() if value is not None}


def write_io(path, text, **changes):
    """Write an IO file that runs as fast as it can, and in which nothing times out."""
    tables = tomllib.loads(text)
    defaults = {
        name: {"timeout": TIMEOUT_SECONDS} for name in [*PROTOCOLS, "lines"] if name in tables
    }
    defaults |= {"loop": {"period": "1ms", "deadline": TIMEOUT_SECONDS}, "service": {"port": 0}}
    path.write_text(tomli_w.dumps(merge_tables(merge_tables(tables, defaults), changes)))
    return path


def format_in_process_io(dcs, table='[simulator]\nname = "supply-chain"'):
    return format_io_file(dcs.simulator.plant, table, json.dumps, "1ms")


def create_vessel_dcs(simulator=None, **behavior):
    """Return a control system that runs in real time and scans, whatever the loop does."""
    sample_time = (simulator := simulator or Vessel()).plant.sample_time
    defaults = {
        "scan_time": 0.01,
        "heartbeat_timeout": 3 * sample_time,
        "step_interval": sample_time,
    }
    return RecordingDcs(simulator, DcsBehavior(**defaults | behavior))


@dataclass
class LoopFixture:
    dcs: RecordingDcs
    server: object
    proxy: LossyProxy | None
    bundle: Path
    io: Path
    service_options: dict
    service: Service | None = None

    async def start_service(self):
        self.service = await Service(self.bundle, self.io, **self.service_options).__aenter__()

    async def stop_service(self):
        if service := self.service:
            self.service = None
            await service.__aexit__()
            if service.last:
                numbers = [cycle.cycle for _, cycle in read_cycles(service.state)]
                assert numbers[-service.last.cycle :] == list(range(1, service.last.cycle + 1))

    async def run_cycles(self, count):
        cycles = []
        for _ in range(count):
            await self.service.run(1)
            cycles.append(self.service.last)
        return cycles

    async def run_modes(self, count):
        return [str(cycle.mode) for cycle in await self.run_cycles(count)]

    async def send_command(self, command, **arguments):
        return await self.service.execute(Request(command=command, **arguments))

    async def take_control(self, cycle_count=3):
        """Arm, once a cycle has reached the device, and expect control."""
        for _ in range(5):
            if self.service.last is None or self.service.last.trouble:
                await self.run_cycles(1)
        await self.send_command("arm")
        cycles = await self.run_cycles(cycle_count)
        assert [(cycle.mode, cycle.trouble) for cycle in cycles] == [("control", "")] * cycle_count

    def read_journal(self):
        return [cycle for _, cycle in read_cycles(self.io.parent / "state")]


@asynccontextmanager
async def start_loop(
    directory,
    bundle,
    protocol=None,
    *,
    dcs=None,
    server=None,
    listener="allow_anonymous true",
    is_proxied=True,
    uses_clock=False,
    override_verdict=True,
    solver=None,
    **changes,
):
    """Yield a `LoopFixture`. `changes` apply to the tables of IO.toml.

    A `dcs` with a `step_interval` gets default settings. Any other steps at each heartbeat, as
    fast as the loop can run. On exit, no move may have broken a limit or a rate.
    """
    dcs, proxy, link = dcs or RecordingDcs(Tank()), None, None
    async with AsyncExitStack() as stack:
        if protocol is None:
            text, link = format_in_process_io(dcs), SimulatedLink(dcs)
        else:
            server, ports = server or SERVER_CLASSES[protocol](dcs), None
            if protocol == "mqtt":
                ports = stack.enter_context(run_broker(directory, listener))
            await server.start(ports[1] if ports else 0)
            stack.push_async_callback(server.stop)
            port = ports[0] if ports else server.port
            if is_proxied:
                port = await (proxy := LossyProxy(port)).start(0)
                stack.callback(proxy.stop)
            text = server.format_io_file("1ms").replace(str(server.port), str(port), 1)
        dcs.start()
        stack.callback(dcs.stop)
        if dcs.behavior.step_interval:
            defaults = {
                "loop": dict.fromkeys(["period", "deadline"] + ["clock"] * (not uses_clock))
            }
            defaults |= {protocol: {"timeout": 4}} if protocol else {}
            changes = {
                key: defaults.get(key, {}) | changes.get(key, {}) for key in defaults | changes
            }
        io = write_io(directory / "IO.toml", text, **changes)
        options = {"override_verdict": override_verdict, "link": link, "solver": solver}
        fixture = LoopFixture(dcs, server, proxy, bundle, io, options)
        await fixture.start_service()
        stack.push_async_callback(fixture.stop_service)
        yield fixture
    assert dcs.limit_violations == []
