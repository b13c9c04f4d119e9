"""The read-backs, limits and switches of one cycle. No move is safe unless all are valid."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from iac_control.plant.design import Design
from iac_control.plant.spec import stacked
from iac_control.runtime.io.link import Sample
from iac_control.runtime.io.points import Point
from iac_control.runtime.loop.tag_mapping import Samples, TagMapping, stack_setting
from iac_control.runtime.plausibility import compute_plausible_range, find_implausible_limits

_TOLERANCE = 0.005  # of an action's working range
_MAX_TOLERANCE_IN_RATES = 3.0  # so that ignored moves are noticed however small the rate is
_READ_BACK_MAX_AGE = 1.5  # sample times


class InvalidInputError(Exception):
    """A value without which no move is safe is missing, stale or implausible."""


@dataclass(frozen=True)
class OperatorInputs:
    """Each array has a value for each entry of the actions."""

    read_back: np.ndarray
    low: np.ndarray
    high: np.ndarray
    on: np.ndarray
    tolerance: np.ndarray
    """How far `read_back` may be from the setpoint that was written."""


class OperatorInputParser:
    """Validates samples for age and plausibility, and arranges them by action."""

    def __init__(
        self, mapping: TagMapping, design: Design, get_resolution: Callable[[Point], float]
    ) -> None:
        """`get_resolution` returns the rounding step of a point, in plant units."""
        self._mapping, self._get_resolution = mapping, get_resolution
        io, actions = mapping.io, design.plant.actions
        self._range = compute_plausible_range(design, actions)
        self._tolerance = stack_setting("actions", io.actions, actions, "tolerance")
        self._range_tolerance = _TOLERANCE * design.scales(actions)
        self._rate_tolerance = _MAX_TOLERANCE_IN_RATES * stacked(actions, "rate")
        self._switch_max_age = mapping.get_max_age(io.loop.stale)
        self._read_back_max_ages = [
            mapping.get_max_age(io.actions[name].stale, _READ_BACK_MAX_AGE)
            for name, action in actions.items()
            for _ in range(action.width)
        ]

    def parse_inputs(self, samples: Samples) -> OperatorInputs:
        """Return the inputs in `samples`, or raise `InvalidInputError`."""
        mapping, names = self._mapping, self._mapping.actions

        def parse_column(points: Mapping[int, Point], kind: str, default: float) -> np.ndarray:
            values = np.full(len(names), default)
            for index, point in points.items():
                is_read_back = points is mapping.read
                max_age = self._read_back_max_ages[index] if is_read_back else self._switch_max_age
                values[index] = parse_number(
                    samples[point], f"the {kind} of {names[index]}", max_age
                )
            return values

        read_back = parse_column(mapping.read, "read-back", np.nan)
        low = parse_column(mapping.low, "low limit", -np.inf)
        high = parse_column(mapping.high, "high limit", np.inf)
        on = parse_column(mapping.on, "switch", 1.0)
        lower, upper = self._range
        for invalid, message in [
            ((on != 0) & (on != 1), "the switch of {} is neither 0 nor 1"),
            ((read_back < lower) | (read_back > upper), "the read-back of {} is out of range"),
            ((low > high) & (on == 1), "the limits of {} are crossed"),
            (
                find_implausible_limits(low, high, self._range) & (on == 1),
                "a limit of {} is out of range",
            ),
        ]:
            if invalid.any():
                raise InvalidInputError(message.format(names[np.argmax(invalid)]))
        return OperatorInputs(read_back, low, high, on == 1, self._compute_tolerance())

    def parse_enable(self, samples: Samples) -> bool | None:
        """Return the switch of the whole loop, or None if there is none."""
        if (point := self._mapping.io.loop.enable) is None:
            return None
        value = parse_number(samples[point], "the enable switch", self._switch_max_age)
        if value not in (0, 1):
            raise InvalidInputError("the enable switch is neither 0 nor 1")
        return value == 1

    def get_read_back_age(self, samples: Samples) -> float:
        """Return the oldest read-back's age, up to the default limit; infinity if it is stale."""
        default_limit = _READ_BACK_MAX_AGE * self._mapping.plant.sample_time
        ages = [
            min(age, default_limit) if (age := samples[point].age) <= max_age else math.inf
            for point, max_age in zip(
                self._mapping.read.values(), self._read_back_max_ages, strict=True
            )
            if max_age < math.inf
        ]
        return max(ages, default=0.0)

    def _compute_tolerance(self) -> np.ndarray:
        resolution = [self._get_resolution(point) for point in self._mapping.read.values()]
        default = np.maximum(np.minimum(self._range_tolerance, self._rate_tolerance), resolution)
        return np.where(np.isnan(self._tolerance), default, self._tolerance)


def parse_number(sample: Sample, description: str, max_age: float = math.inf) -> float:
    """Return the single number in `sample`, or raise `InvalidInputError` with `description`."""
    if sample.fault or sample.value.size != 1:
        raise InvalidInputError(f"{description}: {sample.fault or 'not a single number'}")
    if sample.age > max_age:
        raise InvalidInputError(
            f"{description}: {'retained' if math.isinf(sample.age) else 'stale'}"
        )
    return float(sample.value[0])
