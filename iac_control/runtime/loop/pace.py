"""When cycles run. Waits are timed on the monotonic clock, which never jumps."""

import math
import time
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

from iac_control.plant.spec import Plant
from iac_control.runtime.step_rate import JITTER


@dataclass(frozen=True)
class Tick:
    due: float
    """On the monotonic clock."""
    time: float
    """Seconds since 1970."""
    missed: int = 0
    """How many cycles before this one never ran."""
    regular: bool = True
    """Whether it comes a whole number of sample times after the last."""


class WallPace:
    """The first cycle is at once; the others, at the local clock's multiples of a sample time."""

    def __init__(self, plant: Plant, offset: float) -> None:
        self._period, self._zone, self._offset = plant.sample_time, ZoneInfo(plant.timezone), offset
        self._last: Tick | None = None
        self._on_grid = False

    def next(self) -> Tick:
        """The coming tick. Ask when the last cycle has ended, and again after the wait."""
        now, last = time.monotonic(), self._last
        if last is None:
            return Tick(now, time.time(), regular=False)
        # The wall clock's present reading of the last tick. It differs if that clock has jumped.
        then = time.time() - (now - last.due)
        # However the clock jumps, two moves are never much less than a sample time apart.
        earliest = then + (1 - JITTER) * self._period * self._on_grid
        slot = self._slot_after(max(earliest, then + (now - last.due) - self._period / 2))
        steps = (slot - then) / self._period
        regular = (
            abs(steps - round(steps)) <= JITTER and abs(then - last.time) <= JITTER * self._period
        )
        return Tick(
            last.due + slot - then, slot, max(0, int(steps + JITTER) - 1), regular and self._on_grid
        )

    def begin(self, tick: Tick) -> None:
        self._on_grid, self._last = self._last is not None, tick

    def _slot_after(self, instant: float) -> float:
        shift = self._shift(instant)
        slot = (math.floor((instant + shift) / self._period) + 1) * self._period - shift
        # Where summer time starts or ends in between, long samples keep their local time.
        moved = slot + math.remainder(shift - self._shift(slot), self._period)
        return moved if moved > instant else moved + self._period

    def _shift(self, instant: float) -> float:
        offset = datetime.fromtimestamp(instant, self._zone).utcoffset()
        return (offset.total_seconds() if offset else 0.0) - self._offset


class PollingPace:
    """For a plant with a clock of its own, which says whether a sample is new or was missed."""

    def __init__(self, period: float) -> None:
        self._period, self._due = period, -math.inf

    def next(self) -> Tick:
        now, due = time.monotonic(), self._due + self._period
        return Tick(due if due > now - self._period / 2 else now, time.time())

    def begin(self, tick: Tick) -> None:
        self._due = tick.due
