"""From a situation to a verified plan: the Pyomo model's matrices, and the solvers in turn."""

import logging
from dataclasses import dataclass
from importlib.util import find_spec
from time import monotonic

import numpy as np

from iac_control.errors import InputError, suggest
from iac_control.plant.design import Design
from iac_control.plant.layout import Situation
from iac_control.plant.lowering import lower
from iac_control.plant.problem import Problem
from iac_control.plant.spec import width
from iac_control.qp.matrices import QP
from iac_control.qp.optimality import TOLERANCE, Verifier
from iac_control.runtime.limits import Limits
from iac_control.runtime.move import Solver, Violation
from iac_control.runtime.solvers import make_solver

_UNCONVERGED_TOLERANCE = 1e-9  # a solver can stall at the optimum, where limits leave no interior
_LARGEST_DATUM = 1e15  # in working ranges; the solvers take more than this for infinity
_FIRST_SHARE = 0.5  # of the time left, for a solver that has another behind it


@dataclass(frozen=True)
class Plan:
    moves: np.ndarray
    """(horizon, moves), in plant units."""
    states: np.ndarray
    solver: Solver
    violations: tuple[Violation, ...]


@dataclass(frozen=True)
class Attempt:
    """What one solver made of one form of the problem."""

    solver: Solver
    elastic: bool
    converged: bool
    residual: float
    """The worst relative miss of the optimality conditions."""

    @property
    def verified(self) -> bool:
        return self.residual <= (TOLERANCE if self.converged else _UNCONVERGED_TOLERANCE)


def solver_order(wanted: str | None) -> list[Solver]:
    """The solver to use, then the one to try if it fails."""
    if wanted is not None and wanted not in list(Solver):
        raise InputError(f"solver: there is no {wanted!r}. {suggest(str(wanted), list(Solver))}")
    if find_spec("cyipopt") is not None:
        return [Solver.PIQP] if wanted == Solver.PIQP else [Solver.IPOPT, Solver.PIQP]
    if wanted == Solver.IPOPT:
        raise InputError("solver: Ipopt is not installed. Install Ipopt and cyipopt, or use PIQP.")
    return [Solver.PIQP]


class Planner:
    def __init__(self, design: Design, solvers: list[Solver]) -> None:
        self._parameters = design.vector[None]
        self.attempts: list[Attempt] = []
        """Those of the last plan."""
        self._forms = [_Form(design, solvers, elastic=False)]
        if any(rule.penalty is None for rule in design.plant.constraints.values()):
            self._forms.append(_Form(design, solvers, elastic=True))

    def plan(
        self, situation: Situation, limits: Limits | None = None, until: float = np.inf
    ) -> Plan | None:
        """The optimum, with elastic rules if the hard ones cannot be kept; None on failure.

        `limits` are narrower than the plant file's. No solver starts after `until`, a time on
        the monotonic clock.
        """
        self.attempts = []
        for form in self._forms:
            form.bound(limits, situation)
            if plan := form.plan(situation, self._parameters, until, self.attempts):
                return plan
        return None

    def reset(self) -> None:
        for form in self._forms:
            for solver in form.solvers.values():
                solver.reset()


class _Form:
    def __init__(self, design: Design, solvers: list[Solver], *, elastic: bool) -> None:
        problem = lower(design, elastic=elastic)
        self.qp = qp = _through_pyomo(design, problem)
        self.solvers = {name: make_solver(name, qp) for name in solvers}
        self._verifier, self._elastic = Verifier(qp), elastic
        self._bounds, self._engineering = (qp.lower, qp.upper), Limits.engineering(design.plant)
        plant, horizon = design.plant, design.plant.mpc.horizon
        self._moves = qp.locate({n: v.width for n, v in plant.moves.items()}, range(horizon))
        self._actions = self._moves[:, : width(plant.actions)]
        self._states = qp.locate(
            {n: v.width for n, v in plant.states.items()}, range(1, horizon + 1)
        )
        self._excesses = [
            (family, qp.locate({family.name: len(family.entries)}, family.steps))
            for family in problem.variables
            if family.excess_of
        ]

    def bound(self, limits: Limits | None, situation: Situation) -> None:
        """Hold the actions within `limits` from the first step at which their rates allow it."""
        qp, columns = self.qp, self._actions
        lower, upper = qp.lower, qp.upper
        if limits is not None:
            last = self._engineering.clip(situation.moves[0, -1, : columns.shape[1]])
            reach = limits.reach(last, np.arange(1, len(columns) + 1)[:, None])
            lower, upper = lower.copy(), upper.copy()
            offset, scale = qp.offset[columns], qp.scale[columns]
            # On a ramp only one move is left. Saying so spares a solver the search for it.
            ramps = (reach.low < limits.low) | (reach.high > limits.high)
            lower[columns] = (np.where(ramps, reach.low, limits.low) - offset) / scale
            upper[columns] = (np.where(ramps, reach.high, limits.high) - offset) / scale
        if lower is self._bounds[0]:
            return
        if not all(map(np.array_equal, (lower, upper), self._bounds, strict=True)):
            self._bounds = lower, upper
            for solver in self.solvers.values():
                solver.set_bounds(lower, upper)

    def plan(
        self, situation: Situation, parameters: np.ndarray, until: float, attempts: list[Attempt]
    ) -> Plan | None:
        qp = self.qp
        data = qp.data(situation, parameters)[0]
        if not np.abs(data).max() < _LARGEST_DATUM or data[qp.settled].max(initial=0) > TOLERANCE:
            return None
        for name, solver in self.solvers.items():
            if (now := monotonic()) >= until:
                break
            solver.stop_at(now + (until - now) * _FIRST_SHARE)
            try:
                solution = solver.solve(data)
            except Exception:
                logging.getLogger(__name__).exception("%s raised an error", name)
                attempts.append(Attempt(name, self._elastic, False, np.inf))
                continue
            residual = self._verifier.residual(data, solution, *self._bounds)
            attempts.append(Attempt(name, self._elastic, solution.converged, residual))
            if attempts[-1].verified:
                x = qp.convert_to_plant_units(solution.x)
                return Plan(x[self._moves], x[self._states], name, self._violations(solution.x))
            solver.reset()
        return None

    def _violations(self, x: np.ndarray) -> tuple[Violation, ...]:
        found = []
        for family, columns in self._excesses:
            amounts = x[columns].ravel()
            as_bad = amounts >= amounts.max() * (1 - TOLERANCE)  # so that rounding picks no step
            worst = int(as_bad.argmax())
            if x[column := columns.flat[worst]] > TOLERANCE:
                step = family.steps[worst // columns.shape[1]]
                found.append(
                    Violation(family.excess_of, step, float(x[column] * self.qp.scale[column]))
                )
        return tuple(found)


def _through_pyomo(design: Design, problem: Problem) -> QP:
    """Pyomo takes longer to import than all the rest, so it waits until a controller is made."""
    from iac_control.runtime.pyomo_model import build_model
    from iac_control.runtime.pyomo_parts import Parts
    from iac_control.runtime.pyomo_reader import read_model

    parts = Parts(design, problem)
    return read_model(build_model(parts), parts)
