"""The forecasts that a caller passes to a step, resampled to the steps of the horizon."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from iac_control.errors import InputError, at, suggest
from iac_control.plant.design import Design
from iac_control.plant.spec import label
from iac_control.runtime.arguments import parse_numbers, parse_time
from iac_control.runtime.step_rate import JITTER

_MAX_VALUE_AGE = 86_400  # seconds
_ALIGNMENT_TOLERANCE = 0.02  # of a signal's working range
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Forecast:
    values: np.ndarray | None
    """Steps 1 to N, of shape (horizon, entry_count). None if the forecast has expired."""
    warnings: list[str] = field(default_factory=list)


def get_forecast_columns(forecasts: Any) -> Mapping[str, Any]:
    """Return the forecast of each signal in `forecasts`, which is a mapping or a data frame."""
    if isinstance(forecasts, Mapping):
        return forecasts
    if hasattr(forecasts, "columns"):
        return {name: forecasts[name] for name in forecasts.columns}
    raise InputError(
        f"forecasts is {forecasts!r:.60}. Pass a dictionary from signal names to forecasts, or a "
        "data frame with a column for each signal."
    )


class ForecastParser:
    def __init__(self, design: Design) -> None:
        self._plant = plant = design.plant
        self._steps = np.arange(1, plant.mpc.horizon + 1)
        self._tolerances = {
            name: _ALIGNMENT_TOLERANCE * design.scales([name]) for name in plant.signals
        }

    def parse_forecast(
        self, name: str, source: Any, now: tuple[float, float] | None, measured: np.ndarray
    ) -> Forecast:
        """Parse `source`, the forecast of the signal `name`, whose present value is `measured`.

        `now` is the result of `parse_time` for the step's time. Each value holds until the next
        one, and the last holds to the end of the horizon.
        """
        argument, entry_count = f"forecasts: {name}", self._plant.signals[name].width
        timestamps = _get_timestamps(source)
        rows = parse_numbers(
            list(source.values()) if isinstance(source, Mapping) else source, argument
        )
        if not rows.size or not rows.ndim or rows.size != len(rows) * entry_count:
            raise InputError(
                f"{argument} has shape {list(rows.shape)}. Pass a row of {entry_count} value(s) "
                "for each step from now on, or a mapping from times to such rows."
            )
        rows = rows.reshape(-1, entry_count)
        if timestamps is None:
            values = rows[np.minimum(self._steps, len(rows) - 1)]
            return Forecast(values, self._check_alignment(name, rows[:1], measured))
        if now is None:
            raise InputError(f"{argument} has time stamps. Pass `time` as well.")
        with at(argument):
            candidates = np.array([parse_time(stamp, self._plant) for stamp in timestamps])
        return self._resample_rows(name, candidates, rows, now, measured)

    def check_name(self, name: str) -> None:
        """Raise `InputError` unless `name` is a signal."""
        if name not in (signals := self._plant.signals):
            raise InputError(f"forecasts: {name} is not a signal. {suggest(str(name), signals)}")

    def _resample_rows(
        self,
        name: str,
        candidates: np.ndarray,
        rows: np.ndarray,
        now: tuple[float, float],
        measured: np.ndarray,
    ) -> Forecast:
        """Average `rows` over each step. `candidates` has the `parse_time` result of each row."""
        sample_time = self._plant.sample_time
        times = _resolve_repeated_hour(candidates)
        order = np.argsort(times, kind="stable")
        times, candidates, rows = times[order], candidates[order], rows[order]
        edges = now[0] + sample_time * np.arange(len(self._steps) + 2)
        edges = _snap_edges(edges, times, JITTER * sample_time)
        if _has_expired(times, now[0], sample_time):
            warning = (
                f"the forecast of {name} is not used, because it has expired: its last time stamp "
                f"is {self._format_time(times[-1])} and time is {self._format_time(now[0])}"
            )
            return Forecast(None, [warning])
        if times[0] > edges[1]:
            raise InputError(
                f"forecasts: {name} starts after the next sample. Pass one that covers it."
            )
        first, second = times.searchsorted(edges[0], "right"), times.searchsorted(edges[1])
        warnings = self._check_alignment(name, rows[first - 1 : second], measured) if first else []
        if (
            second
            and edges[1] - (latest := times[times <= edges[1]][-1]) > _MAX_VALUE_AGE + sample_time
        ):
            warnings.append(
                f"the forecast of {name} has no value since {self._format_time(latest)}, and "
                "that one is used"
            )
        elif times[0] < times[-1] <= edges[0]:
            warnings.append(f"the forecast of {name} ends now, and its last value is held")
        if now[0] != now[1]:
            warnings.append(
                f"time has no UTC offset and occurs twice, so the forecast of {name} is aligned "
                f"to {self._format_time(now[0])}"
            )
        warnings += self._check_timestamps(name, times, candidates, rows, edges)
        return Forecast(_average_over_intervals(times, rows, edges[1:]), warnings)

    def _check_alignment(self, name: str, rows: np.ndarray, measured: np.ndarray) -> list[str]:
        """Compare `measured` with `rows`, the forecast for the present sample.

        Only a signal with `known_ahead` is known exactly, so that the two must agree.
        """
        signal, tolerance = self._plant.signals[name], self._tolerances[name]
        if not signal.known_ahead:
            return []
        difference = np.maximum(rows.min(axis=0) - measured, measured - rows.max(axis=0))
        return [
            f"the forecast of {label(name, signal, index)} may be misaligned: it has "
            f"{rows[0, index]:g} for step 0, and the measurement is {measured[index]:g}"
            for index in (difference > tolerance).nonzero()[0].tolist()
        ]

    def _check_timestamps(
        self,
        name: str,
        times: np.ndarray,
        candidates: np.ndarray,
        rows: np.ndarray,
        edges: np.ndarray,
    ) -> list[str]:
        """Warn of the first ambiguous and the first conflicting of `times` within `edges`."""
        is_ambiguous, is_duplicate = candidates[:, 0] != candidates[:, 1], times[1:] == times[:-1]
        if not (is_ambiguous.any() or is_duplicate.any()):
            return []
        in_horizon = (candidates[:, 1] >= edges[0]) & (candidates[:, 0] < edges[-1])
        is_ambiguous &= in_horizon & ~np.isin(candidates, times).all(axis=1)
        is_conflict = is_duplicate & in_horizon[1:] & (rows[1:] != rows[:-1]).any(axis=1)
        return [
            f"the forecast of {name} has one value for a local time that occurs twice, which is "
            f"read as {self._format_time(time)}"
            for time in times[is_ambiguous][:1]
        ] + [
            f"the forecast of {name} has different values for {self._format_time(time)}, and the "
            "last of them is used"
            for time in times[1:][is_conflict][:1]
        ]

    def _format_time(self, seconds: float) -> str:
        moment = _EPOCH + timedelta(seconds=seconds)
        return moment.astimezone(ZoneInfo(self._plant.timezone)).isoformat(timespec="seconds")


def _get_timestamps(source: Any) -> list[Any] | None:
    """Return the keys of a mapping, or the index of a pandas object unless it counts the rows."""
    if isinstance(source, Mapping):
        return list(source)
    if not hasattr(source, "items"):
        return None
    index = list(source.index)
    return None if index == list(range(len(index))) else index


def _resolve_repeated_hour(candidates: np.ndarray) -> np.ndarray:
    """Choose one of the two `candidates` of each row, by row order as in a log.

    Within a run of ambiguous local times, the second pass starts where the time fails to advance.
    """
    direction = -1 if candidates[0, 0] > candidates[-1, 0] else 1
    earliest, latest = candidates[::direction].T
    times, is_ambiguous = earliest.copy(), earliest != latest
    for index in np.flatnonzero(is_ambiguous[1:] & is_ambiguous[:-1]) + 1:
        if earliest[index] <= times[index - 1]:
            times[index] = latest[index]
    return times[::direction]


def _has_expired(times: np.ndarray, now: float, sample_time: float) -> bool:
    """The last of `times` is current for `sample_time`, or for its own interval if shorter."""
    if times[-1] >= now:
        return False
    duration = np.diff(np.unique(times)[-2:]).min(initial=sample_time)
    return bool(times[-1] + (1 - JITTER) * duration <= now)


def _snap_edges(edges: np.ndarray, times: np.ndarray, tolerance: float) -> np.ndarray:
    """Move each of `edges` to the nearest of the sorted `times`, if that is within `tolerance`."""
    nearest = times[np.searchsorted((times[1:] + times[:-1]) / 2, edges)]
    return np.where(np.abs(nearest - edges) <= tolerance, nearest, edges)


def _average_over_intervals(times: np.ndarray, rows: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the time-weighted mean between consecutive `edges` of `rows`, held from `times` on."""
    first = times.searchsorted(edges[:-1], "right")
    if (first == times.searchsorted(edges[1:])).all():  # each interval has one value
        return rows[first - 1]
    breakpoints = np.union1d(edges, times[(times > edges[0]) & (times < edges[-1])])
    starts = breakpoints[:-1]
    weights = np.diff(breakpoints) / np.diff(edges)[np.searchsorted(edges, starts, "right") - 1]
    weighted = rows[np.searchsorted(times, starts, "right") - 1] * weights[:, None]
    return np.add.reduceat(weighted, np.searchsorted(starts, edges[:-1]))
