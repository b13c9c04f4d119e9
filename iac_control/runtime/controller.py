"""The exported MPC, one step at a time."""

import threading
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from time import monotonic
from typing import Any, NoReturn

import numpy as np

from iac_control.errors import InputError
from iac_control.plant.design import Design
from iac_control.plant.inputs import from_named
from iac_control.plant.layout import Situation
from iac_control.plant.spec import labels, spans, stacked
from iac_control.plant.variables import Variable
from iac_control.runtime.arguments import Time
from iac_control.runtime.history import History, require_same_variables
from iac_control.runtime.input_guard import InputGuard
from iac_control.runtime.limits import Limits, parse_bounds, within
from iac_control.runtime.memory import Memory
from iac_control.runtime.move import Move, Status
from iac_control.runtime.planner import Plan, Planner, solver_order
from iac_control.runtime.readings import Readings, ReadingsParser
from iac_control.runtime.replay_check import ReplayCheck
from iac_control.runtime.signal_limits import SignalLimits
from iac_control.store.bundle import MANIFEST, REMEDY, Bundle, read_bundle
from iac_control.store.trained import check_verdict

_TEST_VECTOR_TOLERANCE = 1e-4  # of an action's range
_READ_BACK_TOLERANCE = 0.01  # of an action's range, beyond its limits


