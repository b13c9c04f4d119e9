"""The state machine that decides the mode and the moves. It has no clock, solver or network.

advisory --arm--> control --fault--> fallback --> hold --> shed --arm--> control
                     ^---- a good cycle --'--------'
"""

from dataclasses import dataclass

import numpy as np

from iac_control.logs.journal_format import Mode
from iac_control.runtime.limits import Limits
from iac_control.runtime.loop.operator_inputs import OperatorInputs
from iac_control.runtime.loop.setpoint_tracker import SetpointTracker

ACTIVE_MODES = (Mode.CONTROL, Mode.FALLBACK, Mode.HOLD)
"""The modes in which the control system follows the written moves."""
ACTIVE_CODES = tuple(mode.code for mode in ACTIVE_MODES)


@dataclass(frozen=True)
class Command:
    """The moves to write in one cycle. Each array has a value for each entry of the actions."""

    move: np.ndarray
    """NaN for an action that is switched off."""
    preferred: Limits
    """Within the rate and the operator's limits, or on the ramp back to them."""
    allowed: Limits
    """Within the rate and the engineering limits."""
    tolerance: np.ndarray
    initial: np.ndarray | None = None
    """At a takeover, the setpoints in force, which the device must hold before the mode changes."""


class _RisingEdgeDetector:
    """Detects a change of a switch from 0 to 1 between two consecutive live values."""

    def __init__(self) -> None:
        self._was_off = self._ignores_next = False

    def update(self, value: bool | None) -> bool:
        """Return whether `value` completes an edge. None stands for a value that is not live."""
        is_edge = bool(value) and self._was_off
        self._was_off = value is False and not self._ignores_next
        self._ignores_next &= value is None
        return is_edge

    def discard_in_flight(self) -> None:
        """Ignore a change that has already happened, even if one more 0 arrives before it."""
        self._ignores_next |= self._was_off

    def reset(self) -> None:
        self._was_off = False


