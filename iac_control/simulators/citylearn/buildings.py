"""A CityLearn data folder: each building's devices, sized as CityLearn sizes them, and its year."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from iac_control.errors import InputError, at
from iac_control.logs.tables import open_table
from iac_control.plant.log_format import LogFormat

YEAR = 8_760
_BEST_COP = 20.0
_MODELLED = {"cooling_device", "dhw_device", "cooling_storage", "dhw_storage"}
_MODELLED |= {"electrical_storage", "pv"}
_SERIES = (
    "month",
    "hour",
    "non_shiftable_load",
    "solar_generation",
    "cooling_demand",
    "dhw_demand",
)


@dataclass(frozen=True)
class Battery:
    capacity: float
    power: float
    fade: float
    """The capacity lost in one full cycle, as a share."""
    power_curve: np.ndarray
    """Two rows: the charge, and the share of `power` that is allowed there."""
    efficiency_curve: np.ndarray
    """Two rows: the share of `power`, and the round trip's efficiency there."""


@dataclass(frozen=True)
class Building:
    """Pairs hold cooling, then hot water. Series are in kWh, for each hour of the year."""

    name: str
    load: np.ndarray
    solar: np.ndarray
    demand: np.ndarray
    outdoor: np.ndarray
    per_heat: np.ndarray
    """The electricity that one kWh of heat takes."""
    pump_efficiency: float
    chilled: float
    rating: np.ndarray
    tank_capacity: np.ndarray
    """Only for the tanks that it has."""
    tank_loss: np.ndarray
    battery: Battery

    @property
    def reach(self) -> np.ndarray:
        """CityLearn's limit on each tank's command and then the battery's, in capacities."""
        most = self.demand.max(axis=0)[: len(self.tank_capacity)] / self.tank_capacity
        return np.r_[most, self.battery.power / self.battery.capacity]


def read_buildings(folder: Path) -> list[Building]:
    path = folder / "schema.json"
    with at(path):
        try:
            described = json.loads(path.read_bytes())["buildings"].items()
            return [_building(folder, name, entry) for name, entry in described if entry["include"]]
        except InputError:
            raise
        except OSError as error:
            raise InputError(
                f"cannot be read ({error.strerror}). Name the folder of a CityLearn data set."
            ) from None
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise InputError(
                f"it is not laid out as the 2020 challenge's ({error!r:.80}). Use that data set."
            ) from None


def _building(folder: Path, name: str, entry: dict[str, Any]) -> Building:
    devices = {key: value for key, value in entry.items() if isinstance(value, dict)}
    if unknown := devices.keys() - _MODELLED:
        raise InputError(f"{name} has {min(unknown)}, which is not simulated. Use the 2020 data.")
    month, hour, load, sun, *demands = _columns(folder / entry["energy_simulation"], *_SERIES)
    if np.any(hour != np.arange(YEAR) % 24 + 1) or np.any(np.diff(month) < 0):
        raise InputError(f"the rows of {name} do not run hour by hour from January. Sort them.")
    (outdoor,) = _columns(folder / entry["weather"], "outdoor_dry_bulb_temperature")
    pump, heater = (devices[key]["attributes"] for key in ("cooling_device", "dhw_device"))
    chilled, demand = pump["target_cooling_temperature"], np.column_stack(demands)
    lift = (outdoor - chilled) / (pump["efficiency"] * (chilled + 273.15))
    per_heat = np.column_stack([lift.clip(1 / _BEST_COP), np.full(YEAR, 1 / heater["efficiency"])])
    tanks = [devices["cooling_storage"], *filter(None, [devices.get("dhw_storage")])]
    if any(tank["attributes"]["efficiency"] != 1 for tank in tanks):
        raise InputError(
            f"a tank of {name} has an efficiency other than 1, as the challenge had. Set it to 1.0."
        )
    battery = devices["electrical_storage"]["attributes"]
    panels = devices["pv"]["attributes"]["nominal_power"] if "pv" in devices else 0.0
    converters = devices["cooling_device"], devices["dhw_device"]
    return Building(
        name=name,
        load=load,
        solar=sun * panels / 1_000,
        demand=demand,
        outdoor=outdoor,
        per_heat=per_heat,
        pump_efficiency=pump["efficiency"],
        chilled=chilled,
        rating=_sizes(converters, "nominal_power", demand * per_heat),
        tank_capacity=_sizes(tanks, "capacity", demand),
        tank_loss=np.array([tank["attributes"]["loss_coefficient"] for tank in tanks], float),
        battery=Battery(
            capacity=float(battery["capacity"]),
            power=float(battery["nominal_power"]),
            fade=float(battery["capacity_loss_coefficient"]),
            power_curve=np.array(battery["capacity_power_curve"], float).T,
            efficiency_curve=np.array(battery["power_efficiency_curve"], float).T,
        ),
    )


def _sizes(devices: Any, key: str, needs: np.ndarray) -> np.ndarray:
    """Each device's size: as given, or a multiple of the most that it ever has to supply."""
    return np.array(
        [
            (device.get("autosize_attributes") or {}).get("safety_factor", 1.0) * most
            if device["autosize"]
            else float(device["attributes"][key])
            for device, most in zip(devices, needs.max(axis=0), strict=False)
        ]
    )


def _columns(path: Path, *names: str) -> np.ndarray:
    with at(path.name), open_table(path, LogFormat(), names) as table:
        cells = table.rows.select(str(table.column(name, "CityLearn")) for name in names).collect()
        values = cells.drop_nulls().cast(pl.Float64, strict=False).to_numpy().T
        if values.shape[1] != YEAR or not np.isfinite(values).all():
            raise InputError(
                f"it needs a number for each of {YEAR:,} hours in {', '.join(names)}. "
                "Use the file as CityLearn gives it."
            )
    return values
