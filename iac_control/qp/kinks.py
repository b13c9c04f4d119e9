"""A move whose cost has a kink at zero, as with `abs(u)`, split into a part on either side.

The kink is a row `slope * move - ease * excess <= 0`. Its slack takes the move's place among the
variables, and the move's bounds pass to the two parts. That leaves bounds, and no row.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from iac_control.qp.matrices import QP, Matrix, Solution
from iac_control.qp.screening import Part, Screen


class Kinks(NamedTuple):
    rows: np.ndarray
    moves: np.ndarray
    excesses: np.ndarray
    slopes: np.ndarray
    ease: np.ndarray


class Split:
    def __init__(self, qp: QP, kinks: Kinks) -> None:
        self._whole = qp
        self._rows, self._moves, self._excesses, self._slopes, self._ease = kinks
        others = ~np.isin(np.arange(qp.height), self._rows)
        self._part = part = Part(qp, others, np.ones(qp.size, dtype=bool))
        change = sparse.eye_array(qp.size, format="lil")
        change[self._moves, self._moves] = -1.0
        change[self._moves, self._excesses] = self._ease / self._slopes
        self._change, self._transposed = change.tocsr(), change.T.tocsr()
        hessian, rows = part.qp.hessian, part.qp.rows
        lower, upper = self.set_bounds(qp.lower, qp.upper)
        self.qp = replace(
            part.qp,
            hessian=_refilled(hessian, self._transposed @ hessian.fixed @ self._change),
            rows=_refilled(rows, rows.fixed @ self._change),
            lower=lower,
            upper=upper,
        )

    def set_bounds(self, lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Keep the whole QP's bounds for `joined`, and return the split one's."""
        ends, moves, excesses = np.array([lower, upper]), self._moves, self._excesses
        self._reach = np.sort(ends[:, moves] * self._slopes, axis=0)
        ends[:, excesses] = self._reach.clip(0) / self._ease
        ends[:, moves] = np.sort((-self._reach).clip(0) / self._slopes, axis=0)
        return ends[0], ends[1]

    def data(self, whole: np.ndarray) -> np.ndarray:
        data = self._part.data(whole)
        data[self.qp.linear] = self._transposed @ data[self.qp.linear]
        return data

    def joined(self, data: np.ndarray, split: Solution) -> Solution:
        """The whole QP's solution. A kink's multiplier balances what slope its move has left."""
        qp, (x, y) = self._whole, self._part.widened(self._change @ split.x, split.multipliers)
        x[self._excesses] = np.maximum(self._slopes * x[self._moves], 0) / self._ease
        linear, batch = data[qp.linear], data[None]
        pulls = qp.hessian.times(batch, x[None]) + qp.rows.transposed_times(batch, y[None])
        force = -(linear + pulls[0])[self._moves] / self._slopes
        price, (low, high) = linear[self._excesses] / self._ease, self._reach
        y[self._rows] = force.clip(price * (low > 0), price * (high >= 0))
        return Solution(x, y, split.converged)


def find_kinks(qp: QP) -> Kinks:
    matrix, excess = qp.rows.fixed, Screen(qp).excesses & (qp.lower == 0)
    lone = excess & (np.bincount(matrix.indices, minlength=qp.size) == 1)
    movable = (-np.inf < qp.lower) & (qp.lower < 0) & (qp.upper > 0) & (qp.upper < np.inf)
    movable[qp.rows.columns] = movable[qp.hessian.rows] = False
    rows = np.flatnonzero((np.diff(matrix.indptr) == 2) & qp.data.vanishes[qp.rhs])
    firsts = matrix.indptr[rows]
    moves = firsts + lone[matrix.indices[firsts]]
    excesses = 2 * firsts + 1 - moves
    fit = np.flatnonzero(movable[matrix.indices[moves]] & lone[matrix.indices[excesses]])
    fit = fit[np.unique(matrix.indices[moves[fit]], return_index=True)[1]]  # one for each move
    moves, excesses = moves[fit], excesses[fit]
    columns, values = matrix.indices, matrix.data
    return Kinks(rows[fit], columns[moves], columns[excesses], values[moves], -values[excesses])


def _refilled(matrix: Matrix, fixed: sparse.csr_array) -> Matrix:
    varying = list(zip(matrix.rows.tolist(), matrix.columns.tolist(), strict=True))
    return Matrix.of(fixed.shape, dict(fixed.todok().items()), varying, matrix.part)
