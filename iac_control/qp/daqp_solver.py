"""DAQP, an active-set solver, on a QP's dense form: quick where the QP is small."""

from contextlib import suppress
from dataclasses import replace
from time import monotonic

import daqp
import numpy as np

from iac_control.qp.condensed import Condensed, Outline
from iac_control.qp.matrices import QP, Answers
from iac_control.qp.optimality import Verifier

_SOFT = 8  # DAQP's code for a line whose ends may be passed
_PASSED_AN_END, _UNFINISHED = 2, -4  # and two of its results
_GIVE = 1e6  # DAQP's price for passing an end rises by the inverse. More give loses digits.
_SETTINGS = {"primal_tol": 1e-11, "eps_prox": 0.0}
_MOST_KEPT = 1_000  # variables: solving the equalities takes their cube
_CHANGES = 4  # of the active set in a hard solve, for each free variable
_OVERHEAD = 1_600  # operations in each iteration, beside its pass over the lines
_HEAD_START = 0.5  # of an allowance: a batch's first solve starts cold
_VERIFIED = 1e-9


class Daqp:
    """Each solve starts with the limits that bound the one before."""

    def __init__(self, outline: Outline, allowed: float) -> None:
        """A solve is `allowed` so many operations. They are counted, so that runs repeat."""
        self._outline, self._allowed, self._verifier = outline, allowed, Verifier(outline.qp)
        self._pass = outline.free * outline.lines + _OVERHEAD
        self._entries: bytes | None = None
        self._until = np.inf
        self.form: Condensed | None = None
        """That of the last batch, if its matrices have one."""
        self.reset()

    @staticmethod
    def if_small(qp: QP, rival: float) -> Daqp | None:
        """It gets as long as a sparse solver takes: `rival` operations for each variable and row.

        That must be enough for a hard solve, and one dense form must serve many solves.
        """
        outline = Outline(qp)
        if not qp.steady or len(outline.kept) > _MOST_KEPT or min(outline.free, outline.lines) < 1:
            return None
        solver = Daqp(outline, rival * (qp.size + qp.height))
        return solver if solver._allowed >= _CHANGES * outline.free * solver._pass else None

    def set_bounds(self, lower: np.ndarray, upper: np.ndarray) -> None:
        self._outline = Outline(replace(self._outline.qp, lower=lower, upper=upper))
        self._entries = None

    def stop_at(self, instant: float) -> None:
        """Give up after this time on the monotonic clock."""
        self._until = instant
        if self._model:
            self._model.settings = self._time_limit()

    def reset(self) -> None:
        self._model: daqp.Model | None = None

    def solve(self, data: np.ndarray) -> Answers | None:
        """For finite samples with the same matrices. Nothing has been checked yet."""
        if (form := self._condensed(data[0])) is None:
            return None
        vectors = form.reduce(data)
        upper, lower, prices = (
            ends.compress(form.movable, axis=1)
            for ends in (vectors.upper, vectors.lower, vectors.prices)
        )
        v, held = np.zeros(vectors.linear.shape), np.zeros(upper.shape)
        found, left = np.zeros(len(data), dtype=bool), self._allowed * _HEAD_START
        for i, linear in enumerate(vectors.linear):
            if model := self._loaded(form, linear, upper[i], lower[i]):
                v[i], held[i], found[i], iterations = self._run(model, prices[i])
                # An iteration also updates a factor and solves with it, for the active lines.
                left -= iterations * (self._pass + 3 * np.count_nonzero(held[i]) ** 2)
            if (left := left + self._allowed) < 0:
                break
        forces = vectors.prices * (vectors.upper < 0)
        forces[:, form.movable] = held
        return Answers(*form.restore(data, vectors, v, forces), found)

    def solve_batch(self, data: np.ndarray) -> Answers | None:
        """The same from a cold start, so that runs repeat. Only verified optima count as solved."""
        self.reset()
        if (answers := self.solve(data)) is None:
            return None
        qp, x, y = self._outline.qp, answers.x, answers.multipliers
        return Answers(x, y, self._verifier.residuals(data, x, y, qp.lower, qp.upper) <= _VERIFIED)

    def _condensed(self, data: np.ndarray) -> Condensed | None:
        if (entries := data[self._outline.qp.matrix_part].tobytes()) != self._entries:
            earlier, self.form, self._entries = self.form, None, entries
            self.reset()
            with suppress(np.linalg.LinAlgError):
                self.form = Condensed(self._outline, data, earlier)
        return self.form

    def _time_limit(self) -> dict[str, float]:
        return {"time_limit": max(self._until - monotonic(), 1e-9)}  # zero would mean none

    def _loaded(
        self, form: Condensed, linear: np.ndarray, upper: np.ndarray, lower: np.ndarray
    ) -> daqp.Model | None:
        """DAQP refuses fixed lines that are at odds. Any further call would crash the process."""
        if self._model is None:
            lines, model = form.lines[form.movable], daqp.Model()
            senses = np.zeros(len(form.lines), dtype=np.intc)
            senses[self._outline.soft] = _SOFT
            iterations = int(self._allowed / self._pass)
            model.settings = _SETTINGS | self._time_limit() | {"iter_limit": iterations}
            hessian = np.eye(len(linear))
            if model.setup(hessian, linear, lines, upper, lower, senses[form.movable])[0] >= 0:
                model.soft_weights(rho_u=np.full(len(lines), _GIVE))
                self._model = model
        elif self._model.update(f=linear, bupper=upper, blower=lower) < 0:
            self.reset()
        return self._model

    def _run(
        self, model: daqp.Model, prices: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, bool, int]:
        """The variables, the forces, whether they were found, and the iterations taken."""
        model.soft_weights(w_u=prices)
        v, _, status, info = model.solve()
        iterations = info["iterations"]
        if status == _PASSED_AN_END:  # so take off what its price has risen by
            model.soft_weights(w_u=prices - np.maximum(info["lam"] - prices, 0) * (prices > 0))
            v, _, status, info = model.solve()
        if status < 0 and status != _UNFINISHED:  # an unfinished one is a start for the next
            self.reset()
        return v, info["lam"], status > 0, iterations
