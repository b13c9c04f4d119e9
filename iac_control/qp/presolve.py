"""A smaller QP with the same optimum, and the way back from its solutions.

A bounded variable that one short equality gives, as a store's gives its flow, is substituted.
Limits that then lie along one line become one pair of ends: bounds, or a two-sided row.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse

from iac_control.qp.matrices import Matrices

_LONGEST_PIVOT_ROW, _MOST_USES = 4, 2  # more fills the matrices by more than it saves
_LEAST_SHARE = 0.05  # of the variables: substituting fewer costs more than it saves
_SMALLEST_PIVOT = 0.1  # of its row's largest entry: substitution magnifies errors by the inverse


@dataclass(frozen=True)
class Reduced:
    """The vectors of the smaller QP, for a batch."""

    linear: np.ndarray
    equal: np.ndarray
    upper: np.ndarray
    """An end for each line: the variables, then the rows."""
    lower: np.ndarray
    origin: np.ndarray
    """The whole QP's variables, where the smaller one's are zero."""
    shares: np.ndarray
    """How much of its end's multiplier each limit takes: none, unless it is the tightest."""


class Filled:
    """A matrix of the smaller QP. Its entries are linear in the data."""

    def __init__(self, fixed: sparse.csr_array, places: np.ndarray, factors: np.ndarray) -> None:
        """For each varying term, `places` holds a row, a column and a place in the data."""
        constant, (rows, columns, self._sources) = fixed.tocoo(), places
        self.height, self._factors = fixed.shape[0], factors
        height = max(self.height, 1)
        keys = np.r_[constant.col, columns].astype(np.int64) * height + np.r_[constant.row, rows]
        keys, entries = np.unique(keys, return_inverse=True)
        self._fixed = np.bincount(entries[: constant.nnz], constant.data, len(keys)).astype(float)
        self._entries, self.varies = entries[constant.nnz :], len(rows) > 0
        starts = np.searchsorted(keys, np.arange(fixed.shape[1] + 1) * height)
        self._matrix = sparse.csc_matrix((self._fixed, keys % height, starts), fixed.shape)

    def at(self, data: np.ndarray) -> sparse.csc_matrix:
        """One object, filled again and again."""
        terms = data[self._sources] * self._factors
        self._matrix.data = self._fixed + np.bincount(self._entries, terms, len(self._fixed))
        return self._matrix


