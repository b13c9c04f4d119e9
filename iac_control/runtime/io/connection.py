"""A link with timeouts, reconnection, plant units, and a deadline and a result for each write."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto

from iac_control.errors import InputError
from iac_control.runtime.io.link import EndOfInputError, Link, LinkError, Sample
from iac_control.runtime.io.points import Point

_INTERRUPT_GRACE_SECONDS = 0.1
_URGENT_TIMEOUT = 0.5  # seconds on an existing connection, which a firewall may have dropped


@dataclass(frozen=True)
class Output:
    """A value to write, in plant units."""

    value: float
    windows: Sequence[tuple[float, float]] = ((-math.inf, math.inf),)
    """The rounded value must lie in the first of these intervals that holds a wire value."""


class Outcome(Enum):
    NOT_SENT = auto()
    UNCONFIRMED = auto()
    """The value was sent, and the device may or may not have taken it."""
    REFUSED = auto()
    ACCEPTED = auto()


@dataclass(frozen=True)
class WriteResult:
    value: float
    """In plant units, as rounded for the wire."""
    outcome: Outcome = Outcome.NOT_SENT
    fault: str = ""
    """Why the outcome is not `ACCEPTED`."""


class Connection:
    """Operations may be called concurrently. They run one at a time, in the order of the calls."""

    def __init__(
        self,
        link: Link,
        inputs: Sequence[Point],
        outputs: Sequence[Point],
        timeout: float,
        validate_link: Callable[[Link], None] = lambda _: None,
    ) -> None:
        """`validate_link` is called after each connect, and may raise `InputError`."""
        self.link, self.timeout, self.is_open = link, timeout, False
        self._inputs, self._outputs, self._validate_link = inputs, outputs, validate_link
        self._lock, self._interrupt_count = asyncio.Lock(), 0
        self._running_timeout: asyncio.Timeout | None = None

    async def read(self, points: Sequence[Point] | None = None) -> dict[Point, Sample]:
        """Read `points`, by default all inputs, in plant units. A failure raises `LinkError`."""
        points = points or self._inputs
        samples = await self._run("reading", lambda: self.link.read(points))
        return {
            point: replace(sample, value=point.to_plant(sample.value))
            for point, sample in zip(points, samples, strict=True)
        }

    async def write(
        self,
        outputs: Mapping[Point, Output],
        deadline: float = math.inf,
        is_permitted: Callable[[], bool] = lambda: True,
        *,
        is_urgent: bool = False,
    ) -> dict[Point, WriteResult]:
        """Write `outputs` up to the first fault, and return a result for each.

        No request is sent after `deadline`, on the monotonic clock, or once `is_permitted`
        returns False. A request that is unanswered at `deadline` is aborted. An urgent write
        interrupts the running operation.
        """
        results = {point: WriteResult(output.value) for point, output in outputs.items()}

        async def send_pending() -> str:
            pending: dict[Point, float] = {}
            for point, output in outputs.items():
                if (kind := self.link.get_wire_type(point)) is None:
                    return f"{point}: the server has no such node that holds a number"
                if (raw := point.to_wire(output.value, kind, output.windows)) is None:
                    return f"{point}: its {kind} cannot hold {output.value:g}"
                if results[point].outcome != Outcome.ACCEPTED:
                    pending[point] = raw
            while pending:
                seconds = deadline - time.monotonic() if deadline < math.inf else None
                await self.link.limit_delivery_time(seconds)
                if time.monotonic() >= deadline:
                    return "the deadline passed before the write"
                if not is_permitted():
                    return "the mode changed before the write"
                if fault := await self._send_request(pending, results):
                    return fault
            return ""

        try:
            fault = await self._run("writing", send_pending, deadline, is_urgent=is_urgent)
        except LinkError as error:
            fault = str(error)
        return {
            point: result
            if result.outcome in (Outcome.ACCEPTED, Outcome.REFUSED)
            else replace(result, fault=fault)
            for point, result in results.items()
        }

    def get_resolution(self, point: Point) -> float:
        """Return the step between two values of an integer `point` in plant units, or else 0."""
        kind = self.link.get_wire_type(point)
        return abs(point.scale) if kind is not None and kind.kind in "iu" else 0.0

    def interrupt(self) -> None:
        """Make a running operation time out shortly, so that the next one need not wait."""
        self._interrupt_count += 1
        if (timeout := self._running_timeout) and not timeout.expired():
            limit = time.monotonic() + _INTERRUPT_GRACE_SECONDS
            timeout.reschedule(min(timeout.when() or limit, limit))

    async def close(self, *, graceful: bool = True) -> None:
        self.is_open = False
        with suppress(Exception):
            await self.link.close(graceful=graceful)

    async def _send_request(
        self, pending: dict[Point, float], results: dict[Point, WriteResult]
    ) -> str:
        """Send one request, move its points from `pending` to `results`, and return any refusal."""
        request = {point: pending[point] for point in self.link.select_request(list(pending))}
        previous = {point: results[point] for point in request}
        for point, raw in request.items():
            results[point] = WriteResult(point.to_plant(raw), Outcome.UNCONFIRMED)
        refusals = await self.link.write(request)
        results |= previous
        for point, refusal in refusals.items():
            outcome = Outcome.REFUSED if refusal else Outcome.ACCEPTED
            fault = refusal and f"{point}: {refusal}"
            results[point] = WriteResult(point.to_plant(pending.pop(point)), outcome, fault)
        return next((results[point].fault for point in refusals if refusals[point]), "")

    async def _run[T](
        self,
        activity: str,
        operation: Callable[[], Awaitable[T]],
        deadline: float = math.inf,
        *,
        is_urgent: bool = False,
    ) -> T:
        """Run `operation`, connecting first if necessary.

        A gateway may close an idle connection at any time, so an operation that fails on an
        existing connection is repeated once on a new one. All writes are idempotent.
        """
        if is_urgent:
            self.interrupt()

        def check_interrupt() -> None:
            if self._interrupt_count > interrupt_count:
                raise LinkError(f"{activity}: interrupted by a hand-back")

        async with self._lock:
            interrupt_count = math.inf if is_urgent else self._interrupt_count
            if self.is_open:
                first_deadline = time.monotonic() + _URGENT_TIMEOUT if is_urgent else deadline
                try:
                    return await self._apply_timeout(
                        activity, operation, min(first_deadline, deadline)
                    )
                except LinkError:
                    if time.monotonic() >= deadline:
                        raise
                check_interrupt()
            await self._apply_timeout("connecting", self._open, deadline)
            check_interrupt()
            return await self._apply_timeout(activity, operation, deadline)

    async def _open(self) -> None:
        await self.link.open(self._inputs, self._outputs)
        self._validate_link(self.link)
        self.is_open = True

    async def _apply_timeout[T](
        self, activity: str, operation: Callable[[], Awaitable[T]], deadline: float
    ) -> T:
        """Run `operation` for at most `self.timeout`, and until `deadline`.

        On any failure, abort the connection to discard pending requests and responses.
        """
        if (start := time.monotonic()) >= deadline:
            raise LinkError(f"{activity}: the deadline has passed")
        try:
            async with asyncio.timeout_at(min(start + self.timeout, deadline)) as timeout:
                self._running_timeout = timeout
                try:
                    return await operation()
                finally:
                    self._running_timeout = None
        except EndOfInputError:
            raise
        except InputError, asyncio.CancelledError:
            await self.close(graceful=False)
            raise
        except Exception as error:  # each library has its own classes, and lets others through
            cause = str(error) or repr(error)
            if timeout.expired():
                cause = f"no answer in {time.monotonic() - start:.2g} s"
            await self.close(graceful=False)
            raise LinkError(f"{activity}: {cause:.300}") from None
