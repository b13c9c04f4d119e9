"""`iac-control citylearn`."""

import json
import shlex
from pathlib import Path

import click

from iac_control.errors import InputError

from .common import PATH, json_option

_MONTH = click.IntRange(1, 12)


@click.group()
def citylearn() -> None:
    """Try the whole job on the buildings of the CityLearn challenge."""


@citylearn.command()
@click.argument("data", type=PATH)
@click.option("--out", type=PATH, required=True, metavar="DIR", help="A new folder.")
@click.option("--mpc", type=click.Choice(["rich", "paper"]), default="rich", show_default=True)
@click.option("--month", type=_MONTH, default=6, show_default=True, help="Where the logs begin.")
@click.option("--repeat", is_flag=True, help="Repeat that month, as the iAC paper does.")
def prepare(data: Path, out: Path, mpc: str, month: int, repeat: bool) -> None:
    """Write a template, a table of sites, and 2,190 hours of logs under the rule-based controller.

    DATA is the folder of one climate zone.
    """
    from iac_control.simulators.citylearn.buildings import read_buildings
    from iac_control.simulators.citylearn.sites import SITES, TEMPLATE, write_sites

    write_sites(out, read_buildings(data), mpc, month, repeat=repeat)
    following = ["iac-control", "fleet", str(out / TEMPLATE), str(out / SITES), "--out", "fleet"]
    click.echo(f"Wrote {out}. Next: {shlex.join(following)}")


@citylearn.command()
@click.argument("data", type=PATH)
@click.argument("fleet", type=PATH)
@click.option("--package", is_flag=True, help="Run in the citylearn package, not our simulator.")
@click.option("--month", type=_MONTH, default=1, show_default=True, help="Where the run begins.")
@click.option("--repeat", is_flag=True, help="Repeat that month.")
@click.option("--days", type=click.IntRange(15, 365), default=365, show_default=True)
@click.option("--solver", type=click.Choice(["piqp", "ipopt"]), default="piqp", show_default=True)
@json_option
def score(
    data: Path,
    fleet: Path,
    package: bool,
    month: int,
    repeat: bool,
    days: int,
    solver: str,
    as_json: bool,
) -> None:
    """Run a fleet's bundles in closed loop, and compare them with the rule-based controller.

    The first 14 days are not counted.
    """
    from iac_control.simulators.citylearn import running
    from iac_control.simulators.citylearn.buildings import YEAR, read_buildings
    from iac_control.simulators.citylearn.package import Package
    from iac_control.simulators.citylearn.sites import bundle_agents
    from iac_control.simulators.citylearn.stores import Simulated

    if package and (month > 1 or repeat):
        raise InputError("the package runs its own year, from January. Drop --month and --repeat.")
    buildings = read_buildings(data)
    agents = bundle_agents(fleet, buildings, solver)
    hours = running.hours_of(min(24 * days, YEAR - 1), month, repeat=repeat)
    district = Package(data) if package else Simulated(buildings)
    ours, ruled = (
        running.bought(district, buildings, agents, hours),
        running.ruled(buildings, hours),
    )
    ratios = running.ratios(ours[running.SETTLING :], ruled[running.SETTLING :])
    lines = [f"{name:<11}{ratio:.3f} of the rule's" for name, ratio in ratios.items()]
    click.echo(json.dumps(ratios) if as_json else "\n".join(lines))
