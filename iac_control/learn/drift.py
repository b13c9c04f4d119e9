"""Calibrating the drift alarms, on held-out rows and on replays under the learned policy."""

import numpy as np
from scipy import signal, special

from iac_control.learn.critic import CriticWeights
from iac_control.learn.learner import Learner
from iac_control.plant.backend import NUMPY
from iac_control.plant.layout import Situation
from iac_control.plant.spec import labels
from iac_control.runtime.loop.drift import OneStep
from iac_control.store.drift import DriftLimits

MEMORY = 50
_CHANCE = 1e-6  # that an error's running mean square is above its limit, at any one cycle
_MARGIN = 1.25  # over the worst that the log itself shows
_FLOOR = 0.005  # of a state's range or the cost's spread: what rounding on a wire may add
_EFFORT = 8_000  # QP variables in all the transitions that the critic is asked about
_MOST_ROWS, _MOST_SOLVED, _FEWEST_SOLVED, _ROLLOUTS = 2_000, 320, 16, 4


def calibrate(
    learner: Learner, rows: np.ndarray, vector: np.ndarray, weights: CriticWeights
) -> DriftLimits:
    """Limits that hold both under the logged controller, as in advisory mode, and under ours."""
    errors = _Errors(learner, vector, weights)
    design, tape, model = learner.policy.design, learner.experience.replay.tape, errors.model
    rows = rows[-_MOST_ROWS:]
    acted = tape.situations(rows).after(NUMPY, tape.moves(rows))
    measured = tape.states[rows + 1][:, model.measured]
    misses = [model.model_error(acted, tape.history(rows + 1), measured)[:, None]]
    residuals = []
    if (count := min(_EFFORT // learner.policy.qp.size, _MOST_SOLVED)) >= _FEWEST_SOLVED:
        residuals.append(errors.logged(rows[-count:], acted[-count:]))
        if design.plant.cost.formula:
            replayed = errors.replayed(count // _ROLLOUTS)
            misses.append(replayed[0])
            residuals.append(replayed[1])

    states = {name: state for name, state in design.plant.states.items() if state.measured}
    floors, least = _FLOOR * design.scales(states), _FLOOR * learner.experience.spread
    bellman = max((_limit(series) for series in residuals), default=0.0)
    return DriftLimits(
        memory=MEMORY,
        model_error={
            name: max(floors[entry], *(_limit(series[..., entry]) for series in misses))
            for entry, name in enumerate(labels(states))
        },
        bellman_residual=max(bellman, least) if bellman else None,
    )


class _Errors:
    """Series of errors, with time along the first axis and trajectories along the second."""

    def __init__(self, learner: Learner, vector: np.ndarray, weights: CriticWeights) -> None:
        self._learner, self._vector, self._weights = learner, vector, weights
        self._replay, self.model = learner.experience.replay, OneStep(learner.policy.design)

    def logged(self, rows: np.ndarray, acted: Situation) -> np.ndarray:
        after, cost = self._replay.tape.situations(rows + 1), self._replay.logged(rows)[0]
        later = self._cost_to_go(self._acted(after))
        return self.model.bellman_residual(cost, self._cost_to_go(acted), later)[:, None]

    def replayed(self, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """Model errors and Bellman residuals, on several models of the ensemble."""
        experience, model, rng = self._learner.experience, self.model, np.random.default_rng(0)
        now, misses, residuals = experience.fresh(_ROLLOUTS, rng), [], []
        value = self._cost_to_go(acted := self._acted(now.known))
        for _ in range(steps):
            step = self._replay.step(now, acted.moves[:, -1], experience.next_rows(now, rng))
            measured = step.after.actual[:, -1][:, model.measured]
            misses.append(model.model_error(acted, step.after.known, measured))
            now = experience.renewed(step.after, rng)
            restarted = np.any(now.actual != step.after.actual, axis=(1, 2))
            later = self._cost_to_go(acted := self._acted(now.known))
            residual = model.bellman_residual(step.cost, value, later)
            residuals.append(np.where(restarted, np.nan, residual))
            value = later
        return np.array(misses), np.array(residuals)

    def _acted(self, situation: Situation) -> Situation:
        return situation.after(NUMPY, self._learner.policy.act(situation, self._vector))

    def _cost_to_go(self, acted: Situation) -> np.ndarray:
        value, solved = self._learner.critic.q(self._weights, acted)
        return np.where(solved, value, np.nan)


def _limit(errors: np.ndarray) -> float:
    """The running RMS that such errors hardly ever reach; 0 if they are too few to say.

    Its square over the mean square seen here is taken as F-distributed. Both have fewer degrees
    of freedom where the squares are heavy-tailed or come in runs, so a short log sets wide limits.
    """
    squares = errors.T[np.isfinite(errors.T)] ** 2
    if len(squares) < 8 or not (mean := squares.mean()):
        return 0.0
    centred = squares / mean - 1
    lags = np.arange(1, min(MEMORY, len(squares) // 4))
    runs = sum(2 * (1 - k / (len(lags) + 1)) * (centred[k:] @ centred[:-k]) for k in lags)
    variance = max(2.0, (centred @ centred + max(runs, 0.0)) / len(squares))
    freedom = np.maximum(2 * np.array([2 * MEMORY, len(squares)]) / variance, [2.0, 8.0])
    expected = mean * special.fdtri(*freedom, 1 - _CHANCE)
    seen = signal.lfilter([1 / MEMORY], [1, 1 / MEMORY - 1], squares).max()
    return float(max(np.sqrt(expected), _MARGIN * np.sqrt(seen)))
