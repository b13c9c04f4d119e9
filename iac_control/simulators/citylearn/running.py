"""A district in closed loop, its rule-based controller, and the challenge's figures."""

import calendar
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np

from iac_control.plant.fields import HOUR
from iac_control.simulators.agents import Agent, Values
from iac_control.simulators.citylearn.buildings import YEAR, Building
from iac_control.simulators.citylearn.stores import District, Simulated

_CALENDAR = 2017  # a year of 365 days that begins on a Sunday, as the data does
_NEW_YEAR = datetime(_CALENDAR, 1, 1, tzinfo=UTC).timestamp()
_RULE = np.repeat([0.05532, -0.02, -0.044, -0.024, 0.034], [6, 9, 3, 4, 2])
SETTLING = 14 * 24
"""The first hours of a run, in which forecasts have too short a past, are not scored."""


def first_hour(month: int) -> int:
    return 24 * sum(calendar.monthrange(_CALENDAR, earlier)[1] for earlier in range(1, month))


def hours_of(count: int = YEAR - 1, month: int = 1, *, repeat: bool = False) -> np.ndarray:
    """So many hours of the year from the first of `month`; or its first 30 days, over and over."""
    hours = np.arange(count)
    return (first_hour(month) + (hours % (30 * 24) if repeat else hours)) % YEAR


@dataclass(frozen=True)
class RuleBased:
    """CityLearn's own controller: every store charges by night and gives back by day."""

    building: Building

    def reset(self) -> None:
        """It has no memory."""

    def __call__(self, observation: Values, time: float) -> Values:
        share = _RULE[int(time // HOUR) % 24]
        return {"fill": np.full(len(self.building.tank_capacity), share), "charge": share}


@dataclass(frozen=True)
class Hour:
    """For each building: its commands at `time`, and what its meters said an hour later."""

    time: float
    actions: list[Values]
    meters: list[Values]


def run(
    district: District, buildings: Sequence[Building], agents: Sequence[Agent], hours: np.ndarray
) -> Iterator[Hour]:
    """An agent sees only the hours that have ended. In the first, the rule is in charge."""
    acting: Sequence[Agent] = [RuleBased(building) for building in buildings]
    meters: list[Values] = [{} for _ in buildings]
    for count, hour in enumerate(hours.tolist()):
        time = _NEW_YEAR + (int(hours[0]) + count) * HOUR
        actions = [dict(agent(seen, time)) for agent, seen in zip(acting, meters, strict=True)]
        meters, acting = district.step(hour, actions), agents
        yield Hour(time, actions, meters)


def bought(
    district: District, buildings: Sequence[Building], agents: Sequence[Agent], hours: np.ndarray
) -> np.ndarray:
    """In kWh, by hour and building."""
    course = run(district, buildings, agents, hours)
    return np.array([[meters["bought"].item() for meters in hour.meters] for hour in course])


def ruled(buildings: Sequence[Building], hours: np.ndarray) -> np.ndarray:
    """The same under the rule-based controller."""
    return bought(Simulated(buildings), buildings, list(map(RuleBased, buildings)), hours)


def figures(energy: np.ndarray) -> dict[str, float]:
    """The cube is summed over the buildings; the others are of the district's total."""
    total = energy.sum(axis=1)
    return {
        "cube": float(np.sum(energy.clip(0) ** 3)),
        "ramping": float(np.abs(np.diff(total)).sum()),
        "peak": float(total.max()),
        "daily peak": float(np.maximum.reduceat(total, np.arange(0, len(total), 24)).mean()),
    }


def ratios(energy: np.ndarray, reference: np.ndarray) -> dict[str, float]:
    """Each figure over that of the reference."""
    ours, theirs = figures(energy), figures(reference)
    return {name: ours[name] / theirs[name] for name in ours}
