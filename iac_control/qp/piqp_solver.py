"""One kept PIQP solver for a parametric QP: solutions, and their derivatives."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import numpy as np
import piqp
from scipy import sparse

from iac_control.qp.barrier import on_barrier
from iac_control.qp.fill import suits_stages
from iac_control.qp.matrices import Answers, Matrices, Solution
from iac_control.qp.presolve import Presolve, Reduced

EXACT = 1e-11
_REACHABLE_GAP, _WIDEST_GAP = 1e-9, 1e-7
# Bold steps go nearer to the limits and are not refined. Both kinds stop at the same tolerance.
_BOLD = {"tau": 0.9999, "iterative_refinement_max_iter": 0, "max_iter": 30}
_SPARSE = {"kkt_solver": piqp.KKTSolver.sparse_ldlt}
_STAGES = {"kkt_solver": piqp.KKTSolver.sparse_multistage}
_CAREFUL = _SPARSE | {"tau": 0.99, "iterative_refinement_max_iter": 10, "max_iter": 100}
_SIDES = ("bu", "u", "bl", "l")  # upper, then lower ends: of the variables, then of the rows
_ANSWERS = ("x", "y", *(f"z_{side}" for side in _SIDES))
_ITERATE = (*_ANSWERS, *(f"s_{side}" for side in _SIDES))
_READ_ANSWERS = attrgetter(*_ANSWERS)
_ADJOINTS = attrgetter("c", "b", "x_u", "h_u", "x_l", "h_l")


@dataclass(frozen=True)
class Batch(Answers):
    """Zeros where `solved` is false."""

    reduced: Reduced
    iterates: np.ndarray
    """For each sample, PIQP's last iterate and its two regularisers."""


