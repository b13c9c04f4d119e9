"""One kept Ipopt problem for a parametric QP."""

from functools import cache
from time import monotonic
from typing import Any

import cyipopt
import numpy as np
from scipy import sparse
from threadpoolctl import ThreadpoolController

from iac_control.qp.matrices import Matrices, Solution

OPTIONS = {
    "option_file_name": "",  # or else an ipopt.opt in the working folder is read, silently
    "print_level": 0,
    "sb": "yes",
    "tol": 1e-10,
    "compl_inf_tol": 1e-11,
    "bound_relax_factor": 1e-10,
    "hessian_constant": "yes",
    "jac_c_constant": "yes",
    "jac_d_constant": "yes",
    "nlp_scaling_method": "none",
    "mumps_scaling": 0,
    "mumps_permuting_scaling": 0,
    "mumps_pivot_order": 6,
    "min_refinement_steps": 0,
    "fast_step_computation": "yes",
}
# Mehrotra's steps are few, but now and then they diverge. Then Ipopt's own are taken.
BOLD = {"mehrotra_algorithm": "yes", "mu_strategy": "adaptive", "tau_min": 0.9999, "max_iter": 40}
_CAREFUL = {"mehrotra_algorithm": "no", "mu_strategy": "monotone", "tau_min": 0.99, "max_iter": 300}
PUSHES = ("warm_start_bound_push", "warm_start_slack_bound_push", "warm_start_mult_bound_push")
_PUSH_SHARE = 0.3  # of a start's miss: how far inside the limits it is moved
_LEAST_PUSH, _WORST_START = 1e-6, 1.0
_WARM: dict[str, Any] = {"warm_start_init_point": "yes"}
_EXACT_START = 1e-9  # one that misses by less is left where it is, on its limits
_ON_LIMITS = {"bound_relax_factor": 0.0, **dict.fromkeys(PUSHES, 1e-14)}
_CONVERGED = (0, 1)  # to the tolerance, or nearly; the caller checks the plan either way


class Ipopt:
    """The data must be finite: Ipopt reports success on some NaNs and crashes on others."""

    def __init__(self, qp: Matrices) -> None:
        self._qp, self._callbacks = qp, _Callbacks(qp)
        self.set_bounds(qp.lower, qp.upper)

    def stop_at(self, instant: float) -> None:
        """Give up, unconverged, at the first iteration after this time on the monotonic clock."""
        self._callbacks.until = instant

    def set_bounds(self, lower: np.ndarray, upper: np.ndarray) -> None:
        self._bounds, qp = (lower, upper), self._qp
        floor = np.where(np.arange(qp.height) < qp.equalities, 0.0, -np.inf)
        self._problem = cyipopt.Problem(
            qp.size, qp.height, self._callbacks, lower, upper, floor, np.zeros(qp.height)
        )
        self._options: dict[str, Any] = {}

    def reset(self) -> None:
        """Nothing is carried from one solve to the next."""

    def solve(self, data: np.ndarray, start: Solution | None = None) -> Solution:
        self._callbacks.load(data)
        cold = {"warm_start_init_point": "no"}, (np.zeros(self._qp.size),)
        options, point = (start and self._warm(data, start)) or cold
        if (solution := self._run(BOLD | options, point)).converged:
            return solution
        return self._run(_CAREFUL | cold[0], cold[1])

    def _warm(
        self, data: np.ndarray, start: Solution
    ) -> tuple[dict[str, Any], tuple[np.ndarray, ...]] | None:
        """The options and the point for a start, unless it is too far off to be of use."""
        x, y, (lower, upper) = start.x, start.multipliers, self._bounds
        slope = self._callbacks.gradient(x) + self._qp.rows.transposed_times(data[None], y[None])[0]
        excess = self._callbacks.constraints(x)
        broken = np.abs(excess[: self._qp.equalities]).max()
        if not (broken <= _WORST_START and np.isfinite(slope).all()):
            return None
        miss = max(broken, np.abs(x - (x - slope).clip(lower, upper)).max())
        push = float(max(_PUSH_SHARE * min(miss, _WORST_START), _LEAST_PUSH))
        exact = max(miss, excess.max()) < _EXACT_START
        options = _WARM | (_ON_LIMITS if exact else dict.fromkeys(PUSHES, push))
        return options, (x, y, np.maximum(slope, 0), np.maximum(-slope, 0))

    def _run(self, options: dict[str, Any], point: tuple[np.ndarray, ...]) -> Solution:
        self._use(OPTIONS | options)
        try:
            # MUMPS starts threads for every tiny factorisation, which makes it many times slower.
            with _threads().limit(limits=1):
                x, info = self._problem.solve(*point)
        except BaseException:  # such as Ctrl-C, which this problem would raise again and again
            self.set_bounds(*self._bounds)
            raise
        return Solution(x, info["mult_g"], info["status"] in _CONVERGED)

    def _use(self, options: dict[str, Any]) -> None:
        for name, value in options.items() - self._options.items():
            self._problem.add_option(name, value)
        self._options |= options


@cache
def _threads() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


class _Callbacks:
    def __init__(self, qp: Matrices) -> None:
        self._qp, self.until = qp, np.inf
        pattern = qp.hessian.fixed.tocoo()
        self._triangle = pattern.row >= pattern.col
        self._hessian_places = pattern.row[self._triangle], pattern.col[self._triangle]

    def load(self, data: np.ndarray) -> None:
        qp = self._qp
        self._linear, self._rhs = data[qp.linear], data[qp.rhs]
        self._hessian: sparse.csr_array = qp.hessian.at(data)
        self._rows: sparse.csr_array = qp.rows.at(data)

    def intermediate(self, *_: Any) -> bool:
        return monotonic() < self.until

    def objective(self, x: np.ndarray) -> float:
        return float((self._hessian @ x / 2 + self._linear) @ x)

    def gradient(self, x: np.ndarray) -> np.ndarray:
        return self._hessian @ x + self._linear

    def constraints(self, x: np.ndarray) -> np.ndarray:
        return self._rows @ x - self._rhs

    def jacobianstructure(self) -> tuple[np.ndarray, ...]:
        return self._qp.rows.fixed.tocoo().coords

    def jacobian(self, x: np.ndarray) -> np.ndarray:
        return self._rows.data

    def hessianstructure(self) -> tuple[np.ndarray, ...]:
        return self._hessian_places

    def hessian(self, x: np.ndarray, multipliers: np.ndarray, factor: float) -> np.ndarray:
        return factor * self._hessian.data[self._triangle]
