"""A parametric QP as a cvxpylayers layer, with our solvers behind the layer's solver interface."""

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
import torch
from cvxpylayers.interfaces.base import SolverInterface
from cvxpylayers.torch import CvxpyLayer
from scipy import sparse

from iac_control.qp.batches import Batches
from iac_control.qp.matrices import QP
from iac_control.qp.piqp_solver import EXACT


@dataclass(frozen=True)
class CvxpyView:
    """A QP as a cvxpy problem whose parameters are slices of the QP's data.

    The costs that hold parameters are bounded by a variable. In a quadratic objective, cvxpy
    would lay them out densely: variables times parameters, which is gigabytes on a large plant.
    """

    problem: cp.Problem
    x: cp.Variable
    parameters: list[cp.Parameter]
    parts: list[slice]

    @staticmethod
    def of(qp: QP) -> CvxpyView:
        x, parameters, parts = cp.Variable(qp.size), [], []

        def parameter(part: slice, *, nonneg: bool = False) -> cp.Parameter:
            parts.append(part)
            parameters.append(cp.Parameter(part.stop - part.start, nonneg=nonneg))
            return parameters[-1]

        varying, ceiling = parameter(qp.linear) @ x, cp.Variable()
        if qp.hessian.varies:
            varying += parameter(qp.hessian.part, nonneg=True) @ cp.square(x[qp.hessian.rows]) / 2
        cost = ceiling + cp.quad_form(x, qp.hessian.fixed / 2, assume_PSD=True)
        excess = qp.rows.fixed @ x - parameter(qp.rhs)
        if qp.rows.varies:
            terms = cp.multiply(parameter(qp.rows.part), x[qp.rows.columns])
            excess += _scatter(qp.rows.rows, qp.height) @ terms
        rules = [varying <= ceiling, excess[: qp.equalities] == 0]
        if qp.equalities < qp.height:
            rules.append(excess[qp.equalities :] <= 0)
        for sign, bound in ((-1, qp.lower), (1, qp.upper)):
            if len(finite := np.flatnonzero(np.isfinite(bound))):
                rules.append(sign * (x[finite] - bound[finite]) <= 0)
        return CvxpyView(cp.Problem(cp.Minimize(cost), rules), x, parameters, parts)

    def layer(self, solver: SolverInterface | None = None, **options: Any) -> CvxpyLayer:
        """A layer on `solver`, or on cvxpylayers' own default."""
        return CvxpyLayer(
            self.problem,
            self.parameters,
            [self.x],
            solver=solver,
            solver_args=options,
            canon_backend="COO",
        )

    def arguments(self, data: torch.Tensor) -> list[torch.Tensor]:
        return [data[:, part] for part in self.parts]


def _scatter(rows: np.ndarray, height: int) -> sparse.csc_array:
    places = (rows, np.arange(len(rows)))
    return sparse.csc_array((np.ones(len(rows)), places), (height, len(rows)))


class QpLayer:
    """Differentiable solutions of a batch, with a status for each sample."""

    def __init__(self, qp: QP, tolerance: float = EXACT) -> None:
        self.qp, self._view = qp, CvxpyView.of(qp)
        self._backend = _Backend(qp, self._view.parts, tolerance)
        self._layer = self._view.layer(self._backend)

    def __call__(
        self, data: torch.Tensor, smoothing: float = 0.0
    ) -> tuple[torch.Tensor, np.ndarray]:
        """The solutions and which were found. The others are zero, and pass no gradient."""
        self._backend.smoothing = smoothing
        (x,) = self._layer(*self._view.arguments(data))
        return x, self._backend.solved


class _Backend(SolverInterface):
    """Reads the QP's data out of cvxpy's canonical form, where each number stands once.

    Solving in the QP's own form keeps variable bounds as bounds, which cvxpy turns into rows,
    and lets a batch share its matrices.
    """

    canon_solver = "CLARABEL"
    supports_quad_obj = True

    def __init__(self, qp: QP, parts: list[slice], tolerance: float) -> None:
        self._qp, self._parts = qp, parts
        self.solver = Batches(qp, tolerance, derivatives=True)
        self.smoothing, self.solved = 0.0, np.empty(0, dtype=bool)

    def setup(self, ctx: Any) -> None:
        canonical = sparse.csc_array(ctx.reduced_A.reduced_mat, copy=True)
        canonical.eliminate_zeros()
        assert np.all(np.diff(canonical.indptr[:-1]) == 1), "a number of the data stands twice"
        self._x = ctx.var_recover[0].primal
        in_order = sorted(zip(ctx.user_order_to_col_order, self._parts, strict=True))
        self._columns = np.r_[tuple(part for _, part in in_order)]
        self._places = canonical.indices[: len(self._columns)]
        self._factors = canonical.data[: len(self._columns)]
        self._offsets = canonical[:, [-1]].toarray()[self._places, 0]

    def solve_torch_batch(
        self, P: Any, q: Any, A: Any, dims: Any, solver_args: Any, needs_grad: bool
    ) -> tuple[torch.Tensor, torch.Tensor, Any]:
        data = np.zeros((len(A), self._qp.width))
        entries = A.detach().numpy()[:, self._places]
        data[:, self._columns] = (entries - self._offsets) / self._factors
        found = self.solver.solve(data, self.smoothing)
        self.solved, primal = found.solved, np.zeros((len(A), q.shape[1] - 1))
        primal[:, self._x] = found.x  # the layer hands out none of cvxpy's own variables
        return torch.from_numpy(primal), A.new_zeros((len(A), 0)), (found, q.shape, A.shape)

    def derivative_torch_batch(self, dprimal: Any, ddual: Any, saved_state: Any) -> tuple[Any, ...]:
        found, *shapes = saved_state
        gradient = self.solver.differentiate(found, dprimal.numpy()[:, self._x])
        by_q, by_a = map(np.zeros, shapes)
        by_a[:, self._places] = gradient[:, self._columns] / self._factors
        return None, torch.from_numpy(by_q), torch.from_numpy(by_a)
