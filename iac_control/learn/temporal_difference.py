"""Fitting the critic by TD(lambda), in Gauss-Newton steps against target weights."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from iac_control.learn.chunks import in_chunks
from iac_control.learn.critic import Critic, CriticWeights, warp_units, warped
from iac_control.learn.experience import LOGGED, OWN, Transitions
from iac_control.learn.space import Space
from iac_control.learn.tensors import TORCH, tensors
from iac_control.plant.layout import Situation
from iac_control.plant.program import Program
from iac_control.store.run import Warp

_MOST_PARAMETERS = 600  # beyond these, the critic shares the actor's values
_FORGETTING = 0.5
_TARGET_UPDATES = 60
_TRUST = 2.0  # the longest step of a parameter, in its own units
_DAMPING, _LINEAR_DAMPING = 3e-3, 1e-4
_SLOPE_DAMPING = 30.0  # or else flattening the warp is the quickest, and a false, way to fit
_ANCHOR = 1e-4  # the pull towards the actor's parameters, where the data says nothing
_UNITS = 6


@dataclass(frozen=True)
class CriticFit:
    """The weights, with what earlier batches said about them: linearised, and fading."""

    weights: CriticWeights
    curvature: np.ndarray
    """The mean of J'J, with J the values' Jacobian in the weights."""
    coupling: np.ndarray
    """The mean of J'K, with K the Jacobian of the lambda-returns."""
    pull: np.ndarray
    """The mean of J' times the TD errors."""
    batches: float = 0.0
    error: float = 0.0
    """The RMS TD error of the latest batch, in cost units."""


