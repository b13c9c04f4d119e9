"""A small QP in dense form, and the way back from its solutions.

With the equalities solved, it is to minimise v'v / 2 + f'v, within ends on `lines @ v`. An excess
variable is no variable here: it is a price on passing the end of a line.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, sparse

from iac_control.qp.barrier import stiffness
from iac_control.qp.matrices import Matrices
from iac_control.qp.screening import Screen

_DENSE = 10_000  # entries: up to here a dense product is quicker than SciPy's call
_FLAT = 1e-10  # of the largest curvature or pivot, or of a working range
_STIFFEST, _FAINT = 1e11, 1e-7  # of a limit, beside the cost's curvature


class Outline:
    """What the dense form takes from a QP's pattern alone."""

    def __init__(self, qp: Matrices) -> None:
        self.qp, entries, excesses = qp, qp.rows.fixed.tocoo(), Screen(qp).excesses
        crowded = np.bincount(entries.row, excesses[entries.col], qp.height) > 1
        excesses[entries.col[crowded[entries.row]]] = False
        easing = excesses[entries.col]
        self.soft, self.excesses = entries.row[easing] - qp.equalities, entries.col[easing]
        """The lines that an excess eases, and that excess for each."""
        self.ease = -entries.data[easing]
        self.kept = np.flatnonzero(~excesses)
        self.bounded = np.flatnonzero((np.isfinite(qp.lower) | np.isfinite(qp.upper)) & ~excesses)
        self.rows = qp.height - qp.equalities
        """So many lines, the first, are the inequalities; the others are the bounded variables."""
        self.floor = np.where(excesses, qp.lower, 0.0)
        self.free, self.lines = len(self.kept) - qp.equalities, self.rows + len(self.bounded)


@dataclass(frozen=True)
class Vectors:
    """Those of the dense form, for a batch."""

    linear: np.ndarray
    upper: np.ndarray
    lower: np.ndarray
    prices: np.ndarray
    """For passing the upper end of each soft line."""
    origin: np.ndarray
    """The whole QP's variables, where v is zero and no end is passed."""


