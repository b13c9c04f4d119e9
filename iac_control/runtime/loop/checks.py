"""Telling a broken sensor from a plant that moves: quality, range, jump, frozen and stale."""

from dataclasses import dataclass

import numpy as np

from iac_control.errors import InputError
from iac_control.plant.design import Design
from iac_control.plant.spec import labels, spans
from iac_control.runtime.io.link import Sample
from iac_control.runtime.loop.tag_mapping import Samples, TagMapping, stack_setting
from iac_control.runtime.plausibility import compute_max_jump, compute_plausible_range

_FROZEN_CYCLES = 10  # without any change, after which a state is compared with its model
_FROZEN_CHANGE = 0.25  # of a working range, that the model must have predicted over that time


@dataclass(frozen=True)
class CheckResult:
    """Entries are those of the measured states, then those of the signals."""

    values: np.ndarray
    """As read; NaN where there was no number."""
    faults: dict[int, str]


class MeasurementChecks:
    def __init__(self, mapping: TagMapping, design: Design) -> None:
        variables, sensors = mapping.measured, mapping.sensors
        self._mapping, self.names, self._slices = mapping, labels(variables), spans(variables)
        self._owners = [name for name, variable in variables.items() for _ in range(variable.width)]
        self._points = [point for name in variables for point in sensors[name].read]
        self._is_state = np.isin(self._owners, list(design.plant.states))
        settings = [sensors[name] for name in self._owners]
        self._max_frozen_seconds = np.array([s.frozen or np.inf for s in settings])
        self._uses_model = self._is_state & [s.frozen is None for s in settings]
        self._max_age = np.array([mapping.get_max_age(s.stale) for s in settings])
        self._previous, self._last_valid = np.full((2, len(settings)), np.nan)
        self._unchanged_count, self._samples_since_valid = np.zeros((2, len(settings)))
        self._predicted_change = np.zeros(len(settings))
        self._is_frozen = np.zeros(len(settings), dtype=bool)
        self.set_thresholds(design)

    def set_thresholds(self, design: Design) -> None:
        """Take from `design` the default of each `min`, `max` and `jump` that IO.toml omits."""
        plant, sensors = design.plant, self._mapping.sensors
        states = {name: state for name, state in plant.states.items() if state.measured}
        variables = {**states, **plant.signals}

        def get_threshold(key: str, default: np.ndarray) -> np.ndarray:
            configured = np.r_[
                stack_setting("states", sensors, states, key),
                stack_setting("signals", sensors, plant.signals, key),
            ]
            return np.where(np.isnan(configured), default, configured)

        lower, upper = compute_plausible_range(design, variables)
        self._min, self._max = get_threshold("min", lower), get_threshold("max", upper)
        max_jump = np.where(self._is_state, compute_max_jump(design, variables), np.inf)
        self._max_jump, self._scale = get_threshold("jump", max_jump), design.scales(variables)
        for index in np.flatnonzero(self._min >= self._max):
            table = "states" if self._is_state[index] else "signals"
            raise InputError(
                f"{table}.{self._owners[index]}: `min` = {self._min[index]:g} is not below "
                f"`max` = {self._max[index]:g}. Set both."
            )

    def check_samples(
        self, samples: Samples, predicted: np.ndarray | None, elapsed: int
    ) -> CheckResult:
        """Check `samples`, which come `elapsed` sample times after those of the last call."""
        read = [samples[point] for point in self._points]
        values = np.array(
            [sample.value[0] if sample.value.size == 1 else np.nan for sample in read]
        )
        is_unchanged = values == self._previous
        self._unchanged_count = (self._unchanged_count + elapsed) * is_unchanged
        self._samples_since_valid = self._samples_since_valid + elapsed
        error = np.full(len(values), np.nan) if predicted is None else predicted - values
        self._predicted_change = is_unchanged * (
            self._predicted_change * (1 - 1 / _FROZEN_CYCLES) + np.nan_to_num(error) / self._scale
        )
        self._is_frozen = (self._is_frozen & is_unchanged) | (
            self._uses_model
            & (self._unchanged_count >= _FROZEN_CYCLES)
            & (np.abs(self._predicted_change) > _FROZEN_CHANGE)
        )
        unchanged_seconds = self._unchanged_count * self._mapping.plant.sample_time
        # A change that the model predicted is no jump: the MPC may move faster than the log did.
        jump = np.abs(values - self._last_valid) / self._samples_since_valid
        failed = {
            "not a single number": np.isnan(values),
            "stale": np.array([sample.age for sample in read]) > self._max_age,
            "out of range": (values < self._min) | (values > self._max),
            "jumped": (jump > self._max_jump) & ~(np.abs(error) <= self._max_jump),
            "frozen": self._is_frozen | (unchanged_seconds > self._max_frozen_seconds),
        }
        is_invalid = np.any(list(failed.values()), axis=0)
        self._previous, self._last_valid = values, np.where(is_invalid, self._last_valid, values)
        self._samples_since_valid *= is_invalid
        faults = {
            index: read[index].fault or next(name for name, mask in failed.items() if mask[index])
            for index in np.flatnonzero(is_invalid).tolist()
        }
        return CheckResult(values, faults)

    def check_forecast(self, name: str, parts: list[Sample]) -> str:
        """Return the fault of a forecast, which has the range and maximum age of signal `name`."""
        entries, values = self._slices[name], np.concatenate([part.value for part in parts])
        if fault := next((part.fault for part in parts if part.fault), ""):
            return fault
        if values.size % (width := entries.stop - entries.start):
            return f"{values.size} numbers do not make rows of {width}"
        if max(part.age for part in parts) > self._max_age[entries.start]:
            return "stale"
        rows = values.reshape(-1, width)
        is_outside = np.any((rows < self._min[entries]) | (rows > self._max[entries]))
        return "out of range" if is_outside else ""
