"""Reading a trace at the instants of a grid. Values are held, never interpolated."""

from dataclasses import dataclass

import numpy as np

from iac_control.logs.grid import JITTER, Grid
from iac_control.logs.traces import Trace

_LONGEST_LOOK_AHEAD = 1.0


@dataclass(frozen=True)
class Rule:
    """How one tag's samples stand for the times around them."""

    slack: float
    """A sample this close to an instant counts as taken at it."""
    hold: float
    """The greatest age of a sample that still gives the value."""
    max_silence: float = np.inf
    """A longer interval between samples is a gap, and a value that is held in it is filled in."""

    @classmethod
    def choose(cls, step: float, sample_time: float, on_change: bool, hold: float | None) -> Rule:
        """The rule for a tag that is usually logged every `step` seconds."""
        slack = JITTER * float(np.fmin(step, sample_time))
        if on_change:
            return cls(min(JITTER * sample_time, _LONGEST_LOOK_AHEAD), hold or np.inf)
        # A periodic sample stands until the next is due, and a fast one until several are missed.
        due = float(np.fmin(np.fmax(step, sample_time), 5 * step))
        return cls(slack, due - slack)


@dataclass(frozen=True)
class Reading:
    """A trace on a grid."""

    value: np.ndarray
    """NaN where the latest sample is bad, too old or absent."""
    silent: np.ndarray
    """Where it is too old or absent."""
    held: np.ndarray
    """Where it is older than the instant."""
    mean: np.ndarray
    """The mean over time until the next instant, NaN if any part of it is unknown."""
    filled: np.ndarray
    """Where the value is held within a gap between the tag's samples."""


def read(trace: Trace, grid: Grid, rule: Rule, averaged: bool) -> Reading:
    """The value of `trace` at each instant, and if `averaged` its mean until the next."""
    instants = grid.instants
    if np.array_equal(trace.time, instants):
        nowhere = np.zeros(len(instants), bool)
        return Reading(trace.value, nowhere, nowhere, trace.value, nowhere)
    if not len(trace.time) or not len(instants):
        everywhere, unknown = np.ones(len(instants), bool), np.full(len(instants), np.nan)
        return Reading(unknown, everywhere, ~everywhere, unknown, ~everywhere)
    time = _snap(trace.time, instants, rule.slack)
    ends = trace.ends[np.searchsorted(trace.ends, trace.time).clip(max=len(trace.ends) - 1)]
    expiry = time + rule.hold
    if rule.hold == np.inf:
        expiry = np.maximum(ends + rule.slack, time)
    latest = np.searchsorted(time, instants, side="right") - 1
    silent = (latest < 0) | (instants > expiry[latest])
    value = np.where(silent, np.nan, trace.value[latest])
    held = ~np.isnan(value) & (time[latest] < instants)
    mean = _mean(time, trace.value, expiry + 2 * rule.slack, grid, value) if averaged else value
    silence = np.append(time[1:], instants[-1])[latest] - time[latest]
    return Reading(value, silent, held, mean, held & (silence > rule.max_silence))


def _snap(time: np.ndarray, instants: np.ndarray, slack: float) -> np.ndarray:
    """Move the sample nearest to each instant onto it, if it lies within `slack`."""
    after = np.searchsorted(time, instants).clip(max=len(time) - 1)
    before = (after - 1).clip(min=0)
    nearest = np.where(instants - time[before] <= time[after] - instants, before, after)
    close = np.abs(time[nearest] - instants) <= slack
    snapped = time.copy()
    snapped[nearest[close]] = instants[close]
    return snapped


def _mean(
    time: np.ndarray, values: np.ndarray, expiry: np.ndarray, grid: Grid, start: np.ndarray
) -> np.ndarray:
    """Add to each interval's `start` the changes within it, each for the time that remains."""
    interval = np.searchsorted(grid.instants, time, side="right") - 1
    inside = np.flatnonzero(grid.linked[interval] & (time > grid.instants[interval]))
    inside = inside[inside > 0]
    interval = interval[inside]
    opens, closes = grid.instants[interval], grid.instants[interval + 1]
    change = (values[inside] - values[inside - 1]) * (closes - time[inside]) / (closes - opens)
    change[time[inside] > expiry[inside - 1]] = np.nan
    mean = start + np.bincount(interval, change, minlength=len(start))
    last = np.searchsorted(time, grid.instants[1:]) - 1
    mean[:-1][grid.linked[:-1] & (grid.instants[1:] > expiry[last])] = np.nan
    return mean
