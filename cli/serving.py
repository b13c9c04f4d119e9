"""`iac-control simulate --serve`."""

import asyncio
import gc
import logging
import signal
from importlib import import_module
from pathlib import Path

import click

from iac_control.errors import InputError, suggest
from iac_control.runtime.loop.links import need_extra
from iac_control.simulators.base import Simulator
from iac_control.simulators.dcs.proxy import HOST
from iac_control.simulators.dcs.server import DcsServer
from iac_control.simulators.dcs.system import DcsBehavior, SimulatedDcs

_PERIOD = "0.5s"
_SERVER_CLASSES = {"opcua": "OpcUaServer", "modbus": "ModbusServer", "mqtt": "MqttGateway"}


def serve(
    simulator: Simulator,
    protocol: str,
    port: int | None,
    io: Path,
    seed: int,
    behavior: DcsBehavior,
) -> None:
    """Serve until a signal arrives. An existing IO.toml is kept, with its edits."""
    need_extra(protocol)
    if protocol == "mqtt" and (behavior.idle_timeout or behavior.max_request_size):
        raise InputError("--idle-timeout and --max-request-size do not apply to MQTT. Drop them.")
    logging.getLogger("asyncua").setLevel(logging.CRITICAL)
    logging.getLogger("pymodbus").setLevel(logging.CRITICAL)
    dcs = SimulatedDcs(simulator, seed, behavior)
    for option, names, choices in [
        ("--refuse", behavior.refused_tags, sorted(dcs.writable)),
        ("--manual", behavior.manual_actions, dcs.action_names),
    ]:
        for name in names.difference(choices):
            raise InputError(f"{option}: unknown name {name!r}. {suggest(name, choices)}")
    module = import_module(f"iac_control.simulators.dcs.{protocol}")
    server: DcsServer = getattr(module, _SERVER_CLASSES[protocol])(dcs)

    async def run_until_signal() -> None:
        await server.start(server.default_port if port is None else port)
        stop_requested = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop_requested.set)
        try:
            dcs.start()
            outcome = _write_new(io, server.format_io_file(_PERIOD))
            gc.freeze()
            click.echo(f"Serving {simulator.name} on {HOST}:{server.port}. {outcome} {io}.")
            await stop_requested.wait()
        finally:
            dcs.stop()
            await server.stop()

    asyncio.run(run_until_signal())


def _write_new(path: Path, text: str) -> str:
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        return "Kept the existing"
    except OSError as error:
        raise InputError(f"{path}: cannot be made ({error.strerror}). Name another.") from None
    return "Wrote"
