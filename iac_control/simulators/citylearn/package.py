"""The same district, simulated by the `citylearn` package."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from iac_control.errors import InputError
from iac_control.simulators.agents import Values

_TANKS = ("cooling_storage", "dhw_storage")


class Package:
    """It lives through its year in order, from the first hour."""

    def __init__(self, folder: Path) -> None:
        try:
            from citylearn.citylearn import CityLearnEnv
        except ImportError as error:
            raise InputError(
                f"the citylearn package cannot be imported ({error}). Install iac-control with "
                "its citylearn extra, then: pip install --no-deps citylearn==3.0.2"
            ) from None
        folder = folder.resolve()
        self._env = CityLearnEnv(
            str(folder / "schema.json"), str(folder), central_agent=False, offline=True
        )
        self._env.reset()

    def step(self, hour: int, actions: Sequence[Values]) -> list[Values]:
        buildings = self._env.buildings
        assert hour == self._env.time_step
        self._env.step([_commands(*pair) for pair in zip(buildings, actions, strict=True)])
        return [_meters(building, hour) for building in buildings]


def _commands(building: Any, action: Values) -> list[float]:
    battery = building.electrical_storage
    named = dict(zip(_TANKS, np.ravel(action["fill"]).tolist(), strict=False))
    # Its battery takes a share of the power, where ours takes a share of the capacity.
    share = np.asarray(action["charge"]).item() * battery.capacity / battery.nominal_power
    named["electrical_storage"] = float(np.clip(share, -1, 1))
    return [named[name] for name in building.active_actions]


def _meters(building: Any, hour: int) -> Values:
    year = building.energy_simulation
    read = {
        "tank": [getattr(building, t).soc[hour] for t in _TANKS if t in building.active_actions],
        "battery": [building.electrical_storage.soc[hour]],
        "bought": [building.net_electricity_consumption[hour]],
        "load": [year.non_shiftable_load[hour]],
        "solar": [-building.solar_generation[hour]],
        "demand": [year.cooling_demand[hour], year.dhw_demand[hour]],
        "outdoor": [building.weather.outdoor_dry_bulb_temperature[hour]],
    }
    return {name: np.array(values, dtype=float) for name, values in read.items()}
