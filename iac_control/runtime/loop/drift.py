"""The errors that show a plant has changed. Training and the loop measure them with this code."""

from dataclasses import replace

import numpy as np

from iac_control.model.estimator import Estimator
from iac_control.plant.backend import NUMPY
from iac_control.plant.design import Design
from iac_control.plant.layout import Situation
from iac_control.plant.program import Program
from iac_control.plant.spec import stacked
from iac_control.runtime.move import Move

_SPIKE = 3.0  # limits: no error counts for more, so one alone raises no alarm
_CLEARS = 0.8  # of the limit


def outlook(move: Move) -> np.ndarray:
    """The signals that `move` was planned with, at steps 1 to N."""
    return move.situation.signals[0, move.situation.states.shape[1] :]


class OneStep:
    """What the model and the cost formula say about one transition."""

    def __init__(self, design: Design) -> None:
        self._design, self._estimator = design, Estimator(design)
        self.measured = stacked(design.plant.states, "measured") != 0
        cost = design.equations.cost
        self._cost = None if cost is None else Program([cost], design.layout)

    def acted(self, move: Move, applied: np.ndarray) -> Situation:
        """The situation of `move`, with the actions that were really applied."""
        auxiliary = self._design.plant.auxiliary
        planned = [np.ravel(move.plan[name][0]) for name in auxiliary if move.plan]
        moves = np.concatenate([applied, *(planned or [self._design.means(auxiliary)])])
        return move.situation.after(NUMPY, moves[None])

    def expected(self, move: Move, applied: np.ndarray) -> np.ndarray:
        """The measured states and the signals, one sample after `move`."""
        states = self._estimator.predict(self.acted(move, applied))[0, self.measured]
        return np.r_[states, outlook(move)[0]]

    def model_error(self, acted: Situation, after: Situation, measured: np.ndarray) -> np.ndarray:
        """Without the bias correction, which would learn a change and so hide it."""
        predicted = self._estimator.predict(self._happened(acted, after)) - acted.bias
        return measured - predicted[:, self.measured]

    def cost(self, acted: Situation, after: Situation) -> np.ndarray | None:
        """None for a plant whose cost is a logged column."""
        if self._cost is None:
            return None
        states = NUMPY.concat([acted.states, after.states[:, -1:]])
        return self._cost(replace(self._happened(acted, after), states=states), None, NUMPY)[:, 0]

    def _happened(self, acted: Situation, after: Situation) -> Situation:
        return acted.facing(NUMPY, after.signals[:, self._design.layout.lags])

    def bellman_residual(
        self, cost: np.ndarray, cost_to_go: np.ndarray, next_cost_to_go: np.ndarray
    ) -> np.ndarray:
        """By how much a step turned out dearer than the critic had said."""
        return cost + self._design.plant.cost.discount * next_cost_to_go - cost_to_go


class RunningRms:
    """Each error's root mean square over about `memory` cycles, as a share of its limit."""

    def __init__(self, limits: np.ndarray, memory: int) -> None:
        self._limits, self._weight = limits, 1 / memory
        self._square = np.zeros_like(limits)
        self.alarms = np.zeros(len(limits), dtype=bool)

    @property
    def level(self) -> np.ndarray:
        return np.sqrt(self._square)

    def add(self, errors: np.ndarray) -> None:
        """An error that is NaN is not known, and changes nothing."""
        square = np.minimum(np.abs(errors / self._limits), _SPIKE) ** 2
        self._square += self._weight * np.nan_to_num(square - self._square)
        self.alarms = self.level > np.where(self.alarms, _CLEARS, 1.0)
