"""Solving a batch by the quickest means first. What one leaves unsolved goes to the next.

Those are DAQP, where the QP is small; PIQP without the soft limits; and PIQP with them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from iac_control.qp.daqp_solver import Daqp
from iac_control.qp.matrices import QP, Answers
from iac_control.qp.piqp_solver import EXACT, Piqp
from iac_control.qp.screening import FEWEST_LEFT_OUT, Part, Screen

_PIQP_PACE = 16_000  # its time for each variable and row, in DAQP's operations
_TRIAL = 4  # samples, which show whether leaving the limits out pays in this batch
_CHUNK = 32  # samples at a time after those, so that large arrays stay in the cache
_FAINT = 1e-3  # a barrier's curvature that no gradient would feel

Derivative = Callable[[np.ndarray], np.ndarray]
"""From a gradient in some samples' solutions to one in their data."""


@dataclass(frozen=True)
class Solutions(Answers):
    """Zeros where `solved` is false."""

    shares: list[tuple[np.ndarray, Derivative]]
    """The samples that each solver was given."""

    def add(self, samples: np.ndarray, answers: Answers, derivative: Derivative) -> None:
        self.x[samples], self.multipliers[samples] = answers.x, answers.multipliers
        self.solved[samples] = answers.solved
        self.shares.append((samples, derivative))


class Batches:
    def __init__(self, qp: QP, tolerance: float = EXACT, *, derivatives: bool = False) -> None:
        self._qp, self._derivatives, screen = qp, derivatives, Screen(qp)
        self._daqp = Daqp.if_small(qp, _PIQP_PACE)
        self._whole = Piqp(qp, tolerance, derivatives=derivatives)
        self._screens = screen.soft.sum() >= FEWEST_LEFT_OUT
        if self._screens:
            self._part = Part(qp, ~screen.soft, screen.variables(~screen.soft))
            self._bare = Piqp(self._part.qp, tolerance, derivatives=derivatives)

    def solve(self, data: np.ndarray, smoothing: float = 0.0) -> Solutions:
        """Derivatives will be taken as if limits were barriers of the weight `smoothing`."""
        count, qp = len(data), self._qp
        x, y = np.zeros((count, qp.size)), np.zeros((count, qp.height))
        found = Solutions(x, y, np.zeros(count, dtype=bool), [])
        if not self._solve_dense(data, smoothing, found) and self._screens:
            for start, stop in pairwise([0, *range(_TRIAL, count, _CHUNK), count]):
                if start == stop or found.solved.sum() < start / 2:
                    break
                self._solve_bare(data, np.arange(start, stop), smoothing, found)
        if len(rest := np.flatnonzero(~found.solved)):
            self._solve_whole(data, rest, smoothing, found)
        return found

    def differentiate(self, found: Solutions, by_x: np.ndarray) -> np.ndarray:
        """From a gradient in the solutions to one in the data; zero for unsolved samples."""
        gradient = np.zeros((len(by_x), self._qp.width))
        for samples, derivative in found.shares:
            gradient[samples] = derivative(by_x[samples])
        return gradient

    def _solve_dense(self, data: np.ndarray, smoothing: float, found: Solutions) -> bool:
        """Whether DAQP could take the batch."""
        if self._daqp is None:
            return False
        qp, samples = self._qp, np.flatnonzero(np.isfinite(data).all(axis=1))
        finite = data[samples]
        entries = finite[:, qp.matrix_part]
        if not len(samples) or (entries != entries[0]).any():
            return False
        if (answers := self._daqp.solve_batch(finite)) is None:
            return False
        form, good = self._daqp.form, answers.solved
        assert form is not None
        if self._derivatives:
            # Where more limits meet than there are moves, their forces can be shared in many ways.
            # DAQP leaves some with none, and a gradient would pass through those. PIQP does not.
            good = good & form.is_strict(finite, answers.x, answers.multipliers)
        samples, x, y = samples[good], answers.x[good], answers.multipliers[good]

        def derivative(by_x: np.ndarray) -> np.ndarray:
            by_linear, forces = form.adjoint(data[samples], x, y, by_x, smoothing)
            return qp.pull_back(x, y, by_linear, -forces)

        found.add(samples, Answers(x, y, np.ones(len(x), dtype=bool)), derivative)
        return True

    def _solve_bare(
        self, data: np.ndarray, samples: np.ndarray, smoothing: float, found: Solutions
    ) -> None:
        qp, part, data = self._qp, self._part, data[samples]
        batch = self._bare.solve_batch(part.data(data), keep=self._derivatives)
        x, y = part.widened(batch.x, batch.multipliers)
        room = (data[:, qp.rhs] - qp.rows.times(data, x))[:, ~part.rows].min(axis=1)
        clear = room > np.sqrt(smoothing / _FAINT)
        batch.solved[~(clear & np.isfinite(data).all(axis=1))] = False

        def derivative(by_x: np.ndarray) -> np.ndarray:
            gradient, slopes = np.zeros_like(data), by_x[:, part.variables]
            gradient[:, part.sources] = self._bare.differentiate(
                part.data(data), batch, slopes, smoothing
            )
            return gradient

        found.add(samples, Answers(x, y, batch.solved), derivative)

    def _solve_whole(
        self, data: np.ndarray, samples: np.ndarray, smoothing: float, found: Solutions
    ) -> None:
        solver, data = self._whole, data[samples]
        batch = solver.solve_batch(data, keep=self._derivatives)
        found.add(samples, batch, lambda by_x: solver.differentiate(data, batch, by_x, smoothing))
