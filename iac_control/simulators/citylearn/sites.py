"""A district as a fleet: its template, its table of sites and their logs; and back, its bundles."""

import csv
import io
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from iac_control.errors import InputError
from iac_control.runtime.controller import Controller
from iac_control.simulators.agents import Agent, Mpc
from iac_control.simulators.citylearn.buildings import Building
from iac_control.simulators.citylearn.running import Hour, RuleBased, hours_of, run
from iac_control.simulators.citylearn.stores import Simulated
from iac_control.store.folders import write_folder

TEMPLATE, SITES = "template.toml", "sites.csv"
LOGGED_HOURS = 2_190


def write_sites(
    out: Path, buildings: Sequence[Building], mpc: str, month: int, *, repeat: bool = False
) -> None:
    """Log a quarter of a year under the rule-based controller. `mpc` is "paper" or "rich"."""
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise InputError(f"{out}: it exists, and is not an empty folder. Name a new one.")
    hours = hours_of(LOGGED_HOURS + 1, month, repeat=repeat)  # the first has no meters to read
    course = list(run(Simulated(buildings), buildings, list(map(RuleBased, buildings)), hours))
    parts = (Path(__file__).with_name(f"{name}.toml").read_bytes() for name in ("building", mpc))
    files = {TEMPLATE: b"\n".join(parts), SITES: _csv(map(_site, buildings))}
    for place, building in enumerate(buildings):
        files[f"{building.name}.csv"] = _csv(_row(*pair, place) for pair in pairwise(course))
    write_folder(out, files, SITES)


def bundle_agents(fleet: Path, buildings: Sequence[Building], solver: str | None) -> list[Agent]:
    """Each building's controller, from the folder that `iac-control fleet` wrote."""
    agents: list[Agent] = []
    for building in buildings:
        bundle = fleet / building.name / "bundle"
        controller = Controller.load(bundle, solver, override_verdict=True)  # only a simulation
        sizes = np.ravel(controller.plant.constants.get("tank_capacity", ()))
        if sizes.shape != (2,) or not np.allclose(sizes, _pair(building.tank_capacity)):
            raise InputError(
                f"{bundle}: its tanks are not those of {building.name} in this data. "
                "Score a fleet on the data that it was prepared from."
            )
        agents.append(Mpc(controller))
    return agents


def _site(building: Building) -> dict[str, Any]:
    battery, tanks = building.battery, len(building.tank_capacity)
    *tank_reach, battery_reach = building.reach.tolist()
    return {
        "site": building.name,
        "logs": f"{building.name}.csv",
        **dict.fromkeys(["tanks", "states.tank.size", "actions.fill.size"], tanks),
        "actions.fill.min": [-reach for reach in tank_reach],
        "actions.fill.max": tank_reach,
        "actions.charge.min": -battery_reach,
        "actions.charge.max": battery_reach,
        "tank_capacity": _pair(building.tank_capacity),
        "tank_loss": _pair(building.tank_loss),
        "rating": building.rating.tolist(),
        "pump_efficiency": building.pump_efficiency,
        "chilled": building.chilled,
        "heater_efficiency": 1 / building.per_heat[0, 1],
        "battery_capacity": battery.capacity,
        "battery_power": battery.power,
        **dict(zip(["power_at", "power_curve"], battery.power_curve.tolist(), strict=True)),
        "efficiency_at": battery.efficiency_curve[0].tolist(),
        "efficiency_curve": battery.efficiency_curve[1].tolist(),
    }


def _pair(values: np.ndarray) -> list[float]:
    """A missing tank's entry is never read; it repeats the other."""
    return np.resize(values, 2).tolist()


def _row(before: Hour, now: Hour, place: int) -> dict[str, Any]:
    row: dict[str, Any] = {"time": datetime.fromtimestamp(now.time, UTC).isoformat(" ")}
    for name, value in (before.meters[place] | now.actions[place]).items():
        for entry, number in enumerate(values := np.ravel(value), 1):
            row[f"{name}_{entry}" if len(values) > 1 else name] = f"{number:.8g}"
    return row


def _csv(rows: Iterable[dict[str, Any]]) -> bytes:
    first, *rest = rows
    writer = csv.DictWriter(text := io.StringIO(), list(first))
    writer.writeheader()
    writer.writerows([first, *rest])
    return text.getvalue().encode()