class Piqp:
    def __init__(
        self, qp: Matrices, tolerance: float = EXACT, *, derivatives: bool = False
    ) -> None:
        self._qp = qp
        self._solver = piqp.SparseSolver()
        self.settings = self._solver.settings
        self.settings.eps_abs = self.settings.eps_rel = max(tolerance, 1e-10)
        self.settings.eps_duality_gap_abs = tolerance
        self.settings.eps_duality_gap_rel = tolerance / 10
        self.settings.preconditioner_iter = 3  # the QP comes scaled, and new entries repeat this
        self.settings.enable_derivatives = derivatives
        self._steps: dict[str, Any] = {}
        self.set_bounds(qp.lower, qp.upper)
        hessian, *rows = (matrix.at(np.zeros(qp.width)) for matrix in self._matrices.values())
        staged = suits_stages(hessian, sparse.vstack(rows, format="csc"))
        self._bold = _BOLD | (_STAGES if staged else _SPARSE)

    def set_bounds(self, lower: np.ndarray, upper: np.ndarray) -> None:
        self._presolve = small = Presolve(replace(self._qp, lower=lower, upper=upper))
        self._matrices = {"P": small.hessian, "A": small.equalities, "G": small.rows}
        sides = [small.size, small.lines - small.size] * 2
        self._starts = np.cumsum([0, small.size, small.equalities.height, *sides, *sides]).tolist()
        self._answers = self._starts[len(_ANSWERS)]
        self.reset()

    def reset(self) -> None:
        """Set up afresh. Each update rounds PIQP's scaled data, so without this the last digits
        of a solution would depend on what was solved before."""
        self._loaded: bytes | None = None

    def stop_at(self, instant: float) -> None:
        """PIQP cannot be stopped. It has only its limit on iterations."""

    def solve(self, data: np.ndarray, start: Solution | None = None) -> Solution:
        """Solve for one finite row of data. PIQP has no use for a start."""
        data, small = data[None], self._presolve
        reduced = small.reduce(data)
        status = self._run(data, reduced, 0)
        if status == piqp.PIQP_MAX_ITER_REACHED:  # where limits leave no interior, the gap stalls
            status = self._again(eps_duality_gap_abs=_REACHABLE_GAP)
        result = self._solver.result
        answers = np.concatenate(_READ_ANSWERS(result))
        # A rule that must be broken makes the objective so large that its share is too wide a gap.
        rough = status == piqp.PIQP_SOLVED and result.info.duality_gap > _WIDEST_GAP
        if rough and self._again(eps_duality_gap_abs=_WIDEST_GAP, eps_duality_gap_rel=0) == status:
            answers = np.concatenate(_READ_ANSWERS(self._solver.result))
        x, y = small.restore(data, reduced, answers[None])
        return Solution(x[0], y[0], status == piqp.PIQP_SOLVED)

    def _again(self, **settings: float) -> piqp.Status:
        usual = {name: getattr(self.settings, name) for name in settings}
        self._set(settings)
        status = self._solver.solve()
        self._set(usual)
        return status

    def solve_batch(self, data: np.ndarray, *, keep: bool = False) -> Batch:
        """Solve for each row of data. With `keep`, the batch can be differentiated later."""
        self.reset()
        solved = np.isfinite(data).all(axis=1)
        data = np.where(solved[:, None], data, 0.0)
        reduced, fields = self._presolve.reduce(data), _ITERATE if keep else _ANSWERS
        iterates, read = np.zeros((len(data), self._starts[len(fields)] + 2)), attrgetter(*fields)
        result, info = self._solver.result, self._solver.result.info
        for i in np.flatnonzero(solved).tolist():
            if self._run(data, reduced, i) == piqp.PIQP_SOLVED or _stalled_at_optimum(info):
                np.concatenate([*read(result), (info.rho, info.delta)], out=iterates[i])
            else:
                solved[i] = False
        x, y = self._presolve.restore(data, reduced, iterates)
        x[~solved], y[~solved] = 0.0, 0.0
        return Batch(x, y, solved, reduced, iterates)

    def differentiate(
        self, data: np.ndarray, batch: Batch, by_x: np.ndarray, smoothing: float = 0.0
    ) -> np.ndarray:
        """From a gradient in the solutions to one in the data; zero for unsolved samples.

        It is taken as if limits were barriers of the weight `smoothing`.
        """
        small, solver, found = self._presolve, self._solver, batch.solved.copy()
        slopes, adjoints = small.slopes(by_x), np.zeros((len(data), self._answers))
        self.reset()
        self._use(_CAREFUL)
        for i, kept in self._restored(batch, smoothing):
            if data[i, self._qp.matrix_part].tobytes() != self._loaded:  # no vector matters here
                self._load(data, batch.reduced, i)
            if solver.vjp(grad_x=slopes[i], solve_result=kept) == piqp.PIQP_SOLVED:
                np.concatenate(_ADJOINTS(solver.vjp_result), out=adjoints[i])
            else:
                found[i] = False
        adjoints[:, small.size : self._answers - small.lines] *= -1  # as multipliers
        by_linear, by_rhs = small.restore(data, batch.reduced, adjoints, adjoint_of=by_x)
        by_linear[~found], by_rhs[~found] = 0.0, 0.0
        return self._qp.pull_back(batch.x, batch.multipliers, by_linear, -by_rhs)

    def _run(self, data: np.ndarray, reduced: Reduced, i: int) -> piqp.Status:
        for steps in (self._bold, _CAREFUL):
            self._use(steps)
            self._load(data, reduced, i)
            if (status := self._solver.solve()) == piqp.PIQP_SOLVED:
                break
        return status

    def _use(self, steps: dict[str, Any]) -> None:
        if steps is not self._steps:
            if steps["kkt_solver"] != self.settings.kkt_solver:
                self.reset()
            self._set(steps)
            self._steps = steps

    def _set(self, settings: dict[str, Any]) -> None:
        for name, value in settings.items():
            setattr(self.settings, name, value)

    def _load(self, data: np.ndarray, reduced: Reduced, i: int) -> None:
        size, upper, lower = self._presolve.size, reduced.upper[i], reduced.lower[i]
        given = {
            "c": reduced.linear[i],
            "b": reduced.equal[i],
            "x_u": upper[:size],
            "h_u": upper[size:],
            "x_l": lower[:size],
            "h_l": lower[size:],
        }
        row, first = data[i], self._loaded is None
        if (entries := row[self._qp.matrix_part].tobytes()) != self._loaded:
            given |= {name: m.at(row) for name, m in self._matrices.items() if first or m.varies}
        (self._solver.setup if first else self._solver.update)(**given)
        self._loaded = entries

    def _restored(self, batch: Batch, smoothing: float) -> Iterator[tuple[int, piqp.Result]]:
        """Each kept solve as PIQP takes it back. One object is filled again and again."""
        iterates = batch.iterates.copy()
        if smoothing:
            # PIQP's own smoothing iterates to such a point, and fails where there is no interior.
            prices, slacks = np.split(iterates[:, self._starts[2] : -2], 2, axis=1)
            slacks[:], prices[:] = on_barrier(slacks - prices, smoothing)
        fields = list(zip(_ITERATE, np.split(iterates, self._starts[1:], axis=1), strict=False))
        result = piqp.Result()
        result.info.status = piqp.PIQP_SOLVED
        for i in np.flatnonzero(batch.solved).tolist():
            for name, rows in fields:
                setattr(result, name, rows[i])
            result.info.rho, result.info.delta = iterates[i, -2:]
            yield i, result


def _stalled_at_optimum(info: piqp.Info) -> bool:
    """Where the limits leave no interior, as with an empty store, the gap never quite closes."""
    return bool(max(info.primal_res, info.dual_res) < 1e-9 and info.duality_gap < 1e-6)
