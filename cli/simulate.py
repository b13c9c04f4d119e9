"""`iac-control simulate`."""

import json
import shutil
from pathlib import Path
from typing import Any

import click

from iac_control.errors import InputError

from .common import PATH, json_option


@click.command()
@click.argument("name", metavar="SIMULATOR")
@click.option("--bundle", type=PATH, help="Run under this bundle, not the plant's own controller.")
@click.option("--log", type=PATH, help="Write a CSV log to this new file, instead of scoring.")
@click.option("--plant", "plant_file", type=PATH, help="Copy the plant file to this new file.")
@click.option("--steps", type=click.IntRange(1), help="Steps in each run of the log.")
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@click.option(
    "--serve",
    "protocol",
    type=click.Choice(["opcua", "modbus", "mqtt"]),
    help="Serve the plant on this machine, for `iac-control run` to rehearse on.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65_535),
    help="The server's port, or that of a running MQTT broker. [default: 4840, 5020 or 1883]",
)
@click.option(
    "--io", type=PATH, default="IO.toml", show_default=True, help="With --serve, where to write it."
)
@click.option(
    "--patience",
    "heartbeat_timeout",
    type=click.FloatRange(0, min_open=True),
    default=3.0,
    show_default=True,
    help="With --serve, the seconds without a heartbeat after which the base controller "
    "takes over and the plant steps by itself.",
)
@click.option(
    "--scan-time",
    type=click.FloatRange(0, 3_600),
    default=0.01,
    show_default=True,
    help="With --serve, the seconds between two scans of the control system.",
)
@click.option(
    "--write-lag",
    type=click.FloatRange(0, 3_600),
    default=0.0,
    help="With --serve, the seconds from acknowledging a write to applying it.",
)
@click.option(
    "--idle-timeout",
    type=click.FloatRange(0, min_open=True),
    help="With --serve, close a connection after so many seconds without a request.",
)
@click.option(
    "--max-request-size",
    type=click.IntRange(1),
    help="With --serve, refuse a request for more OPC UA nodes or Modbus registers than this.",
)
@click.option("--refuse", multiple=True, metavar="TAG", help="With --serve, refuse writes to TAG.")
@click.option(
    "--manual", multiple=True, metavar="ACTION", help="With --serve, ignore the moves of ACTION."
)
@json_option
def simulate(
    name: str,
    bundle: Path | None,
    log: Path | None,
    plant_file: Path | None,
    steps: int | None,
    seed: int,
    protocol: str | None,
    port: int | None,
    io: Path,
    refuse: tuple[str, ...],
    manual: tuple[str, ...],
    as_json: bool,
    **device_options: Any,
) -> None:
    """Make a log of a simulated plant, score a bundle on it, or serve it."""
    from iac_control.simulators import simulator
    from iac_control.simulators.closed_loop import SCORING_SEED, bundle_agent, score, write_log

    plant = simulator(name)
    if protocol:
        if bundle or log or plant_file or steps:
            raise InputError("--serve takes no --bundle, --log, --plant or --steps. Drop them.")
        from iac_control.simulators.dcs.system import DcsBehavior

        from .serving import serve

        behavior = DcsBehavior(
            refused_tags=set(refuse), manual_actions=set(manual), **device_options
        )
        serve(plant, protocol, port, io, seed, behavior)
        return
    agents = {"baseline": plant.baseline()}
    if bundle:
        agents["bundle"] = bundle_agent(plant, bundle)
    for path in filter(None, (log, plant_file)):
        if path.exists() or not path.parent.is_dir():
            raise InputError(f"{path}: it exists, or its folder does not. Name a new file.")
    if plant_file:
        shutil.copyfile(plant.plant_file, plant_file)
        click.echo(f"Wrote {plant_file}.", err=as_json)
    if log:
        write_log(log, plant, agents["bundle" if bundle else "baseline"], seed, steps)
        click.echo(f"Wrote {log}.", err=as_json)
    if not (log or plant_file):
        costs = {who: score(plant, agent, SCORING_SEED + seed) for who, agent in agents.items()}
        lines = [f"Mean cost a step under the {who}: {cost:.4g}" for who, cost in costs.items()]
        click.echo(json.dumps(costs) if as_json else "\n".join(lines))
