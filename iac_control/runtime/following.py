"""Using the last plan to solve for the next: as a start, and to tell which limits may bind."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import Protocol

import numpy as np

from iac_control.plant.algebra import Symbol
from iac_control.qp.matrices import Matrices, Solution
from iac_control.qp.screening import FEWEST_LEFT_OUT, Part, Screen

_CALM = 0.02  # working ranges: the least by which a plan is expected to move
_LEAST_CAUTION, _MOST_CAUTION, _CAUTION_FADES = 1.5, 100.0, 0.95
_BROKEN = 1e-10


class QpSolver(Protocol):
    def solve(self, data: np.ndarray, start: Solution | None = None) -> Solution: ...
    def set_bounds(self, lower: np.ndarray, upper: np.ndarray) -> None: ...
    def stop_at(self, instant: float) -> None: ...
    def reset(self) -> None: ...


class Follower:
    """Solves without the soft limits that are far off, and again with any that it then breaks.

    A solver that is slow to set up is not `piecemeal`: it gets all of those limits, or none.
    """

    def __init__(
        self,
        qp: Matrices,
        columns: dict[Symbol, int],
        make: Callable[[Matrices], QpSolver],
        *,
        piecemeal: bool,
    ) -> None:
        self._qp, self._make, self._piecemeal, self._until = qp, make, piecemeal, np.inf
        self._whole, self._screen, self._later = make(qp), Screen(qp), _one_step_later(qp, columns)
        self._part: tuple[Part, QpSolver] | None = None
        self.reset()

    def set_bounds(self, lower: np.ndarray, upper: np.ndarray) -> None:
        self._qp = replace(self._qp, lower=lower, upper=upper)
        self._whole.set_bounds(lower, upper)
        self._part = None

    def stop_at(self, instant: float) -> None:
        self._until = instant
        self._whole.stop_at(instant)

    def reset(self) -> None:
        self._whole.reset()
        self._last: Solution | None = None
        self._part = None
        self._caution = _LEAST_CAUTION

    def solve(self, data: np.ndarray, start: Solution | None = None) -> Solution:
        start, self._last = start or self._last, None
        solution = self._whole.solve(data) if start is None else self._follow(data, start)
        self._last = solution if solution.converged else None
        return solution

    def _follow(self, data: np.ndarray, last: Solution) -> Solution:
        qp, soft = self._qp, self._screen.soft
        matrix, rhs = qp.rows.at(data), data[qp.rhs]
        # A plan for a changing plant moves on by a step. One for a calm plant stays as it is.
        columns, rows = self._later
        guesses = [last, Solution(last.x[columns], last.multipliers[rows], True)]
        excesses = [matrix @ guess.x - rhs for guess in guesses]
        misses = [np.abs(excess[: qp.equalities]) for excess in excesses]
        best = int(misses[1].sum() < misses[0].sum())
        guess, excess = guesses[best], excesses[best]

        self._caution = max(self._caution * _CAUTION_FADES, _LEAST_CAUTION)
        margin, kept = self._caution * (misses[best].max() + _CALM), ~soft
        for _ in range(2):
            kept = kept | (excess > -margin)
            if (~kept).sum() < FEWEST_LEFT_OUT or (not self._piecemeal and kept[soft].any()):
                break
            if not (solution := self._solve_part(kept, data, guess)).converged:
                break
            guess, excess = solution, matrix @ solution.x - rhs
            if excess[~kept].max() <= _BROKEN:
                return solution
            self._caution = min(self._caution * 2, _MOST_CAUTION)
        return self._whole.solve(data, guess)

    def _solve_part(self, rows: np.ndarray, data: np.ndarray, guess: Solution) -> Solution:
        if self._part is None or not np.array_equal(rows, self._part[0].rows):
            part = Part(self._qp, rows, self._screen.variables(rows))
            self._part = part, self._make(part.qp)
        part, solver = self._part
        solver.stop_at(self._until)
        found = solver.solve(part.data(data), part.narrowed(guess))
        return Solution(*part.widened(found.x, found.multipliers), found.converged)


def _one_step_later(qp: Matrices, named: dict[Symbol, int]) -> tuple[np.ndarray, np.ndarray]:
    """For each variable and each row, the same one a step later; or itself, if there is none."""
    columns, matrix = np.arange(qp.size), qp.rows.fixed
    for symbol, column in named.items():
        columns[column] = named.get(symbol.shifted(1), column)

    def rows(indices: np.ndarray) -> list[bytes]:
        entries = np.c_[indices, matrix.data]
        return [entries[start:stop].tobytes() for start, stop in pairwise(matrix.indptr.tolist())]

    places = {row: place for place, row in enumerate(rows(matrix.indices))}
    later = [places.get(row, place) for place, row in enumerate(rows(columns[matrix.indices]))]
    return columns, np.array(later)
