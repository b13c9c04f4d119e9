"""Choosing the instants at which a log is sampled."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from iac_control.errors import InputError
from iac_control.logs.times import show
from iac_control.logs.zones import get_utc_offsets

JITTER = 0.1
"""How far a sample may lie from an instant and still count as taken at it, in sample times."""
_ROW_JITTER = 0.3
_RATE_ERROR = 0.02
_WINDOW = 4_096


@dataclass(frozen=True)
class Grid:
    """The rows of one episode."""

    instants: np.ndarray
    """When each row is sampled, by the log's own stamps."""
    time: np.ndarray
    """The time of each row on the plant's sample grid."""
    linked: np.ndarray
    skipped: int = 0
    """How many of the logger's rows fell into a sample time that already had one."""


def usual_step(times: Iterable[np.ndarray]) -> float:
    """The median time between samples, or NaN if no two follow each other."""
    steps = np.concatenate([np.diff(time) for time in times])
    return float(np.median(steps[:: len(steps) // 20_011 + 1])) if len(steps) else np.nan


def keeps_pace(times: Iterable[np.ndarray], sample_time: float) -> bool:
    """Whether these samples were taken once a sample time, but for jitter and gaps."""
    steps = np.concatenate([np.diff(time) for time in times]) / sample_time
    steps = steps[steps < 1.5]
    regular = steps[np.abs(steps - 1) <= _ROW_JITTER]
    error = _RATE_ERROR + JITTER / np.sqrt(len(regular) + 1)
    return len(regular) > 0.9 * len(steps) and abs(regular.mean() - 1) <= error


def paced_grid(stamps: np.ndarray, sample_time: float, zone: str) -> Grid:
    """A row for each of a logger's own cycles.

    A fixed grid would repeat or skip a sample wherever a logger that runs slightly fast or slow
    slips past it. Here a trajectory is cut instead, once it has drifted by a whole sample.
    """
    steps = np.diff(stamps, append=np.inf) / sample_time
    linked = np.abs(steps - 1) <= _ROW_JITTER
    drift = np.concatenate([[0], np.cumsum(np.where(linked, steps - 1, 0))[:-1]])
    anchor = 0.0
    for start in range(0, len(drift), _WINDOW):
        while len(slips := np.flatnonzero(np.abs(drift[start : start + _WINDOW] - anchor) >= 1)):
            start += slips[0]
            linked[start - 1], anchor = False, drift[start]
    firsts = np.flatnonzero(np.r_[True, ~linked[:-1]])
    origin, offset = _origin(stamps, sample_time, zone)
    lengths = np.diff(firsts, append=len(stamps))
    slots = np.repeat(np.round((stamps[firsts] - origin) / sample_time) - firsts, lengths)
    slots += np.arange(len(stamps))
    fresh = slots > np.maximum.accumulate(np.r_[-np.inf, slots[:-1]])
    linked &= np.append(fresh[1:], False)
    time = _on_the_clock(origin + slots[fresh] * sample_time, offset, sample_time, zone)
    linked = linked[fresh] & _one_apart(time, sample_time)
    return Grid(stamps[fresh], time, linked, skipped=len(stamps) - len(time))


def fixed_grid(
    stamps: np.ndarray, spans: np.ndarray, sample_time: float, zone: str, most: int
) -> Grid:
    """A row for each sample time in `spans`, in step with `stamps` or else with the clock.

    `spans` has shape (span_count, 2): the first and last time of each, in ascending order.
    """
    origin, offset = _origin(stamps, sample_time, zone)
    first, last = (spans.T - origin) / sample_time
    if np.sum(last - first) > most:
        raise InputError(
            f"from {show(spans[0, 0])} to {show(spans[-1, 1])} are more than the limit of {most:,} "
            f"samples of {sample_time:g} s. Check those times and `sample_time`, or export less."
        )
    span_slots = list(map(np.arange, np.floor(first), np.ceil(last) + 1, strict=True))
    slots = np.concatenate(span_slots)
    starts, ends = np.repeat(spans, list(map(len, span_slots)), axis=0).T
    time = _on_the_clock(origin + slots * sample_time, offset, sample_time, zone)
    slack = JITTER * sample_time
    time = time[(starts - slack <= time) & (time <= ends + slack)]
    return Grid(time, time, _one_apart(time, sample_time))


def _origin(stamps: np.ndarray, sample_time: float, zone: str) -> tuple[float, float]:
    """A time on the grid, and the offset of the plant's clock there."""
    some = stamps[:: len(stamps) // 1_009 + 1]
    offsets = get_utc_offsets(some, zone)
    phases = (some + offsets) % sample_time
    mean = np.exp(2j * np.pi * phases / sample_time).mean()
    centre = np.angle(mean) / (2 * np.pi)
    scatter = _wrap(phases / sample_time - centre)
    phase = centre + np.median(scatter)
    if abs(mean) < 0.8 or abs(phase) <= np.median(np.abs(scatter)) * 2:
        phase = 0
    return round(phase * sample_time, 6) - offsets[0], offsets[0]


def _wrap(turns: np.ndarray) -> np.ndarray:
    return turns - np.round(turns)


def _on_the_clock(time: np.ndarray, offset: float, sample_time: float, zone: str) -> np.ndarray:
    """Keep a grid of long samples, such as days, at the same local times in summer and winter."""
    shift = _wrap((get_utc_offsets(time, zone) - offset) / sample_time) * sample_time
    return (time - shift).round(6)


def _one_apart(time: np.ndarray, sample_time: float) -> np.ndarray:
    return np.abs(np.diff(time, append=np.inf) / sample_time - 1) < 1e-3
