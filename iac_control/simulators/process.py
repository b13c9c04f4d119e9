"""A temperature loop of process control: nonlinear, partly measured, and run by a PI controller."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from iac_control.simulators.agents import Agent, Values
from iac_control.simulators.base import Simulator

_SUBSTEPS = 4
_SETPOINT_CHANCE = 1 / 80  # of a new setpoint, at each sample
_STEP_TEST = 300


@dataclass
class Pi:
    """A PI controller in velocity form, which cannot wind up. It starts from any read-back."""

    action: str
    gain: float
    reset_time: float
    """In samples."""
    first: float
    limits: tuple[float, float]

    def reset(self) -> None:
        self._output, self._error = self.first, 0.0

    def __call__(self, observation: Values, time: float) -> dict[str, float]:
        error = float(observation["setpoint"][0] - observation["temperature"][0])
        change = self.gain * (error - self._error + error / self.reset_time)
        in_force = float(np.ravel(observation.get(self.action, self._output))[0])
        self._output, self._error = float(np.clip(in_force + change, *self.limits)), error
        return {self.action: self._output}


class Process(Simulator):
    """Only the temperature, the first of the true states, is measured, and with noise.

    Disturbances wander at random, and setpoints change in steps that are not announced. The cost
    is the squared error of the true temperature, plus `move_price` times the squared move.
    """

    log_runs, log_steps = 1, 3_000
    score_runs, score_steps, settling = 4, 600, 20
    at_rest: ClassVar[tuple[float, ...]]
    """True states near the steady state under `usual_action`."""
    usual_action: ClassVar[float]
    disturbances: ClassVar[dict[str, tuple[float, float, float]]]
    """The mean, the deviation and the memory in samples. The plant file names the measured ones."""
    setpoints: ClassVar[tuple[float, float]]
    noise: ClassVar[float]
    move_price: ClassVar[float]

    @abstractmethod
    def _rates(self, x: np.ndarray, action: float, outside: np.ndarray) -> np.ndarray:
        """The true states' change per second."""

    def baseline(self) -> Agent:
        """PI by Skogestad's SIMC rule, on a first-order fit to a step test without noise."""
        ((name, action),) = self.plant.actions.items()
        calm, step = self._statistics[0], (action.max - action.min) / 50
        path = [np.array(self.at_rest)]
        for held in [self.usual_action] * _STEP_TEST + [self.usual_action + step] * _STEP_TEST:
            path.append(self._integrate(path[-1], held, calm))
        rise = np.array(path)[_STEP_TEST:, 0] - path[_STEP_TEST][0]
        early, late = np.interp(
            [0.283, 0.632], np.maximum.accumulate(rise / rise[-1]), range(len(rise))
        )
        lag = 1.5 * (late - early)
        delay = max(late - lag, 0) + 0.5  # sampling adds half a sample
        gain = lag / (rise[-1] / step * 2 * delay)
        return Pi(name, gain, min(lag, 8 * delay), self.usual_action, (action.min, action.max))

    @property
    def _statistics(self) -> np.ndarray:
        return np.array(list(self.disturbances.values())).T

    def _begin(self) -> None:
        self._x, self._outside = np.array(self.at_rest), self._statistics[0]
        self._setpoint, self._last = self.at_rest[0], self.usual_action

    def _observe(self) -> Values:
        values = dict(zip(self.disturbances, self._outside, strict=True))
        values |= {
            "setpoint": self._setpoint,
            "temperature": self.np_random.normal(self._x[0], self.noise),
        }
        return {
            name: np.array([values[name]]) for name in {**self.plant.states, **self.plant.signals}
        }

    def _advance(self, action: Values) -> float:
        ((name, limits),) = self.plant.actions.items()
        applied, rng = float(np.clip(action[name][0], limits.min, limits.max)), self.np_random
        cost = (self._x[0] - self._setpoint) ** 2 + self.move_price * (applied - self._last) ** 2
        self._x, self._last = self._integrate(self._x, applied, self._outside), applied
        mean, deviation, memory = self._statistics
        kept = np.exp(-1 / memory)
        shock = rng.normal(size=len(mean)) * deviation * np.sqrt(1 - kept**2)
        self._outside = np.clip(
            mean + kept * (self._outside - mean) + shock, mean - 3 * deviation, mean + 3 * deviation
        )
        if rng.random() < _SETPOINT_CHANCE:
            self._setpoint = rng.uniform(*self.setpoints)
        return cost

    def _integrate(self, x: np.ndarray, action: float, outside: np.ndarray) -> np.ndarray:
        step = self.plant.sample_time / _SUBSTEPS
        for _ in range(_SUBSTEPS):  # the midpoint rule
            x = x + step * self._rates(
                x + step / 2 * self._rates(x, action, outside), action, outside
            )
        return x