class Presolve:
    """The whole QP's variables are `origin + basis @ smaller`."""

    def __init__(self, qp: Matrices) -> None:
        self._qp = qp
        self._pivot_rows, self._given, self._pivots = _pivots(qp)
        kept = np.setdiff1d(np.arange(qp.size), self._given)
        self.size, identity = len(kept), sparse.eye_array(qp.size, format="csr")
        solved = sparse.diags_array(1 / self._pivots) @ qp.rows.fixed[self._pivot_rows]
        self._basis = (identity - identity[self._given].T @ solved).tocsr()[:, kept]
        self._transposed = self._basis.T.tocsr()
        self._equalities = np.setdiff1d(np.arange(qp.equalities), self._pivot_rows)

        # The rows, the upper bounds and the lower bounds, each as "at most".
        every = sparse.vstack([qp.rows.fixed, identity, -identity], format="csr") @ self._basis
        every.sort_indices()
        is_row = np.arange(qp.height) >= qp.equalities
        limits = np.flatnonzero(np.r_[is_row, np.isfinite(qp.upper), np.isfinite(qp.lower)])
        lines, factors, leaders = _lines(every[limits], np.isin(limits, qp.rows.rows))
        self.lines = self.size + len(leaders)
        ends = lines + self.lines * (factors < 0)
        order = np.argsort(ends, kind="stable")
        self._limits, self._ends, self._weights = (
            limits[order],
            ends[order],
            1 / abs(factors[order]),
        )
        self._used, self._starts, self._groups = np.unique(
            self._ends, return_index=True, return_inverse=True
        )

        diagonal = np.asarray(np.searchsorted(kept, qp.hessian.rows))
        places = np.array([diagonal, diagonal, qp.hessian.sources])
        curvature = self._transposed @ qp.hessian.fixed @ self._basis
        self.hessian = Filled(curvature, places, np.ones(len(diagonal)))
        self.equalities = self._rows(every, self._equalities)
        self.rows = self._rows(every, limits[leaders])

    def _rows(self, every: sparse.csr_array, picked: np.ndarray) -> Filled:
        rows = self._qp.rows
        mine = np.isin(rows.rows, picked)
        terms = self._basis[rows.columns[mine]].tocoo()
        places = np.searchsorted(picked, rows.rows[mine]), rows.sources[mine]
        entries = np.array([places[0][terms.row], terms.col, places[1][terms.row]])
        return Filled(every[picked], entries, terms.data)

    def slopes(self, slopes: np.ndarray) -> np.ndarray:
        """Gradients in the whole QP's variables, as gradients in the smaller one's."""
        return np.ascontiguousarray((self._transposed @ slopes.T).T if len(self._given) else slopes)

    def reduce(self, data: np.ndarray) -> Reduced:
        qp = self._qp
        linear, rhs = data[:, qp.linear], data[:, qp.rhs]
        origin = np.zeros((len(data), qp.size))
        if len(self._given):
            origin[:, self._given] = rhs.take(self._pivot_rows, axis=1) / self._pivots
            linear, rhs = linear + qp.hessian.times(data, origin), rhs - qp.rows.times(data, origin)
        rooms = [rhs, qp.upper - origin, origin - qp.lower]
        room = np.concatenate(rooms, axis=1).take(self._limits, axis=1) * self._weights
        ends = np.full((len(data), 2 * self.lines), np.inf)
        shares = self._weights
        if len(self._used) == len(self._limits):
            ends[:, self._used] = room
        else:
            ends[:, self._used] = np.minimum.reduceat(room, self._starts, axis=1)
            tightest = room == ends.take(self._ends, axis=1)
            ties = np.add.reduceat(tightest, self._starts, axis=1).take(self._groups, axis=1)
            shares = shares * tightest / np.maximum(ties, 1)
        return Reduced(
            linear=self.slopes(linear),
            equal=rhs.take(self._equalities, axis=1),
            upper=ends[:, : self.lines],
            lower=-ends[:, self.lines :],
            origin=origin,
            shares=shares,
        )

    def restore(
        self,
        data: np.ndarray,
        reduced: Reduced,
        answers: np.ndarray,
        adjoint_of: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The whole QP's variables and multipliers.

        A row of `answers` is the smaller QP's variables, then its multipliers: those of the
        equalities, the upper ends and the lower ends. An adjoint is the optimum with the gradient
        that it belongs to as the linear cost, and with no right side.
        """
        qp, given, split = self._qp, self._given, self.size + len(self._equalities)
        x = answers[:, : self.size]
        x = (self._basis @ x.T).T if len(given) else x.copy()
        linear = adjoint_of
        if linear is None:
            x, linear = x + reduced.origin, data[:, qp.linear]
        every = np.zeros((len(data), qp.height + 2 * qp.size))
        every[:, self._equalities] = answers[:, self.size : split]
        every[:, self._limits] = answers.take(split + self._ends, axis=1) * reduced.shares
        y, pushes = every[:, : qp.height], every[:, qp.height :]
        if len(given):
            slope = linear + qp.hessian.times(data, x) + qp.rows.transposed_times(data, y)
            slope += pushes[:, : qp.size] - pushes[:, qp.size :]
            y[:, self._pivot_rows] = slope.take(given, axis=1) / -self._pivots
        return x, y


def _pivots(qp: Matrices) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Short, constant equalities, each with a variable that is in no other; and its coefficient."""
    equalities = qp.rows.fixed[: qp.equalities].tocoo()
    row, column, size = equalities.row, equalities.col, np.abs(equalities.data)
    largest, lengths = np.zeros(qp.equalities), np.bincount(row)[row]
    np.maximum.at(largest, row, size)
    short = (lengths > 1) & (lengths <= _LONGEST_PIVOT_ROW) & ~np.isin(row, qp.rows.rows)
    fit = np.flatnonzero(
        short
        & (np.bincount(column, short)[column] == 1)
        & (np.bincount(column)[column] <= _MOST_USES)
        & (np.isfinite(qp.lower) | np.isfinite(qp.upper))[column]
        & (size > _SMALLEST_PIVOT * largest[row])
        & ~np.isin(column, qp.hessian.rows)
    )
    chosen = fit[np.unique(row[fit], return_index=True)[1]]
    if len(chosen) < _LEAST_SHARE * qp.size:
        chosen = chosen[:0]
    return row[chosen], column[chosen], equalities.data[chosen]


def _lines(
    limits: sparse.csr_array, varying: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each limit's line, its factor on that line, and the limits that the rows are copied from.

    The first lines are the variables themselves; the others are rows.
    """
    size, starts, values = limits.shape[1], limits.indptr.tolist(), limits.data
    firsts = np.repeat(limits.indptr[:-1], np.diff(limits.indptr))
    directions = (values / values[firsts]).round(14)
    lines, factors = np.zeros(len(varying), dtype=int), np.ones(len(varying))
    leaders: list[int] = []
    found: dict[object, int] = {}
    for limit, (start, stop) in enumerate(pairwise(starts)):
        if varying[limit] or start == stop:
            lines[limit] = size + len(leaders)
            leaders.append(limit)
        elif stop == start + 1:
            lines[limit], factors[limit] = limits.indices[start], values[start]
        else:
            key = limits.indices[start:stop].tobytes(), directions[start:stop].tobytes()
            if (line := found.setdefault(key, len(leaders))) == len(leaders):
                leaders.append(limit)
            lines[limit], factors[limit] = (
                size + line,
                values[start] / values[starts[leaders[line]]],
            )
    return lines, factors, np.array(leaders, dtype=int)