class Controller:
    """Load one with `Controller.load`, and call `step` once every sample time."""

    def __init__(
        self, design: Design, solver: str | None = None, guard: InputGuard | None = None
    ) -> None:
        """Without a `guard`, the caller must time the steps and check the values."""
        self._guard = guard
        self.design, self.plant = design, design.plant
        self.bundle: Bundle | None = None
        """The bundle it was loaded from; its `manifest` holds the verdict."""
        order = solver_order(solver)
        self.solver = order[0]
        """The solver that is tried first."""
        self._planner = Planner(design, order)
        self._parse, self._memory = ReadingsParser(design), Memory(design)
        plant = self.plant
        self._ends = stacked(plant.moves, "min"), stacked(plant.moves, "max")
        self._limits, self._history = Limits.engineering(plant), History(design)
        self._no_limits = np.tile([[-np.inf], [np.inf]], len(self._limits.low))
        self._situation: Situation | None = None
        self._moves, self._states = _places(plant.moves), _places(plant.states)
        self._signal_limits, self._replay_check = SignalLimits(design), ReplayCheck(design)
        margin = _READ_BACK_TOLERANCE * design.scales(plant.actions)
        self._read_back_range = self._limits.low - margin, self._limits.high + margin
        self._lock = threading.Lock()  # two threads in one Ipopt problem crash the process

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a Controller holds native solver state, so it cannot be pickled or copied. Create "
            "another with Controller.load, and call its take_over method to copy the history."
        )

    @classmethod
    def load(
        cls,
        path: str | PathLike[str],
        solver: str | None = None,
        *,
        plausible_ranges: Mapping[str, Any] | None = None,
        override_verdict: bool = False,
    ) -> Controller:
        """Read a bundle, verify its checksums and replay its test vectors.

        `solver` is "ipopt" or "piqp". The default is Ipopt wherever it is installed.
        `plausible_ranges` has (low, high) for any state, signal or action. `step` rejects a value
        outside that range, which by default follows from the plant file's limits and the log.
        A bundle whose verdict is "do not deploy" raises `InputError`, unless `override_verdict`.
        """
        bundle = read_bundle(path)
        guard = InputGuard(bundle.design, plausible_ranges)
        return cls.from_bundle(bundle, solver, guard, override_verdict=override_verdict)

    @classmethod
    def from_bundle(
        cls,
        bundle: Bundle,
        solver: str | None = None,
        guard: InputGuard | None = None,
        *,
        override_verdict: bool = False,
    ) -> Controller:
        """Check the verdict of `bundle`, create its controller, and replay its test vectors."""
        if not override_verdict:
            check_verdict(bundle.path, bundle.verdict)
        controller = cls(bundle.design, solver, guard)
        controller.bundle = bundle
        controller._replay_test_vectors(bundle)
        return controller

    def step(
        self,
        measurements: Mapping[str, Any],
        time: Time | None = None,
        forecasts: Mapping[str, Any] | None = None,
        *,
        limits: Mapping[str, Any] | None = None,
        deadline: float | None = None,
    ) -> Move:
        """The move for the present `measurements`: every state and signal, by name.

        An action's name among them is its read-back value; without one, the last move is taken
        as applied. `time` is needed only by a plant that uses the clock. A forecast is an array
        whose row k is for k samples from now, or a mapping from times to values.
        `forecasts` may also be a data frame with a column for each signal.

        `limits` holds an operator's (low, high) for any action, for this step's whole plan. They
        only narrow the plant file's; an action outside them ramps back at its rate, and equal
        ends fix it. `deadline` is the seconds that the solvers may take; it is looked at between
        solvers and between Ipopt's iterations.

        A value that is not finite or not plausible, or a `time` before the next sample, gives a
        held move with the status `bad_input`. A wrong name or shape raises `InputError`, and
        leaves the controller as it was. `Move.detail` names any input that was doubtful or not
        used as passed, and any move that the plant's `replay` equations do not carry out.
        """
        until = np.inf if deadline is None else monotonic() + deadline
        readings, narrow = self._parse_inputs(measurements, time, forecasts, limits)
        with self._lock, np.errstate(all="ignore"):
            time_fault = self._guard.check_time(readings.time) if self._guard else ""
            if time_fault and self._situation is not None:
                # No sample has passed, so the estimator and the lags stay as they are.
                move, situation = within(self._memory.move, *self._ends), self._situation
                return self._report(move, None, [time_fault], [], situation)
            situation, warnings = self._signal_limits.enforce_limits(self._memory.observe(readings))
            self._situation = situation
            self._history.add(readings, self._memory.move)
            plan = None if readings.faults else self._planner.plan(situation, narrow, until)
            last, count = within(self._memory.move, *self._ends), len(self._limits.low)
            move = last.copy() if plan is None else within(plan.moves[0], *self._ends)
            move[:count] = (narrow or self._limits).reach(last[:count]).clip(move[:count])
            self._memory.move = move
            warnings += readings.warnings + self._check_read_backs(readings.applied)
            if plan is not None:
                warnings += self._replay_check.check_move(situation, move, plan.states[0])
        late = monotonic() >= until
        return self._report(move, plan, readings.faults, warnings, situation, late)

    def _check_read_backs(self, read_backs: np.ndarray) -> list[str]:
        """Return a warning for each of `read_backs` that is outside its action's limits."""
        low, high = self._read_back_range
        return [
            f"the read-back of {labels(self.plant.actions)[index]}, {read_backs[index]:g}, is "
            f"outside its limits [{self._limits.low[index]:g}, {self._limits.high[index]:g}]"
            for index in ((read_backs < low) | (read_backs > high)).nonzero()[0]
        ]

    def _parse_inputs(
        self,
        measurements: Mapping[str, Any],
        time: Time | None,
        forecasts: Mapping[str, Any] | None,
        limits: Mapping[str, Any] | None,
    ) -> tuple[Readings, Limits | None]:
        """Return the checked arguments of `step`. The limits are None unless they are usable."""
        readings = self._parse(measurements, time, forecasts)
        if self._guard:
            readings = self._guard.check_forecasts(self._guard.check_values(readings))
        if not limits:
            return readings, None
        low, high = parse_bounds("limits", limits, self.plant.actions, self._no_limits)
        if self._guard and (faults := self._guard.check_limits(low, high)):
            return replace(readings, faults=readings.faults + faults), None
        return readings, self._limits.narrowed(low, high)

    def reset(self) -> None:
        """Forget the history and the warm start."""
        with self._lock:
            self._memory.reset()
            self._planner.reset()
            self._history.clear()
            self._situation = None
            if self._guard:
                self._guard.rate_limiter.reset()

    def take_over(self, other: Controller) -> None:
        """Learn what `other` has seen, so as to carry on from it without a bump.

        Its recent steps are run through this controller's own estimator and forecasts. A second
        call takes only the steps that `other` has made since the first.
        """
        require_same_variables(self.plant, other.plant, "Start afresh with it instead.")
        with other._lock:
            steps, move = other._history.unseen_by(self._history), other._memory.move
        if labels(self.plant.auxiliary) == labels(other.plant.auxiliary):
            shared = len(move)
        else:
            shared = len(self._limits.low)
        with self._lock, np.errstate(all="ignore"):
            if steps.from_start:
                self._memory.reset()
            for readings, applied in steps.entries:
                self._memory.move = np.r_[applied[:shared], self._memory.move[shared:]]
                self._situation = self._memory.observe(readings)
                self._history.add(readings, self._memory.move)
                if self._guard:
                    self._guard.check_time(readings.time)
            self._memory.move = np.r_[move[:shared], self._memory.move[shared:]]

    def _report(
        self,
        move: np.ndarray,
        plan: Plan | None,
        faults: list[str],
        warnings: list[str],
        situation: Situation,
        late: bool = False,
    ) -> Move:
        actions: dict[str, float | np.ndarray] = {
            name: move[self._moves[name]].copy() if action.size else float(move[self._moves[name]])
            for name, action in self.plant.actions.items()
        }
        if plan is None:
            status, cause = Status.FAILED, "no solver gave a verified plan"
            if faults:
                status, cause = Status.BAD_INPUT, "; ".join(faults)
            elif late:
                status, cause = Status.LATE, "no solver finished in time"
            detail = "; ".join([cause, "the last move is held", *([] if faults else warnings)])
            return Move(actions, status, None, detail, (), {}, self.design, situation)
        planned = {
            name: values[:, columns]
            for values, places in ((plan.moves, self._moves), (plan.states, self._states))
            for name, columns in places.items()
        }
        status = Status.RELAXED if plan.violations else Status.OPTIMAL
        detail = "; ".join([*map(str, plan.violations), *warnings])
        return Move(
            actions, status, plan.solver, detail, plan.violations, planned, self.design, situation
        )

    def _replay_test_vectors(self, bundle: Bundle) -> None:
        vectors, scale = bundle.manifest.test_vectors, self.design.scales(self.plant.actions)
        try:
            situations = from_named(self.design, vectors.inputs)
            expected = np.reshape(vectors.actions, (len(situations), len(scale)))
        except KeyError, ValueError, TypeError:
            raise InputError(
                f"{bundle.path / MANIFEST}: its test vectors are damaged. {REMEDY}"
            ) from None
        for row, actions in enumerate(expected):
            plan = self._planner.plan(situations[row : row + 1])
            miss = (
                np.inf
                if plan is None
                else np.max(np.abs(plan.moves[0, : len(scale)] - actions) / scale)
            )
            if miss > _TEST_VECTOR_TOLERANCE:
                raise InputError(
                    f"{bundle.path / MANIFEST}: test vector {row} is missed by {miss:.2g} of an "
                    f"action's range, so this is not the controller that was trained. {REMEDY}"
                )
        self.reset()


def _places(variables: Mapping[str, Variable]) -> dict[str, slice | int]:
    """Each one's columns; or its one column, if it is a plain number."""
    return {n: at if variables[n].size else at.start for n, at in spans(variables).items()}
