"""The checks that `Controller.step` makes for a caller who runs the loop."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from iac_control.plant.design import Design
from iac_control.plant.spec import labels, spans, stacked, width
from iac_control.runtime.limits import parse_bounds
from iac_control.runtime.plausibility import compute_plausible_range, find_implausible_limits
from iac_control.runtime.readings import Readings
from iac_control.runtime.step_rate import JITTER, StepRateLimiter

_JITTER_WITHOUT_RATES = 0.5  # of a sample time: a step need only belong to a new sample


class InputGuard:
    """Rejects implausible values, and steps that come before the next sample time."""

    def __init__(self, design: Design, plausible_ranges: Mapping[str, Any] | None = None) -> None:
        """`plausible_ranges` has a (low, high) pair for each variable whose default it replaces."""
        plant = design.plant
        variables = {**plant.states, **plant.signals, **plant.actions}
        self._names, self._sample_time = labels(variables), plant.sample_time
        self._splits = width(plant.states), width(plant.states) + width(plant.signals)
        self._range = parse_bounds(
            "plausible_ranges",
            plausible_ranges or {},
            variables,
            compute_plausible_range(design, variables),
        )
        self._columns = spans(variables)
        has_rates = np.isfinite(stacked(plant.actions, "rate")).any()
        self.rate_limiter = StepRateLimiter(
            plant.sample_time, JITTER if has_rates else _JITTER_WITHOUT_RATES
        )

    def check_time(self, time: float | None) -> str:
        """Record a step at `time`, in seconds since 1970. Return why it is refused, or ""."""
        last_time = self.rate_limiter.last_time
        if time is None or self.rate_limiter.try_step(time):
            return ""
        elapsed = time - last_time
        return (
            f"time is {abs(elapsed):g} s {'before' if elapsed < 0 else 'after'} the last step's, "
            f"and steps must be one sample time of {self._sample_time:g} s apart"
        )

    def check_values(self, readings: Readings) -> Readings:
        """Return `readings` with NaN and a fault for each value outside its plausible range."""
        values = np.concatenate([readings.states, readings.signals, readings.applied])
        lower, upper = self._range
        if not (implausible := (values < lower) | (values > upper)).any():
            return readings
        faults = [
            f"{self._names[index]} = {values[index]:g} is outside its plausible range "
            f"[{lower[index]:g}, {upper[index]:g}]"
            for index in np.flatnonzero(implausible)
        ]
        values[implausible] = np.nan
        states, signals, applied = np.split(values, self._splits)
        return replace(
            readings,
            states=states,
            signals=signals,
            applied=applied,
            faults=readings.faults + faults,
        )

    def check_forecasts(self, readings: Readings) -> Readings:
        """Return `readings` with a fault in place of each forecast with an implausible value."""
        faults = {}
        for name, values in readings.forecasts.items():
            lower, upper = self._range[:, self._columns[name]]
            if (implausible := (values < lower) | (values > upper)).any():
                row, index = np.argwhere(implausible)[0]
                entry_name = self._names[self._columns[name]][index]
                faults[name] = (
                    f"the forecast of {entry_name} at step {row + 1}, {values[row, index]:g}, is "
                    f"outside its plausible range [{lower[index]:g}, {upper[index]:g}]"
                )
        if not faults:
            return readings
        forecasts = {n: values for n, values in readings.forecasts.items() if n not in faults}
        return replace(readings, forecasts=forecasts, faults=[*readings.faults, *faults.values()])

    def check_limits(self, low: np.ndarray, high: np.ndarray) -> list[str]:
        """Return a fault for each action whose operator limits are implausible."""
        first = self._splits[1]
        return [
            f"the limits [{low[index]:g}, {high[index]:g}] of {self._names[first + index]} are "
            "outside its plausible range"
            for index in np.flatnonzero(find_implausible_limits(low, high, self._range[:, first:]))
        ]
