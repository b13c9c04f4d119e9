"""Axes with round ticks, and numbers and times in words."""

import math
from dataclasses import dataclass
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np

from iac_control.plant.fields import DAY, HOUR, WEEK

_UNITS = {"days": DAY, "hours": HOUR, "minutes": 60.0, "seconds": 1.0}
_TIME_STEPS = [
    *(1, 2, 5, 10, 30, 60, 120, 300, 600, 1800),
    *(hours * HOUR for hours in (1, 2, 3, 6, 12, 24, 48)),
    *(weeks * WEEK for weeks in (1, 2, 4, 8, 13, 26, 52)),
]
_EARLIEST, _LATEST = 1e8, 1e11  # of dates; other times are a log's own count of seconds


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: dict[float, str]
    title: str = ""

    def share(self, values: np.ndarray | float) -> np.ndarray:
        """How far along the axis `values` lie, from 0 to 1."""
        return (np.asarray(values) - self.low) / (self.high - self.low)


def number(value: float | None, digits: int = 3) -> str:
    if value is None or math.isnan(value):
        return "none"
    whole = 10 ** (digits - 1) <= abs(value) < 1e9
    return f"{value:,.0f}" if whole else f"{value + 0.0:.{digits}g}"


def count(many: int, thing: str) -> str:
    return f"{many:,} {thing}{'s' * (many != 1)}"


def time_unit(seconds: float) -> tuple[str, float]:
    """The largest unit of which `seconds` holds a few."""
    return next((pair for pair in _UNITS.items() if seconds > 3 * pair[1]), ("seconds", 1.0))


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "none"
    exact = [pair for pair in _UNITS.items() if seconds / pair[1] in (1, 2, 3)]
    name, size = exact[0] if exact else time_unit(seconds)
    return f"{number(seconds / size)} {name.removesuffix('s' * (seconds == size))}"


def moment(seconds: float, timezone: str) -> str:
    if not _EARLIEST < seconds < _LATEST:
        return f"second {seconds:,.0f}"
    return f"{datetime.fromtimestamp(seconds, ZoneInfo(timezone)):%Y-%m-%d %H:%M}"


def linear(low: float, high: float, title: str = "", *, whole: bool = False, most: int = 6) -> Axis:
    """An axis with at most `most` steps between round ticks, which may have to be whole."""
    low, high = _apart(low, high)
    power = 10.0 ** math.floor(math.log10((high - low) / most))
    step = next(m * power for m in (1, 2, 5, 10, 20) if (high - low) / (m * power) <= most)
    step = max(step, 1) if whole else step
    ticks = np.arange(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1) * step
    digits = 2 + max(0, math.floor(math.log10(max(-low, high) / step)))
    return Axis(low, high, {tick: number(tick, digits) for tick in ticks.tolist()}, title)


def logarithmic(low: float, high: float) -> Axis:
    """An axis for values given as their powers of ten."""
    axis = linear(math.floor(low), max(math.ceil(high), math.floor(low) + 1), whole=True)
    return Axis(axis.low, axis.high, {tick: number(10**tick) for tick in axis.ticks})


def elapsed(seconds: float, after: str) -> Axis:
    """An axis in seconds from zero, whose ticks count a fitting unit."""
    name, size = time_unit(seconds)
    axis = linear(0, (seconds or size) / size)
    ticks = {tick * size: text for tick, text in axis.ticks.items()}
    return Axis(0, axis.high * size, ticks, f"{name} {after}")


def calendar(first: float, last: float, timezone: str) -> Axis:
    """An axis of seconds since 1970, with local dates and times."""
    if not _EARLIEST < first <= last < _LATEST:
        return linear(first, last, "the log's own seconds", most=10)
    zone, last = ZoneInfo(timezone), max(last, first + 1)
    step = next((s for s in _TIME_STEPS if last - first <= 10 * s), (last - first) // 10)
    start = datetime.fromtimestamp(first, zone).replace(hour=0, minute=0, second=0, microsecond=0)
    passed = int((first - start.timestamp()) // step)
    times = [start + timedelta(seconds=step * (passed + n)) for n in range(13)]
    form = "%H:%M:%S" if step < 60 else "%H:%M" if step < 6 * HOUR else "%a %H:%M"
    form = form if step < DAY else "%a %d %b" if step < WEEK else "%d %b %Y"
    ticks = {t.timestamp(): t.strftime(form) for t in times if first <= t.timestamp() <= last}
    return Axis(first, last, ticks)


def _apart(low: float, high: float) -> tuple[float, float]:
    """The ends of a range, moved apart if they are one number but for rounding."""
    size = max(abs(low), abs(high))
    if high - low > max(1e-6 * size, 1e-100):
        return low, high
    margin = size / 10 if size > 1e-90 else 1.0
    return low - margin, high + margin