class Supervisor:
    """In each cycle, call `observe_enable`, `decide`, and `record_writes`."""

    def __init__(
        self, limits: Limits, names: list[str], fallback_cycles: int, hold_cycles: int
    ) -> None:
        self.limits, self._names = limits, names
        self._fallback_cycles = fallback_cycles
        self._max_fault_cycles = fallback_cycles + hold_cycles
        self.mode, self.reason = Mode.ADVISORY, ""
        self.fault = ""
        """What was wrong in the last cycle, in any mode."""
        self.barred = ""
        """Why control may not be taken, if it may not."""
        self.setpoints = SetpointTracker(len(names))
        self._is_arm_requested = self._is_taking_over = False
        self._enable_edge = _RisingEdgeDetector()
        self._fault_count, self._write_fault = 0, ""
        self._plan = np.empty((0, len(names)))

    @property
    def is_active(self) -> bool:
        return self.mode in ACTIVE_MODES

    def arm(self) -> None:
        """Request control at the next cycle. If that cycle has a fault, the request lapses."""
        self._is_arm_requested = True

    def disarm(self) -> None:
        """Release control at a person's request."""
        self._enable_edge.discard_in_flight()
        self.release(Mode.ADVISORY, "")

    def release(self, mode: Mode, reason: str) -> None:
        """Hand the plant to the base controller. `mode` is advisory or shed.

        This cancels any earlier request for control, including a change of `enable` not yet read.
        """
        self.mode, self.reason, self._write_fault = mode, reason, ""
        self._is_arm_requested = False
        self._enable_edge.reset()
        self.setpoints.reset()

    def shed(self, reason: str) -> None:
        """Release control, if the loop has it."""
        if self.is_active:
            self.release(Mode.SHED, reason)

    def observe_enable(self, enable: bool | None, *, is_live: bool = True) -> None:
        """Arm on a change from 0 to 1 between two consecutive live values; release on 0."""
        if enable is False:
            reason = "" if self.is_active else self.reason  # a control system resets it at a shed
            if self._is_arm_requested:
                reason = "not armed: the enable switch is off"
            self.release(Mode.ADVISORY, reason)
        if self._enable_edge.update(enable if is_live else None):
            self.arm()

    def skip_cycles(self, count: int) -> None:
        """Count cycles that never ran as faults. A request from before them lapses."""
        for _ in range(min(count, self._max_fault_cycles + 1)):
            self.observe_enable(None)
            self.decide(None, None, f"{count} cycle(s) were missed")

    def get_operator_limits(self, inputs: OperatorInputs) -> Limits:
        """Return the narrowed limits. An action that is off is fixed at its read-back."""
        low, high = (
            np.where(inputs.on, end, inputs.read_back) for end in (inputs.low, inputs.high)
        )
        return self.limits.narrowed(low, high)

    def decide(
        self,
        inputs: OperatorInputs | None,
        plan: np.ndarray | None,
        fault: str,
        *,
        can_take_over: bool = True,
    ) -> Command | None:
        """Advance the mode, and return the moves to write, if any.

        `plan` has a row for each step from now, and `fault` says why it is None. Nothing is
        written without `inputs`. An arming request waits while `can_take_over` is False.
        """
        if plan is not None and not np.isfinite(plan).all():
            plan, fault = None, "the plan is not finite"
        if inputs is not None:
            setpoints = self.setpoints.get_setpoints(inputs)
            if read_back_fault := self._check_read_backs(inputs, setpoints):
                inputs, fault = None, read_back_fault
        if inputs is None or self._write_fault:
            # After a failed write, no new move is sent until the device has accepted a held one.
            # Otherwise the actions that it does accept would keep moving.
            plan, fault, self._plan = None, fault or self._write_fault, self._plan[:0]
        self.fault = fault
        self._advance_mode(plan, fault, can_take_over)
        if inputs is None or not self.is_active:
            return None
        setpoints = np.where(inputs.on, self.limits.clip(setpoints), np.nan)
        self.setpoints.expect(setpoints)
        preferred = allowed = self.limits.reach(setpoints)
        move = setpoints
        if self.mode != Mode.HOLD:
            preferred = self.get_operator_limits(inputs).reach(setpoints)
            move, self._plan = preferred.clip(self._plan[0]), self._plan[1:]
        initial = setpoints if self._is_taking_over else None
        return Command(move, preferred, allowed, inputs.tolerance, initial)

    def record_writes(self, fault: str, *, had_command: bool) -> None:
        """Account for the writes of a cycle. `fault` is empty if all of them succeeded."""
        if not fault:
            self._write_fault = "" if had_command else self._write_fault
            return
        self.fault, self._plan, self._is_arm_requested = fault, self._plan[:0], False
        if self._is_taking_over:
            self.shed(fault)
        elif self.mode == Mode.CONTROL:
            self._count_fault(fault)
        elif self.is_active:
            self.mode, self.reason = Mode.HOLD, fault
        self._write_fault = fault if self.is_active else ""

    def _check_read_backs(self, inputs: OperatorInputs, setpoints: np.ndarray) -> str:
        """Return why no move can start from `setpoints`, or ""."""
        deviating = self.setpoints.count_deviations(inputs)
        if (ignored := self.setpoints.is_ignored).any():
            self.shed(f"the device does not follow the moves of {self._names[ignored.argmax()]}")
        # From outside the limits, no move could keep both the limits and the rate.
        outside = inputs.on & (abs(setpoints - self.limits.clip(setpoints)) > inputs.tolerance)
        for invalid, message in [
            (outside, "is outside its engineering limits"),
            (deviating, "is not the move that was written"),
        ]:
            if invalid.any():
                return f"the read-back of {self._names[invalid.argmax()]} {message}"
        return ""

    def _advance_mode(self, plan: np.ndarray | None, fault: str, can_take_over: bool) -> None:
        is_requested, self._is_arm_requested = self._is_arm_requested, False
        self._is_taking_over = False
        if self.is_active and self.barred:
            self.shed(self.barred)
        elif self.is_active and plan is None:
            self._count_fault(fault)
        elif plan is None or self.barred:
            if is_requested:
                self.reason = f"not armed: {self.barred or fault}"
        elif self.is_active or (is_requested and can_take_over):
            self._is_taking_over = not self.is_active
            # The count resets after two good cycles in a row, so an intermittent fault sheds too.
            if self._is_taking_over or self.mode == Mode.CONTROL:
                self._fault_count = 0
            self.mode, self.reason, self._plan = Mode.CONTROL, "", plan
        else:
            self._is_arm_requested = is_requested

    def _count_fault(self, fault: str) -> None:
        self._fault_count, self.reason = self._fault_count + 1, fault
        if self._fault_count > self._max_fault_cycles:
            self.shed(fault)
        elif self._fault_count <= self._fallback_cycles and len(self._plan):
            self.mode = Mode.FALLBACK
        else:
            self.mode, self._plan = Mode.HOLD, self._plan[:0]
