"""Reading one cycle's samples, and deciding when a sample is due or overdue."""

import asyncio
import math
import sys
import time
from collections import deque
from dataclasses import dataclass, field, replace
from itertools import pairwise

from iac_control.errors import InputError
from iac_control.runtime.arguments import epoch_seconds
from iac_control.runtime.io.connection import Connection
from iac_control.runtime.io.link import LinkError
from iac_control.runtime.io.points import Point
from iac_control.runtime.loop.operator_inputs import InvalidInputError, parse_number
from iac_control.runtime.loop.pace import Tick
from iac_control.runtime.loop.tag_mapping import Samples, TagMapping
from iac_control.runtime.step_rate import JITTER, StepRateLimiter

_POLLS_PER_PERIOD = 20
_MAX_POLL_INTERVAL = 1.0  # seconds
_OVERDUE = 1.5  # sample times after the last sample


@dataclass(frozen=True)
class Reading:
    time: float
    """Seconds since 1970."""
    start: float
    """When the deadline began to run, on the monotonic clock."""
    missed: int = 0
    follows: bool = False
    """Whether it was taken one sample time after the last cycle's."""
    resets_history: bool = False
    """Whether the controller's history is unrelated to it."""
    samples: Samples = field(default_factory=dict)
    """Empty if the device could not be reached."""
    fault: str = ""
    """Why `samples` are not a new sample of the plant."""


class TickSampler:
    """Reads at each tick of the local clock."""

    def __init__(self, connection: Connection, sample_time: float) -> None:
        self._connection, self._sample_time, self._tick_count = connection, sample_time, 0

    async def read(self, tick: Tick) -> Reading:
        self._tick_count += 1
        reading = Reading(tick.time, tick.due, tick.missed)
        try:
            samples = await self._connection.read()
        except LinkError as error:
            return replace(reading, fault=str(error))
        is_prompt = time.monotonic() - tick.due < self._sample_time / 2
        return replace(
            reading,
            samples=samples,
            follows=tick.regular and not tick.missed and is_prompt,
            resets_history=self._tick_count == 2,  # the first cycle is off the grid
        )


class ClockSampler:
    """Polls the plant's clock until it reaches the next sample, or until that is overdue."""

    def __init__(
        self, connection: Connection, mapping: TagMapping, clock: Point, period: float
    ) -> None:
        self._connection, self._plant, self._clock = connection, mapping.plant, clock
        self._sample_time, self._period = mapping.plant.sample_time, period
        self._rate_limiter = StepRateLimiter(self._sample_time)
        self._last_reading_end, self._fault_count = -math.inf, 0
        self._arrivals = deque[float](maxlen=10)
        """When the latest samples were seen, on the monotonic clock."""

    async def read(self, tick: Tick) -> Reading:
        start, limiter = tick.due, self._rate_limiter
        while True:
            samples: Samples = {}
            try:
                samples = await self._connection.read()
                plant_time = self._parse_clock(samples)
            except (LinkError, InvalidInputError) as error:
                fault, interval, delay = str(error), self._estimate_interval(), self._period
                if samples and self._connection.link.consumes_input:  # the sender awaits a reply
                    return self._report_fault(tick, start, samples, fault)
            else:
                last_time = limiter.last_time
                if limiter.try_step(plant_time):
                    return self._accept_sample(plant_time, last_time, start, samples)
                fault = "the plant's clock has not reached the next sample"
                interval, delay = self._sample_time, self._period / _POLLS_PER_PERIOD
            timeout = max(interval, self._period) * (1.0 if self._fault_count else _OVERDUE)
            if (remaining := self._last_reading_end + timeout - time.monotonic()) <= 0:
                return self._report_fault(tick, start, samples, fault)
            await asyncio.sleep(min(delay, _MAX_POLL_INTERVAL, remaining))
            start = time.monotonic()

    def _parse_clock(self, samples: Samples) -> float:
        # A retained time is from an unknown moment. Any finite age shows as lateness instead.
        number = parse_number(samples[self._clock], "the plant's clock", sys.float_info.max)
        try:
            return epoch_seconds(number, self._plant)
        except InputError:
            raise InvalidInputError(
                f"the plant's clock: {number:g} is not seconds since 1970"
            ) from None

    def _accept_sample(
        self, plant_time: float, last_time: float, start: float, samples: Samples
    ) -> Reading:
        steps = (plant_time - last_time) / self._sample_time
        missed = max(0, round(steps) - 1 - self._fault_count) if self._arrivals else 0
        follows = abs(steps - 1) <= JITTER and not self._fault_count
        self._fault_count, self._last_reading_end = 0, time.monotonic()
        self._arrivals.append(self._last_reading_end)
        return Reading(plant_time, start, missed, follows, samples=samples)

    def _report_fault(self, tick: Tick, start: float, samples: Samples, fault: str) -> Reading:
        self._fault_count, self._last_reading_end = self._fault_count + 1, time.monotonic()
        last_time = self._rate_limiter.last_time if self._arrivals else tick.time
        return Reading(last_time, start, samples=samples, fault=fault)

    def _estimate_interval(self) -> float:
        """Return the real seconds between samples, which a simulator makes less than a sample time.

        The first sample is seen at an arbitrary phase, and so does not count.
        """
        if len(arrivals := list(self._arrivals)[1:]) < 3:
            return self._sample_time if self._arrivals else self._period
        return min(self._sample_time, max(b - a for a, b in pairwise(arrivals)))
