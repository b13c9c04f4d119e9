"""All writes to the device: the mode, the moves, the advice and the heartbeat."""

import asyncio
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from iac_control.logs.journal_format import Mode
from iac_control.runtime.io.connection import Connection, Outcome, Output, WriteResult
from iac_control.runtime.io.link import LinkError
from iac_control.runtime.io.points import Point
from iac_control.runtime.loop.heartbeat import HeartbeatTracker
from iac_control.runtime.loop.polling import generate_poll_delays
from iac_control.runtime.loop.supervisor import ACTIVE_MODES, Command, Supervisor
from iac_control.runtime.loop.tag_mapping import TagMapping

_HEARTBEAT_MODULUS = 32_768
_TAKEOVER_WAIT_FRACTION, _MAX_TAKEOVER_WAIT = 0.6, 1.0  # of the time left; seconds


class _WriteError(Exception):
    """A write did not succeed."""


@dataclass
class WriteReport:
    """The results of a cycle's writes to the actions, by the action's index."""

    initial: dict[int, WriteResult] = field(default_factory=dict)
    moves: dict[int, WriteResult] = field(default_factory=dict)

    @property
    def may_have_moved(self) -> bool:
        outcomes = {result.outcome for result in self.moves.values()}
        return bool(outcomes & {Outcome.ACCEPTED, Outcome.UNCONFIRMED})


