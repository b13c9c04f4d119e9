"""Leaving out soft limits that are far from binding. Where none is broken, the optimum stays."""

from itertools import accumulate, pairwise

import numpy as np
from scipy import sparse

from iac_control.qp.matrices import Matrices, Matrix, Solution

FEWEST_LEFT_OUT = 100  # rows: fewer save less time than the choosing takes


class Screen:
    """An excess variable has a floor, costs linearly, and only ever eases the rows it is in."""

    def __init__(self, qp: Matrices) -> None:
        entries = qp.rows.fixed.tocoo()
        self.excesses = np.isfinite(qp.lower) & np.isinf(qp.upper)
        self.excesses[qp.hessian.fixed.indices] = False
        self.excesses[qp.rows.columns] = False
        self.excesses[entries.col[(entries.row < qp.equalities) | (entries.data > 0)]] = False
        easing = self.excesses[entries.col]
        self._rows, self._columns = entries.row[easing], entries.col[easing]
        bounded = (np.isfinite(qp.lower) | np.isfinite(qp.upper)) & ~self.excesses
        on_moves = entries.row[bounded[entries.col]]
        self.soft = np.isin(np.arange(qp.height), np.setdiff1d(self._rows, on_moves))
        """The rows that may be left out. Those on moves stay, for a move can jump to a limit."""

    def variables(self, rows: np.ndarray) -> np.ndarray:
        """Which variables are needed with these rows. The others rest on their floors."""
        needed = ~self.excesses
        needed[self._columns[rows[self._rows]]] = True
        return needed


class Part:
    """The QP of some rows and variables, given as masks."""

    def __init__(self, qp: Matrices, rows: np.ndarray, variables: np.ndarray) -> None:
        self._whole, self.rows, self.variables = qp, rows, variables
        hessian, diagonal, weights = _cut(qp.hessian, variables, variables)
        matrix, places, entries = _cut(qp.rows, rows, variables)
        sources = [np.r_[qp.linear][variables], np.r_[qp.rhs][rows], weights, entries]
        self.sources = np.concatenate(sources)
        parts = [slice(*ends) for ends in pairwise(accumulate(map(len, sources), initial=0))]
        self.qp = Matrices(
            hessian=Matrix(hessian, diagonal, parts[2]),
            rows=Matrix(matrix, places, parts[3]),
            equalities=qp.equalities,
            lower=qp.lower[variables],
            upper=qp.upper[variables],
            linear=parts[0],
            rhs=parts[1],
            width=len(self.sources),
        )

    def data(self, whole: np.ndarray) -> np.ndarray:
        return whole.take(self.sources, axis=-1)

    def narrowed(self, whole: Solution) -> Solution:
        return Solution(whole.x[self.variables], whole.multipliers[self.rows], whole.converged)

    def widened(self, x: np.ndarray, multipliers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The whole QP's variables and multipliers, for one sample or for a batch."""
        every_x = np.tile(self._whole.lower, (*x.shape[:-1], 1))
        every_y = np.zeros((*x.shape[:-1], self._whole.height))
        every_x[..., self.variables], every_y[..., self.rows] = x, multipliers
        return every_x, every_y


def _cut(
    matrix: Matrix, rows: np.ndarray, columns: np.ndarray
) -> tuple[sparse.csr_array, np.ndarray, np.ndarray]:
    """The constant entries, the places of those that vary, and their places in the data."""
    kept = rows[matrix.rows] & columns[matrix.columns]
    places = np.c_[rows.cumsum()[matrix.rows[kept]], columns.cumsum()[matrix.columns[kept]]] - 1
    return matrix.fixed[rows][:, columns], places, matrix.sources[kept]
