"""The plant's local clock along the horizon."""

from typing import Protocol

import numpy as np

from iac_control.logs.zones import get_utc_offsets
from iac_control.plant.fields import DAY
from iac_control.plant.spec import Plant

_FIRST_MONDAY = 4 * DAY


class Clocked(Protocol):
    """What sets a plant's clock."""

    @property
    def sample_time(self) -> float: ...
    @property
    def timezone(self) -> str: ...


def local_clock(plant: Clocked, times: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Local seconds since a Monday's midnight, so many `steps` after each of the UTC `times`."""
    early = min(plant.sample_time / 20, 30.0)  # a cycle at 07:59:59.9 is the one of 08:00
    instants = times[:, None] + (steps * plant.sample_time + early)
    if plant.timezone == "UTC":
        return instants - _FIRST_MONDAY
    # Steps of whole days are calendar days, however many hours each of them has.
    probes = instants if plant.sample_time < DAY else times[:, None] + early
    return instants + get_utc_offsets(probes, plant.timezone) - _FIRST_MONDAY


def ticks(plant: Plant, clock: np.ndarray) -> np.ndarray:
    """The clock in whole samples."""
    return (clock // plant.sample_time).astype(np.int64)
