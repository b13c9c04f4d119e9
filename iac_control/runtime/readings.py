"""What a caller passes to a step, checked and laid out in the plant file's order."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from iac_control.errors import InputError, suggest
from iac_control.plant.design import Design
from iac_control.plant.spec import label, spans, width
from iac_control.runtime.arguments import Time, parse_numbers, parse_time
from iac_control.runtime.forecast_parser import ForecastParser, get_forecast_columns


@dataclass(frozen=True)
class Readings:
    states: np.ndarray
    signals: np.ndarray
    applied: np.ndarray
    """The read-back of each action; NaN where there is none."""
    time: float | None
    forecasts: dict[str, np.ndarray]
    """Steps 1 to N of each signal whose forecast was passed."""
    faults: list[str]
    """Why no move can be computed from these values. An unusable entry is NaN in the arrays."""
    warnings: list[str]
    """What is doubtful or missing in these values, but does not prevent a move."""


class ReadingsParser:
    def __init__(self, design: Design) -> None:
        self._plant, self._needs_time = design.plant, design.uses_clock
        plant = design.plant
        self._variables = {**plant.states, **plant.signals, **plant.actions}
        self._spans = spans(self._variables)
        self._hidden = {name for name, state in plant.states.items() if not state.measured}
        self._required = {*plant.states, *plant.signals} - self._hidden
        self._ends = width(plant.states), width(plant.states) + width(plant.signals)
        self._nothing = np.full(width(self._variables), np.nan)
        self._forecast_parser = ForecastParser(design)
        self._given_signals = [n for n, s in plant.signals.items() if s.forecast == "given"]

    def __call__(
        self,
        measurements: Mapping[str, Any],
        time: Time | None,
        forecasts: Mapping[str, Any] | None,
    ) -> Readings:
        if not hasattr(measurements, "items"):
            raise InputError("measurements: pass a dictionary from names to values.")
        row, unusable = self._nothing.copy(), []
        for name, value in measurements.items():
            if name not in self._spans:
                raise InputError(
                    f"measurements: {name!r} is not a state, signal or action. "
                    + suggest(str(name), self._variables)
                )
            if name in self._hidden:
                raise InputError(
                    f"measurements: {name} has measured = false, so it is estimated. Leave it out."
                )
            variable = self._variables[name]
            values = parse_numbers(value, f"measurements: {name}")
            if values.size != variable.width and (values.ndim or not np.isnan(values)):
                raise InputError(
                    f"measurements: {name} has {values.size} value(s). Pass {variable.width}."
                )
            part = row[self._spans[name]]
            part[:] = values.ravel()
            if not all(map(math.isfinite, part.tolist())):
                finite = np.isfinite(part)
                unusable += [
                    label(name, variable, entry) for entry in np.flatnonzero(~finite).tolist()
                ]
                part[~finite] = np.nan
        if missing := self._required.difference(measurements.keys()):
            raise InputError(
                f"measurements: {', '.join(sorted(missing))} missing. Pass every measured state "
                "and signal, with NaN for one that could not be read."
            )
        if time is None and self._needs_time:
            raise InputError("time: this plant uses the clock. Pass the time of the measurements.")
        now = None if time is None else parse_time(time, self._plant)
        sources = {} if forecasts is None else get_forecast_columns(forecasts)
        warnings = [
            f"no forecast was passed for {name}, so its present value is held"
            for name in self._given_signals
            if name not in sources
        ]
        ahead = {}
        for name, source in sources.items():
            self._forecast_parser.check_name(name)
            measured = row[self._spans[name]]
            forecast = self._forecast_parser.parse_forecast(name, source, now, measured)
            warnings += forecast.warnings
            if forecast.values is not None:
                ahead[name] = forecast.values
        unusable += [f"the forecast of {n}" for n, v in ahead.items() if not np.isfinite(v).all()]
        first, second = self._ends
        faults = [f"not finite: {', '.join(unusable)}"] if unusable else []
        seconds = None if now is None else now[0]
        return Readings(
            row[:first], row[first:second], row[second:], seconds, ahead, faults, warnings
        )