class Writer:
    """Writes only while the supervisor's mode is the one that the value was decided in."""

    def __init__(
        self, mapping: TagMapping, connection: Connection, supervisor: Supervisor, period: float
    ) -> None:
        self._mapping, self._connection, self._supervisor = mapping, connection, supervisor
        self._period, self._can_read_outputs = period, mapping.io.protocol.is_polled
        self.heartbeat = HeartbeatTracker(mapping.io, max(period, mapping.plant.sample_time))
        self._may_be_followed = False
        """Whether the device may hold an active mode."""
        self._hand_back_lock = asyncio.Lock()

    async def write_cycle(
        self,
        command: Command | None,
        advice: np.ndarray | None,
        deadline: float,
        read_back_age: float,
    ) -> WriteReport:
        """Write the mode, `command`, `advice` and the heartbeat, and inform the supervisor.

        No move is sent after `deadline`, on the monotonic clock. `read_back_age` is in seconds.
        """
        supervisor, report = self._supervisor, WriteReport()
        mode, fault = supervisor.mode, ""
        if command is not None:
            try:
                await self._write_command(command, deadline, report)
            except (LinkError, _WriteError) as error:
                # A write that a hand-back cut short is no fault of the device.
                fault = str(error) if supervisor.mode == mode else ""
                supervisor.record_writes(fault, had_command=True)
        heartbeat_fault = ""
        try:
            if command is None or supervisor.mode != mode:
                await self._write_current_mode()
            await self._write_advice_and_heartbeat(advice, read_back_age)
        except _WriteError as error:
            heartbeat_fault = str(error)
        if not fault:  # a cycle counts as one fault at most
            supervisor.record_writes(heartbeat_fault, had_command=command is not None)
        self._connection.link.flush()
        return report

    async def hand_back(self, *, always: bool = False) -> str:
        """Write a released mode ahead of any running operation, and return the fault, if any.

        Unless `always` is set, nothing is written once the device is known to have such a mode.
        """
        async with self._hand_back_lock:
            if self._supervisor.is_active or not (always or self._may_be_followed):
                return ""
            try:
                await self._write_current_mode(is_urgent=True)
            except _WriteError as error:
                return str(error)
            self._connection.link.flush()
            return ""

    async def _write_command(self, command: Command, deadline: float, report: WriteReport) -> None:
        """Write the mode before the moves, since a scan in an inactive mode overwrites them."""
        mode, deadline = self._supervisor.mode, min(deadline, self.heartbeat.expiry)
        if command.initial is not None:
            # A device that does not track would follow whatever move it was last sent.
            initial = _select_known(command.initial)
            if self._can_read_outputs:
                initial = await self._find_mismatches(initial, command.tolerance)
            await self._write_actions(initial, command, mode, deadline, report.initial)
        await self._write_mode(mode, deadline)
        moves = _select_known(command.move)
        await self._write_actions(moves, command, mode, deadline, report.moves)
        if command.initial is not None and not self._connection.link.consumes_input:
            # A PLC may track for one more scan after the mode has changed, and erase the moves.
            seconds = min(deadline - time.monotonic(), self._period)
            await asyncio.sleep(min(_TAKEOVER_WAIT_FRACTION * seconds, _MAX_TAKEOVER_WAIT))
            if self._supervisor.mode == mode:
                erased = await self._find_mismatches(moves, command.tolerance)
                await self._write_actions(erased, command, mode, deadline, report.moves)
        if self._can_read_outputs:
            await self._confirm_moves(command, mode, deadline, report.moves)

    async def _write_actions(
        self,
        values: Mapping[int, float],
        command: Command,
        mode: Mode,
        deadline: float,
        results: dict[int, WriteResult],
    ) -> None:
        """Write `values` by action index, and store each outcome in `results`."""
        if not values:
            return
        points, windows = self._mapping.write, (command.preferred, command.allowed)
        outputs = {
            points[i]: Output(value, [(window.low[i], window.high[i]) for window in windows])
            for i, value in values.items()
        }
        by_point = await self._connection.write(
            outputs, deadline, lambda: self._supervisor.mode == mode
        )
        for index in values:  # a repeat that fails must not hide the first attempt
            if index not in results or by_point[points[index]].outcome == Outcome.ACCEPTED:
                results[index] = by_point[points[index]]
        if self._supervisor.is_active:
            is_final = not self._can_read_outputs
            for index, result in results.items():
                if result.outcome != Outcome.NOT_SENT:
                    is_confirmed = is_final and result.outcome == Outcome.ACCEPTED
                    self._supervisor.setpoints.record_write(
                        index, result.value, is_confirmed=is_confirmed
                    )
        _raise_first_fault(by_point)

    async def _confirm_moves(
        self, command: Command, mode: Mode, deadline: float, results: dict[int, WriteResult]
    ) -> None:
        """Wait until `deadline` for the device to show the moves that it accepted."""
        pending = {index: result.value for index, result in results.items()}
        for delay in generate_poll_delays(deadline):
            await asyncio.sleep(delay)
            if self._supervisor.mode != mode:
                return
            mismatches = await self._find_mismatches(pending, command.tolerance)
            for index in pending.keys() - mismatches.keys() if self._supervisor.is_active else ():
                self._supervisor.setpoints.record_write(index, pending[index], is_confirmed=True)
            if not (pending := mismatches):
                return
        for index, value in pending.items():
            fault = f"{self._mapping.write[index]}: the device does not show the written value"
            results[index] = WriteResult(value, Outcome.UNCONFIRMED, fault)
        raise _WriteError(results[next(iter(pending))].fault)

    async def _find_mismatches(
        self, values: dict[int, float], tolerance: np.ndarray
    ) -> dict[int, float]:
        """Return those of `values` that the device does not show."""
        addresses = self._mapping.write if self._can_read_outputs else self._mapping.read
        points = [addresses[index] for index in values]
        samples = await self._connection.read(points) if points else {}
        return {
            index: value
            for (index, value), point in zip(values.items(), points, strict=True)
            if not abs(samples[point].value[0] - value) <= tolerance[index]
        }

    async def _write_current_mode(self, *, is_urgent: bool = False) -> None:
        """Write the supervisor's mode; if that is released meanwhile, the new one."""
        if time.monotonic() >= self.heartbeat.expiry:
            self._supervisor.shed(self.heartbeat.timeout_reason)
        mode = self._supervisor.mode
        deadline = self.heartbeat.expiry if mode in ACTIVE_MODES else math.inf
        try:
            await self._write_mode(mode, deadline, is_urgent=is_urgent)
        except _WriteError:
            if self._supervisor.mode == mode or self._supervisor.is_active:
                raise
            await self._write_current_mode(is_urgent=is_urgent)

    async def _write_mode(self, mode: Mode, deadline: float, *, is_urgent: bool = False) -> None:
        self._may_be_followed |= mode in ACTIVE_MODES
        results = await self._connection.write(
            {self._mapping.io.loop.mode: Output(mode.code)},
            deadline,
            lambda: self._supervisor.mode == mode,
            is_urgent=is_urgent,
        )
        _raise_first_fault(results)
        self._may_be_followed &= mode in ACTIVE_MODES or self._supervisor.is_active

    async def _write_advice_and_heartbeat(
        self, advice: np.ndarray | None, read_back_age: float
    ) -> None:
        """Write the heartbeat last, and even if the device refuses the advice."""
        connection, point = self._connection, self._mapping.io.loop.heartbeat
        kind = connection.link.get_wire_type(point) or np.dtype(float)
        modulus = 2 if kind.kind == "b" else 128 if kind.itemsize == 1 else _HEARTBEAT_MODULUS
        heartbeat, outputs = {point: Output((self.heartbeat.count + 1) % modulus)}, {}
        if advice is not None:
            outputs = {p: Output(advice[index]) for index, p in self._mapping.advice.items()}
        sent_time, results = time.monotonic(), await connection.write(outputs | heartbeat)
        if outputs and results[point].outcome == Outcome.NOT_SENT and connection.is_open:
            results |= await connection.write(heartbeat)
        if results[point].outcome == Outcome.ACCEPTED:
            self.heartbeat.record_heartbeat(sent_time, read_back_age)
        _raise_first_fault(results)


def _select_known(values: np.ndarray) -> dict[int, float]:
    return {index: value for index, value in enumerate(values.tolist()) if not math.isnan(value)}


def _raise_first_fault(results: Mapping[Point, WriteResult]) -> None:
    if fault := next((result.fault for result in results.values() if result.fault), ""):
        raise _WriteError(fault)
