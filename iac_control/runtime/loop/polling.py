"""Waiting for a device to show a value."""

import time
from collections.abc import Iterator

_FIRST_DELAY, _MAX_DELAY = 0.005, 0.1  # seconds


def generate_poll_delays(deadline: float) -> Iterator[float]:
    """Yield the seconds to sleep before each poll: 0, then growing delays until `deadline`."""
    yield 0.0
    delay = _FIRST_DELAY
    while (remaining := deadline - time.monotonic()) > 0:
        yield min(delay, remaining)
        delay = min(2 * delay, _MAX_DELAY)
