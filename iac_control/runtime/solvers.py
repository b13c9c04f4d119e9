"""Ipopt and PIQP, each with the aids that pay on a given QP. None of them changes the optimum."""

import numpy as np
from threadpoolctl import ThreadpoolController

from iac_control.qp.daqp_solver import Daqp
from iac_control.qp.kinks import Split, find_kinks
from iac_control.qp.matrices import QP, Solution
from iac_control.qp.piqp_solver import Piqp
from iac_control.qp.screening import FEWEST_LEFT_OUT, Screen
from iac_control.runtime.following import Follower, QpSolver
from iac_control.runtime.move import Solver

_IPOPT_PACE = 100_000  # its time for each variable and row, in DAQP's operations


def make_solver(name: Solver, qp: QP) -> QpSolver:
    if name == Solver.PIQP:
        screens = Screen(qp).soft.sum() >= FEWEST_LEFT_OUT
        return Follower(qp, qp.columns, Piqp, piecemeal=False) if screens else Piqp(qp)
    from iac_control.runtime.ipopt import Ipopt

    kinks = find_kinks(qp)
    split = Split(qp, kinks) if len(kinks.rows) >= FEWEST_LEFT_OUT else None
    follower = Follower(split.qp if split else qp, qp.columns, Ipopt, piecemeal=True)
    unaided: QpSolver = _OnSplit(split, follower) if split else follower
    guide = Daqp.if_small(qp, _IPOPT_PACE)
    return unaided if guide is None else _Primed(guide, Ipopt(qp), unaided)


class _Primed:
    """Starts `solver` where DAQP, going on from the limits that bound the last plan, expects the
    optimum. If DAQP finds none, `unaided` does the work."""

    def __init__(self, guide: Daqp, solver: QpSolver, unaided: QpSolver) -> None:
        self._guide, self._solver, self._unaided = guide, solver, unaided
        self._blas = ThreadpoolController().select(user_api="blas")

    def set_bounds(self, lower: np.ndarray, upper: np.ndarray) -> None:
        for part in (self._guide, self._solver, self._unaided):
            part.set_bounds(lower, upper)

    def stop_at(self, instant: float) -> None:
        for part in (self._guide, self._solver, self._unaided):
            part.stop_at(instant)

    def reset(self) -> None:
        for part in (self._guide, self._solver, self._unaided):
            part.reset()

    def solve(self, data: np.ndarray, start: Solution | None = None) -> Solution:
        with self._blas.limit(limits=1):  # on a busy machine, waiting for threads takes far longer
            guess = self._guide.solve(data[None])
        if guess is None or not guess.solved[0]:
            return self._unaided.solve(data, start)
        return self._solver.solve(data, Solution(guess.x[0], guess.multipliers[0], False))


class _OnSplit:
    """A solver of the QP whose kinked moves are split. It keeps its own start."""

    def __init__(self, split: Split, solver: QpSolver) -> None:
        self._split, self._solver = split, solver

    def set_bounds(self, lower: np.ndarray, upper: np.ndarray) -> None:
        self._solver.set_bounds(*self._split.set_bounds(lower, upper))

    def stop_at(self, instant: float) -> None:
        self._solver.stop_at(instant)

    def reset(self) -> None:
        self._solver.reset()

    def solve(self, data: np.ndarray, start: Solution | None = None) -> Solution:
        return self._split.joined(data, self._solver.solve(self._split.data(data)))
