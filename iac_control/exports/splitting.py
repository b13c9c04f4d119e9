"""A QP split for ADMM so that every matrix is constant, whatever the signals and the step size.

Equalities are solved once, by their null space. All else is copied into rows `z = M x` and
handled there entry by entry: limits, weights that vary, and coefficients that vary.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from iac_control.qp.matrices import QP


@dataclass(frozen=True)
class Splitting:
    """x = particular @ b + basis @ u. In `u`, the Hessian and M'M are both diagonal."""

    size: int
    """The QP's variables, one more for each varying coefficient, and a spare."""
    hessian: sparse.csr_array
    equalities: sparse.csr_array
    particular: np.ndarray
    basis: np.ndarray
    curvature: np.ndarray
    """The Hessian's diagonal in `u`; that of M'M is one minus it."""
    copies: sparse.csr_array
    """M: the inequalities, the limited or weighted variables, then the pairs' two halves."""
    row_scale: np.ndarray
    single: np.ndarray
    """The variables that have a row of their own."""
    lower: np.ndarray
    upper: np.ndarray
    """Constant limits on z; the inequalities' upper ends come from the data."""

    @staticmethod
    def of(qp: QP) -> Splitting:
        pairs, count = len(qp.rows.rows), qp.rows.fixed.shape[0]
        size = qp.size + pairs + 1
        stand_ins = sparse.coo_array(
            (np.ones(pairs), (qp.rows.rows, np.arange(pairs))), (count, pairs + 1)
        )
        rows = sparse.hstack([qp.rows.fixed, stand_ins], format="csr")
        hessian = sparse.block_diag([qp.hessian.fixed, sparse.csr_array((pairs + 1,) * 2)], "csr")
        limited = np.flatnonzero(np.isfinite(qp.lower) | np.isfinite(qp.upper))
        single = np.union1d(limited, qp.hessian.rows)
        picked = np.r_[single, size - 1, qp.rows.columns, qp.size + np.arange(pairs)]
        copies = sparse.vstack(
            [rows[qp.equalities :], sparse.eye_array(size, format="csr")[picked]], "csr"
        )

        left, singular, right = linalg.svd(rows[: qp.equalities].toarray())
        rank = int(np.sum(singular > 1e-11 * singular[0]))
        null = right[rank:].T
        lengths = np.linalg.norm(copies @ null, axis=1)
        row_scale = 1 / np.maximum(lengths, 1e-2)
        copies = sparse.diags_array(row_scale) @ copies
        bent, held = null.T @ (hessian @ null), (copies @ null).T @ (copies @ null)
        curvature, vectors = linalg.eigh(bent, bent + held + 1e-12 * np.eye(len(bent)))

        free, loose = np.full(count - qp.equalities, np.inf), np.full(2 * pairs, np.inf)
        return Splitting(
            size=size,
            hessian=hessian,
            equalities=rows[: qp.equalities],
            particular=(right[:rank].T / singular[:rank]) @ left[:, :rank].T,
            basis=null @ vectors,
            curvature=np.clip(curvature, 0, 1),
            copies=copies.tocsr(),
            row_scale=row_scale,
            single=single,
            lower=np.r_[-free, qp.lower[single], 0, -loose] * row_scale,
            upper=np.r_[free, qp.upper[single], 0, loose] * row_scale,
        )
