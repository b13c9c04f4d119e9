"""Cumulative meters: their detection, and the conversion of their readings to rates."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from iac_control.errors import InputError
from iac_control.logs.times import show
from iac_control.logs.traces import Trace
from iac_control.plant.log_format import Meter

_MAX_ROLLOVER_RATE_RATIO = 3
_MIN_INCREASE_COUNT = 15
_MAX_DECREASE_FRACTION = 0.1
_MIN_RESET_RATIO = 3
_MIN_LATE_FRACTION = 0.1
_RATE_TOLERANCE = 0.05
_MIN_RATE_CROSSINGS = 3


def compute_rates(
    readings: Trace, meter: Meter, max_interval: float, on_change: bool, faults: Counter[str]
) -> Trace:
    """Return the meter's increase per second from each of its `readings` until the next.

    The rate is NaN, and counted in `faults`, across a reset, next to a false reading, and over
    more than `max_interval` seconds, unless the meter is logged `on_change` and was not bad there.
    """
    indices = np.flatnonzero(~np.isnan(readings.value))
    time, totals = readings.time[indices], readings.value[indices]
    if meter.rollover and (beyond := totals > meter.rollover).any():
        raise InputError(
            f"the reading {totals[beyond][0]:.9g} at {show(time[beyond][0])} is above `rollover` = "
            f"{meter.rollover:.9g}. Give the reading at which the meter returns to zero."
        )
    intervals = np.diff(time)
    rates = np.diff(totals) / intervals
    glitches = _find_glitches(totals)
    gaps = (intervals > max_interval) & ((np.diff(indices) > 1) | (not on_change))
    if meter.rollover:
        wrapped = rates + meter.rollover / intervals
        max_rate = _MAX_ROLLOVER_RATE_RATIO * rates[~glitches].max(initial=0)
        rates = np.where((rates < 0) & (wrapped <= max_rate), wrapped, rates)
    for cause, invalid in (
        ("next to a false meter reading", glitches),
        ("across a reset of the meter", rates < 0),
        ("across a gap in the meter's readings", gaps),
    ):
        faults[cause] += int(np.count_nonzero(invalid & ~np.isnan(rates)))
        rates[invalid] = np.nan
    if on_change and len(time):  # the rate after the last reading is unknown
        return Trace(time, np.append(rates, np.nan), readings.ends)
    return Trace(time[:-1], rates, readings.ends)


def _find_glitches(totals: np.ndarray) -> np.ndarray:
    """Return which intervals belong to an excursion that the next change of `totals` undoes.

    A meter that reads zero for a moment, for example, has not counted its whole total again.
    """
    changes = np.flatnonzero(np.diff(totals))
    before, during, after = totals[changes[:-1]], totals[changes[1:]], totals[changes[1:] + 1]
    undone = (after >= before) & ((during < before) | (during > after))
    edges = np.zeros(len(totals), int)
    edges[changes[:-1][undone]] += 1
    edges[changes[1:][undone] + 1] -= 1
    return np.cumsum(edges)[:-1] > 0


def is_cumulative(traces: Sequence[Trace]) -> bool:
    """Return whether the values only rise, at a varying rate, except for a few resets.

    A clock or a ramp rises at a constant rate, and a step response at a rate that does not recur.
    A running maximum rises mostly just after a reset.
    """
    changes, intervals, late_increase = [np.empty(0)], [np.empty(0)], 0.0
    for trace in traces:
        valid = ~np.isnan(trace.value)
        time, values = trace.time[valid], trace.value[valid]
        late_increase += _sum_late_increases(time, values)
        changed = np.diff(values, prepend=np.nan) != 0
        changes.append(np.diff(values[changed]))
        intervals.append(np.diff(time[changed]))
    steps, durations = np.concatenate(changes), np.concatenate(intervals)
    increases, decreases = steps[steps > 0], -steps[steps < 0]
    if len(increases) < max(_MIN_INCREASE_COUNT, len(decreases) / _MAX_DECREASE_FRACTION):
        return False
    if np.any(decreases < _MIN_RESET_RATIO * np.median(increases)):
        return False
    if late_increase < _MIN_LATE_FRACTION * increases.sum():
        return False
    rates = increases / durations[steps > 0]
    deviations = rates / rates.mean() - 1
    signs = np.sign(deviations[np.abs(deviations) > _RATE_TOLERANCE])
    return int(np.count_nonzero(np.diff(signs))) >= _MIN_RATE_CROSSINGS


def _sum_late_increases(time: np.ndarray, values: np.ndarray) -> float:
    """Return the total increase of `values` over the later half of each run between decreases."""
    if not len(values):
        return 0.0
    resets = np.flatnonzero(np.diff(values) < 0)
    starts, ends = np.r_[0, resets + 1], np.r_[resets, len(values) - 1]
    middles = np.searchsorted(time, (time[starts] + time[ends]) / 2)
    return float(np.sum(values[ends] - values[middles]))
