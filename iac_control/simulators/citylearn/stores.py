"""Our own simulator of a building's stores."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from iac_control.simulators.agents import Values
from iac_control.simulators.citylearn.buildings import Building


class District(Protocol):
    def step(self, hour: int, actions: Sequence[Values]) -> list[Values]:
        """Live through this hour of the year, and give what each building's meters then say."""


class Simulated:
    """Stores start empty."""

    def __init__(self, buildings: Sequence[Building]) -> None:
        self._stores = [_Stores(building) for building in buildings]

    def step(self, hour: int, actions: Sequence[Values]) -> list[Values]:
        return [s.step(hour, action) for s, action in zip(self._stores, actions, strict=True)]


class _Stores:
    def __init__(self, building: Building) -> None:
        self._building, self._battery = building, building.battery
        self._heat = np.zeros(len(building.tank_capacity))
        self._charge, self._room = 0.0, building.battery.capacity

    def step(self, hour: int, action: Values) -> Values:
        building, tanks = self._building, len(self._heat)
        demand, per_heat = building.demand[hour], building.per_heat[hour]
        spare = building.rating / per_heat - demand
        kept = (1 - building.tank_loss) * self._heat
        asked = np.clip(action["fill"] * building.tank_capacity, -demand[:tanks], spare[:tanks])
        self._heat = np.clip(kept + asked, 0, building.tank_capacity)
        bought = building.load[hour] - building.solar[hour] + per_heat @ demand
        bought += per_heat[:tanks] @ (self._heat - kept)
        bought += self._exchange(np.asarray(action["charge"]).item() * self._battery.capacity)
        return {
            "tank": self._heat / building.tank_capacity,
            "battery": np.array([self._charge / self._battery.capacity]),
            "bought": np.array([bought]),
            "load": building.load[hour, None],
            "solar": building.solar[hour, None],
            "demand": demand,
            "outdoor": building.outdoor[hour, None],
        }

    def _exchange(self, asked: float) -> float:
        """Charge the battery, and give the energy that it really takes from the grid."""
        battery, charging = self._battery, asked >= 0
        allowed = battery.power * np.interp(self._charge / battery.capacity, *battery.power_curve)
        energy = wanted = min(abs(asked), allowed)
        for _ in range(2):  # the efficiency depends on the power, and the room on the efficiency
            one_way = np.interp(energy / battery.power, *battery.efficiency_curve) ** 0.5
            room = (self._room - self._charge) / one_way if charging else self._charge * one_way
            energy = min(wanted, max(room, 0.0))
        self._charge += energy * one_way if charging else -energy / one_way
        self._room -= battery.fade * battery.capacity * energy / (2 * self._room)
        return energy if charging else -energy
