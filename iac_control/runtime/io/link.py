"""The interface that every protocol implements."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from iac_control.runtime.io.points import Point

_WORDS = {"on": 1.0, "true": 1.0, "off": 0.0, "false": 0.0}


class LinkError(Exception):
    """The device cannot be reached, or did not answer in time."""


class EndOfInputError(Exception):
    """No more samples will ever come."""


@dataclass(frozen=True)
class Sample:
    """One reading of one point."""

    value: np.ndarray
    """One number, or a forecast's several. They are finite unless there is a fault."""
    fault: str = ""
    age: float = 0.0
    """Seconds since the value was known to be current. It is infinite if that is unknown."""

    @staticmethod
    def from_fault(fault: str, age: float = 0.0) -> Sample:
        return Sample(np.array([np.nan]), fault, age)

    @staticmethod
    def parse(content: Any, age: float = 0.0) -> Sample:
        """Convert whatever a server sent. Anything but finite numbers gives a fault."""
        if isinstance(content, str):
            content = _WORDS.get(content.strip().lower(), content)
        try:
            value = np.asarray(content, dtype=float).ravel()
        except TypeError, ValueError, OverflowError:
            return Sample.from_fault("not a number", age)
        if not value.size or not np.isfinite(value).all():
            return Sample.from_fault("not a finite number", age)
        return Sample(value, age=age)


class Link(ABC):
    """A protocol client. Its numbers are unscaled, and any exception ends the connection.

    A link never reconnects, retries or queues a write, and `write` sends exactly one request.
    `Connection` can therefore check a write's deadline before every request.
    """

    consumes_input: ClassVar[bool] = False
    """Whether each `read` uses up a sample, so that it cannot be repeated within a cycle."""

    @abstractmethod
    async def open(self, inputs: Sequence[Point], outputs: Sequence[Point]) -> None:
        """Connect, with no request left over from an earlier connection."""

    @abstractmethod
    async def read(self, points: Sequence[Point]) -> list[Sample]:
        """Return a sample for each of `points`. No sample may be older than the first."""

    @abstractmethod
    async def write(self, values: Mapping[Point, float]) -> dict[Point, str]:
        """Send `values` in one request. Return each point's refusal, or "" if it was accepted.

        If the device rejects the form of the request, such as its size, the link returns no
        point and adapts `select_request`.
        """

    @abstractmethod
    async def close(self, *, graceful: bool) -> None:
        """Release the connection, in any state. Data that has not been delivered is discarded."""

    def select_request(self, points: Sequence[Point]) -> Sequence[Point]:
        """Return those of `points` that the next write request can carry."""
        return points

    async def limit_delivery_time(self, seconds: float | None) -> None:  # noqa: B027
        """Ensure that the next request is delivered within `seconds` or never. None is no limit."""

    def get_wire_type(self, point: Point) -> np.dtype | None:
        """Return the type of the number at `point`, or None if it holds no number."""
        return np.dtype(float)

    def resolve_address(self, point: Point) -> Hashable | None:
        """Return the server's identifier of `point`, if the protocol has aliases."""
        return None

    def flush(self) -> None:  # noqa: B027
        """Mark the end of a cycle's writes."""