class TemporalDifference:
    def __init__(self, critic: Critic, space: Space, spread: float, td_lambda: float) -> None:
        self._critic, self._space, self._spread, self._lambda = critic, space, spread, td_lambda
        self._discount = critic.design.plant.cost.discount
        self._columns, self._unit = space.columns[:_MOST_PARAMETERS], space.unit[:_MOST_PARAMETERS]

    def begin(self, vector: np.ndarray, batch: Transitions, *, network: bool) -> CriticFit:
        """The MPC's own value as the first guess, rescaled if its units are not the cost's."""
        design, logged = self._critic.design, batch.kind == LOGGED
        happened = batch.acted[logged]
        after = batch.acted[batch.following[logged]].states[:, -1:]
        happened = replace(happened, states=np.concatenate([happened.states, after], axis=1))
        stage = Program([design.equations.stage], design.layout)
        planned = float(np.std(stage(happened, np.tile(vector, (len(after), 1)))))
        ratio = self._spread / planned if planned > 0 else 1.0
        # A true cost that is somewhat larger usually has penalties that the MPC keeps as rules.
        warp = Warp(slope=1.0 if 0.2 < ratio < 100 else ratio)
        if network:
            values, solved = self._critic.pinned(batch.acted, np.tile(vector, (len(batch.cost), 1)))
            knots = np.quantile(values[solved], np.linspace(0.05, 0.95, _UNITS))
            width = 2 * float(np.ptp(knots)) / _UNITS or 1.0
            warp = Warp(slope=warp.slope, heights=[0.0] * _UNITS, knots=knots.tolist(), width=width)
        weights = CriticWeights(vector, warp, np.zeros(len(self._critic.terms)))
        size = len(self._columns) + 1 + len(warp.heights) + len(weights.terms)
        return CriticFit(weights, np.zeros((size, size)), np.zeros((size, size)), np.zeros(size))

    def update(
        self, fit: CriticFit, batch: Transitions, actor: np.ndarray, pessimism: float
    ) -> CriticFit:
        """One step on the Bellman error, plus `pessimism` times the policy's advantage."""
        values, jacobian, solved = in_chunks(
            lambda part: self._linearise(fit.weights, batch.acted[part]),
            len(batch.cost),
            self._critic.pinned.qp.width,
        )
        chained = (
            solved & (batch.following >= 0) & solved[batch.following] & np.isfinite(batch.cost)
        )
        if not chained.any():
            return fit
        both = np.column_stack([values, jacobian])
        returns = self._returns(both, batch.cost / self._spread, batch.following, chained)[chained]
        errors, slopes = returns[:, 0] - values[chained], jacobian[chained]
        weighted = slopes.T * _precisions(errors, batch.kind[chained]) / len(errors)
        pull, logged, own = weighted @ errors, batch.kind == LOGGED, batch.kind == OWN
        if pessimism and (paired := solved[logged] & solved[own]).any():
            pull += pessimism * (jacobian[own] - jacobian[logged])[paired].mean(axis=0)
        batches = _FORGETTING * fit.batches + 1
        fit = CriticFit(
            weights=fit.weights,
            curvature=fit.curvature + (weighted @ slopes - fit.curvature) / batches,
            coupling=fit.coupling + (weighted @ returns[:, 1:] - fit.coupling) / batches,
            pull=fit.pull + (pull - fit.pull) / batches,
            batches=batches,
            error=float(np.sqrt(np.mean(errors**2))) * self._spread,
        )
        return self._step(fit, actor)

    def _linearise(
        self, weights: CriticWeights, acted: Situation
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Values and their Jacobian, in units of the cost's spread, and which are valid."""
        critic, count = self._critic, len(acted)
        parameters = TORCH.constant(np.tile(weights.parameters, (count, 1))).requires_grad_()
        mpc, solved = critic.pinned(tensors(acted), parameters, TORCH)
        value = warped(weights.warp, mpc[:, None], TORCH)
        if value.requires_grad:
            value.sum().backward()
        by_parameter = (
            np.zeros(parameters.shape) if parameters.grad is None else parameters.grad.numpy()
        )
        plain, features = mpc.detach().numpy()[:, None], critic.features(acted, None)
        jacobian = np.hstack(
            [
                by_parameter[:, self._columns] * self._unit / self._spread,
                plain * weights.warp.slope / self._spread,
                warp_units(weights.warp, plain),
                features * self._term_units(weights) / self._spread,
            ]
        )
        values = (value.detach().numpy()[:, 0] + features @ weights.terms) / self._spread
        solved = solved & np.isfinite(values + jacobian.sum(axis=1))
        return np.where(solved, values, 0), np.where(solved[:, None], jacobian, 0), solved

    def _term_units(self, weights: CriticWeights) -> np.ndarray:
        units = np.full(len(weights.terms), self._spread)
        units[:2] = self._spread / (1 - self._discount), 1.0  # the constant, and the state's cost
        return units

    def _returns(
        self, values: np.ndarray, cost: np.ndarray, following: np.ndarray, chained: np.ndarray
    ) -> np.ndarray:
        """Lambda-returns of the first column, and the same sums of the other columns."""
        returns, later = values.copy(), following[chained]
        paid = np.zeros_like(values[chained])
        paid[:, 0] = cost[chained]
        waiting = chained
        while waiting.any():  # each pass settles one more step from the chains' ends
            mixed = (1 - self._lambda) * values[later] + self._lambda * returns[later]
            returns[chained] = paid + self._discount * mixed
            waiting = waiting & waiting[following]
        return returns

    def _step(self, fit: CriticFit, actor: np.ndarray) -> CriticFit:
        count, weights = len(self._columns), fit.weights
        damping = np.full(len(fit.pull), _LINEAR_DAMPING)
        damping[:count] = _DAMPING
        damping[count] = _SLOPE_DAMPING
        pull = fit.pull.copy()
        pull[:count] += _ANCHOR * (actor - weights.parameters)[self._columns] / self._unit
        solver = linalg.lu_factor(
            fit.curvature + np.diag(damping + 1e-12 * fit.curvature.diagonal())
        )
        step = np.zeros_like(pull)
        for _ in range(_TARGET_UPDATES):  # each fit's weights are the next one's target weights
            step = linalg.lu_solve(solver, pull + fit.coupling @ step, check_finite=False)
        if not np.isfinite(step).all():
            return fit
        step /= max(1.0, np.abs(step[:count]).max(initial=0) / _TRUST, 2 * abs(step[count]))
        weights, step = self._moved(weights, step)
        return replace(fit, weights=weights, pull=fit.pull - (fit.curvature - fit.coupling) @ step)

    def _moved(self, weights: CriticWeights, step: np.ndarray) -> tuple[CriticWeights, np.ndarray]:
        """The weights after as much of `step` as their bounds allow, and that much of it."""
        warp = weights.warp
        count, units = len(self._columns), len(warp.heights)
        by_parameter, (by_slope,), by_height, by_term = np.split(step, np.cumsum([count, 1, units]))
        parameters = weights.parameters.copy()
        parameters[self._columns] += by_parameter * self._unit
        parameters = self._space.clip(parameters)
        slope = warp.slope * (1 + by_slope)
        heights = np.maximum(warp.heights + by_height * self._spread, 0)
        taken = np.r_[
            (parameters - weights.parameters)[self._columns] / self._unit,
            by_slope,
            (heights - warp.heights) / self._spread,
            by_term,
        ]
        warp = warp.model_copy(update={"slope": float(slope), "heights": heights.tolist()})
        terms = weights.terms + by_term * self._term_units(weights)
        return CriticWeights(parameters, warp, terms), taken


def _precisions(errors: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """Weights by each kind's variance, or rare large errors far from the policy would drown
    the small ones along it, which are all that the actor sees."""
    variance = np.bincount(kinds, errors**2) / np.maximum(np.bincount(kinds), 1)
    largest = variance.max() + 1e-12
    return largest / (variance[kinds] + 0.01 * largest)
