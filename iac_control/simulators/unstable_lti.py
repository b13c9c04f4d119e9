"""Gros and Zanon's unstable plant, whose one-sided noise pushes a state over its limit."""

import numpy as np

from iac_control.simulators.agents import Values
from iac_control.simulators.base import Simulator

_A, _B = np.array([[0.9, 0.35], [0.0, 1.1]]), np.array([0.0813, 0.2])
_LOWER, _UPPER, _PENALTY = np.array([0.0, -1.0]), np.array([1.0, 1.0]), 50.0


class UnstableLti(Simulator):
    name = "unstable-lti"
    log_runs, log_steps = 10, 100
    score_runs, score_steps = 20, 100

    def _begin(self) -> None:
        self._x = np.array([0.0, 0.15])

    def _observe(self) -> Values:
        return {"x": self._x.copy()}

    def _advance(self, action: Values) -> float:
        x, u = self._x, float(np.clip(action["u"][0], -1, 1))
        outside = np.maximum(_LOWER - x, 0) + np.maximum(x - _UPPER, 0)
        self._x = _A @ x + _B * u + [self.np_random.uniform(-0.1, 0), 0]
        return 0.5 * x @ x + 0.25 * u**2 + _PENALTY * outside.sum()
