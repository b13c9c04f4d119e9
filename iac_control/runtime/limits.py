"""Where the actions may go: their limits, and how fast they may get there."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from iac_control.errors import InputError, suggest
from iac_control.plant.spec import Plant, spans, stacked
from iac_control.plant.variables import Variable
from iac_control.runtime.arguments import parse_numbers


def within(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """As `np.clip`, which on a few numbers takes several times as long."""
    return np.minimum(np.maximum(values, low), high)


@dataclass(frozen=True)
class Limits:
    """A value for each entry of the actions, laid side by side."""

    low: np.ndarray
    high: np.ndarray
    rate: np.ndarray

    @classmethod
    def engineering(cls, plant: Plant) -> Self:
        """The plant file's own."""
        return cls(*(stacked(plant.actions, key) for key in ("min", "max", "rate")))

    def clip(self, values: np.ndarray) -> np.ndarray:
        return within(values, self.low, self.high)

    def narrowed(self, low: np.ndarray, high: np.ndarray) -> Self:
        """With an operator's limits, which can never widen these."""
        return type(self)(self.clip(low), self.clip(high), self.rate)

    def reach(self, last: np.ndarray, steps: Any = 1) -> Self:
        """What can be reached from `last` in so many steps. From outside, that is a ramp back."""
        span = self.rate * steps
        low, high = last - span, last + span
        return type(self)(within(self.low, low, high), within(self.high, low, high), self.rate)


def parse_bounds(
    argument: str, pairs: Mapping[str, Any], variables: Mapping[str, Variable], default: np.ndarray
) -> np.ndarray:
    """Return `default`, of shape (2, entry_count), with the (low, high) `pairs` of `variables`.

    None keeps a bound's default. `argument` names the caller's parameter in error messages.
    """
    slices, bounds = spans(variables), default.copy()
    for name, pair in pairs.items():
        if name not in slices:
            raise InputError(f"{argument}: unknown name {name!r}. {suggest(str(name), slices)}")
        part = bounds[:, slices[name]]
        try:
            for bound, value in zip(part, pair, strict=True):
                bound[:] = bound if value is None else parse_numbers(value, argument)
        except TypeError, ValueError:
            part[:] = np.nan
        if not np.all((part[0] <= part[1]) & (part[0] < np.inf) & (part[1] > -np.inf)):
            raise InputError(
                f"{argument}: {name} is {pair!r:.60}. Pass (low, high) with low at or below high, "
                f"each None, a number or {part.shape[1]} of them."
            )
    return bounds
