"""Checking a solution against the optimality conditions, without asking any solver."""

import numpy as np
from scipy import sparse

from iac_control.qp.matrices import Matrices, Solution

TOLERANCE = 1e-6


class Verifier:
    def __init__(self, qp: Matrices) -> None:
        self._qp = qp
        self._loaded: bytes | None = None
        # [[H, A'], [A, 0]], with each entry's place among those of H and then A, from 1.
        hessian, rows = qp.hessian.fixed.copy(), qp.rows.fixed.copy()
        hessian.data, rows.data = np.split(
            np.arange(1.0, hessian.nnz + rows.nnz + 1), [hessian.nnz]
        )
        system = sparse.block_array([[hessian, rows.T], [rows, None]])
        # Beside it stands the same with absolute values: one product gives sums and their sizes.
        self._both = sparse.block_diag([system, system], format="csr")
        self._places = self._both.data[: system.nnz].astype(int) - 1

    def residuals(
        self, data: np.ndarray, x: np.ndarray, y: np.ndarray, lower: np.ndarray, upper: np.ndarray
    ) -> np.ndarray:
        """For each of a batch with the same matrices, the worst relative miss of the KKT
        conditions; infinite where they prove nothing."""
        qp, point = self._qp, np.concatenate([x, y], axis=1)
        self._load(data[0])
        if not self._convex:
            return np.full(len(data), np.inf)
        products = (self._both @ np.concatenate([point, np.abs(point)], axis=1).T).T
        sums, sizes = products[:, : point.shape[1]], 1 + products[:, point.shape[1] :]
        linear, size, first = data[:, qp.linear], qp.size, qp.equalities
        slope = (sums[:, :size] + linear) / (sizes[:, :size] + np.abs(linear))
        excess = (sums[:, size:] - data[:, qp.rhs]) / sizes[:, size:]
        # A variable may feel a slope only as far as it has no room to follow it.
        room = np.where(slope > 0, x - lower, upper - x)
        price = -y[:, first:] / (1 + np.abs(y[:, first:]))
        misses = (
            excess,
            -excess[:, :first],
            lower - x,
            x - upper,
            np.abs(slope) * np.minimum(room, 1),
            price,
            price * excess[:, first:],
        )
        return np.fmin(np.concatenate(misses, axis=1).max(axis=1), np.inf)  # NaN becomes infinite

    def residual(
        self, data: np.ndarray, solution: Solution, lower: np.ndarray, upper: np.ndarray
    ) -> float:
        batch = data[None], solution.x[None], solution.multipliers[None]
        return float(self.residuals(*batch, lower, upper)[0])

    def _load(self, data: np.ndarray) -> None:
        if (entries := data[self._qp.matrix_part].tobytes()) != self._loaded:
            values = np.concatenate([self._qp.hessian.values(data), self._qp.rows.values(data)])
            self._both.data = np.concatenate([values[self._places], abs(values[self._places])])
            self._convex = bool((data[self._qp.hessian.part] >= 0).all())
            self._loaded = entries