class Condensed:
    """For one sample's matrices. Raises `LinAlgError` where they are degenerate."""

    _particular: np.ndarray
    _free: np.ndarray

    def __init__(self, outline: Outline, data: np.ndarray, earlier: Condensed | None) -> None:
        self._outline, qp = outline, outline.qp
        self._entries = data[qp.rows.part].tobytes() + outline.kept.tobytes()
        rows = qp.rows.at(data)
        if earlier and earlier._entries == self._entries:
            self._particular, self._free = earlier._particular, earlier._free
        else:
            self._particular, self._free = _solved(rows[: qp.equalities].toarray(), outline.kept)
        self._hessian, self._rows = _quickest(qp.hessian.at(data)), _quickest(rows)
        self._columns = self._rows.T
        factor = np.linalg.cholesky(self._free.T @ (self._hessian @ self._free))
        _need_full_rank(factor.diagonal() ** 2)
        self._basis = linalg.solve_triangular(factor, self._free.T, lower=True).T
        self.lines = self._along_lines(self._basis.T).T
        self._sizes = np.sum(self.lines**2, axis=1)
        self.movable = self._sizes > _FLAT**2 * self._sizes.max(initial=1)
        """The others are decided by the data, as a position is one step after a force."""
        self.lines[~self.movable] = 0.0
        if not self.movable.any():
            raise linalg.LinAlgError("no move reaches a limit, which DAQP does not allow")

    def reduce(self, data: np.ndarray) -> Vectors:
        outline, qp = self._outline, self._outline.qp
        linear, rhs = data[:, qp.linear], data[:, qp.rhs]
        origin = rhs[:, : qp.equalities] @ self._particular + outline.floor
        upper = -self._along_lines(origin)
        lower = upper + np.concatenate([np.full(outline.rows, -np.inf), qp.lower[outline.bounded]])
        upper[:, : outline.rows] += rhs[:, qp.equalities :]
        upper[:, outline.rows :] += qp.upper[outline.bounded]
        prices = np.zeros(upper.shape)
        prices[:, outline.soft] = linear.take(outline.excesses, axis=1) / outline.ease
        slope = linear + (self._hessian @ origin.T).T
        return Vectors(slope @ self._basis, upper, lower, prices, origin)

    def restore(
        self, data: np.ndarray, vectors: Vectors, v: np.ndarray, forces: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The whole QP's variables and multipliers, from those of the dense form."""
        outline, x = self._outline, vectors.origin + v @ self._basis.T
        passed = (v @ self.lines.T - vectors.upper).take(outline.soft, axis=1) / outline.ease
        np.maximum.at(x.T, outline.excesses, (passed + outline.floor[outline.excesses]).T)
        return x, self._multipliers(data[:, outline.qp.linear], x, forces)

    def adjoint(
        self, data: np.ndarray, x: np.ndarray, y: np.ndarray, by_x: np.ndarray, smoothing: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The optimum with `by_x` as its linear cost, no right side, and springs for limits."""
        soft, excesses, ease = self._outline.soft, self._outline.excesses, self._outline.ease
        on_rows, below, above = (stiffness(gaps, smoothing) for gaps in self._gaps(data, x, y))
        on_variables = below + above
        springs = np.hstack([on_rows, on_variables[:, self._outline.bounded]])
        # A soft line's spring is in series with the one on its excess's floor.
        own, floors = springs[:, soft], on_variables[:, excesses]
        springs[:, soft] = own * floors / (floors + ease**2 * own)
        springs = np.minimum(springs, _STIFFEST / np.where(self.movable, self._sizes, 1.0))
        np.add.at(on_variables.T, excesses, (ease**2 * own).T)
        yields, forces = ease * own / on_variables[:, excesses], np.zeros(springs.shape)
        forces[:, soft] = yields * by_x[:, excesses]

        v, identity = -(by_x @ self._basis + forces @ self.lines), np.eye(self._basis.shape[1])
        for i, felt in enumerate(springs * self._sizes > _FAINT):
            lines = self.lines[felt]
            v[i] = linalg.lapack.dposv(identity + (lines.T * springs[i, felt]) @ lines, v[i])[1]
        adjoint, stretches = v @ self._basis.T, v @ self.lines.T
        adjoint[:, excesses] = -by_x[:, excesses] / on_variables[:, excesses]
        np.add.at(adjoint.T, excesses, (yields * stretches[:, soft]).T)
        return adjoint, self._multipliers(by_x, adjoint, forces + springs * stretches)

    def is_strict(self, data: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """For each optimum, whether every limit that a move reaches has either room or force."""
        rows, *bounds = self._gaps(data, x, y)
        gaps = np.hstack([rows[:, self.movable[: self._outline.rows]], *bounds])
        return np.abs(gaps).min(axis=1) > _FLAT

    def _gaps(self, data: np.ndarray, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, ...]:
        """Room less force at an optimum: for the inequalities, the lower and the upper bounds."""
        qp = self._outline.qp
        slope = self._slope(data[:, qp.linear], x, y)
        rows = (data[:, qp.rhs] - (self._rows @ x.T).T - y)[:, qp.equalities :]
        return rows, x - qp.lower - slope.clip(0), qp.upper - x - (-slope).clip(0)

    def _slope(self, linear: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return linear + (self._hessian @ x.T + self._columns @ y.T).T

    def _along_lines(self, x: np.ndarray) -> np.ndarray:
        rows = (self._rows @ x.T).T[:, self._outline.qp.equalities :]
        return np.concatenate([rows, x.take(self._outline.bounded, axis=1)], axis=1)

    def _multipliers(self, linear: np.ndarray, x: np.ndarray, forces: np.ndarray) -> np.ndarray:
        """Those of the equalities balance the rest of the slope."""
        outline, qp = self._outline, self._outline.qp
        y = np.zeros((len(x), qp.height))
        y[:, qp.equalities :] = forces[:, : outline.rows]
        slope = self._slope(linear, x, y)
        slope[:, outline.bounded] += forces[:, outline.rows :]
        y[:, : qp.equalities] = -slope @ self._particular.T
        return y


def _solved(equalities: np.ndarray, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`rhs @ particular + free @ anything` keeps the equalities. The free directions are
    orthonormal, so an unstable plant's growth along the horizon costs no accuracy."""
    count, size = equalities.shape
    orthogonal, triangle = linalg.qr(equalities[:, kept].T, check_finite=False)
    _need_full_rank(np.abs(triangle.diagonal()))
    columns = np.zeros((size, len(kept)))
    columns[kept] = orthogonal
    return linalg.solve_triangular(triangle[:count], columns[:, :count].T), columns[:, count:]


def _need_full_rank(pivots: np.ndarray) -> None:
    if not np.all(pivots > _FLAT * pivots.max(initial=1)):
        raise linalg.LinAlgError("a pivot is next to zero")


def _quickest(matrix: sparse.csr_array) -> Any:
    return matrix.toarray() if np.prod(matrix.shape) <= _DENSE else matrix
