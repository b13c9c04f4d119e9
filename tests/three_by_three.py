"""A random 3x3 process with dead times, under PI control: the truth for identification."""

from dataclasses import dataclass

import numpy as np

from iac_control import Controller
from iac_control.logs.log import Log
from iac_control.plant.file import check_plant
from iac_control.plant.spec import Plant

LEVEL, REST = np.array([50.0, 120.0, 8.0]), np.array([40.0, 50.0, 60.0])


@dataclass
class Process:
    """Each pair is a gain, a time constant and a dead time, with times in samples."""

    gain: np.ndarray
    lag: np.ndarray
    delay: np.ndarray

    @staticmethod
    def random(rng: np.random.Generator) -> Process:
        gain = rng.uniform(0.3, 0.6, (3, 3)) * rng.choice([-1, 1], (3, 3))
        np.fill_diagonal(gain, rng.uniform(1.2, 2.0, 3) * rng.choice([-1, 1], 3))
        delay = rng.integers(0, 16, (3, 3))
        delay.flat[rng.integers(9)] = 15
        return Process(gain, rng.uniform(5, 30, (3, 3)), delay)

    def __post_init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._parts, self._past = np.zeros((3, 3)), np.zeros((self.delay.max() + 1, 3))

    def step(self, actions: np.ndarray) -> np.ndarray:
        """The outputs one sample later."""
        self._past = np.vstack([actions - REST, self._past[:-1]])
        pole = np.exp(-1 / self.lag)
        arriving = self._past[self.delay, np.arange(3)]
        self._parts = pole * self._parts + (1 - pole) * self.gain * arriving
        return LEVEL + self._parts.sum(axis=1)

    def log(
        self, rng: np.random.Generator, rows: int = 6000, noise: float = 0.1, drift: float = 0.0
    ) -> Log:
        """Three PI loops, whose setpoints each move within 5 of their level every 150 samples.

        `noise` is the sensors' deviation, and `drift` that of a slow load on each action.
        """
        self.reset()
        reset_time = self.lag.diagonal()
        strength = reset_time / self.gain.diagonal() / (2.5 * self.delay.max(axis=1) + 15)
        outputs, setpoint, summed, load = LEVEL, LEVEL, np.zeros(3), np.zeros(3)
        states, actions = np.empty((rows, 3)), np.empty((rows, 3))
        for row in range(rows):
            setpoint = np.where(rng.random(3) < 1 / 150, LEVEL + rng.uniform(-5, 5, 3), setpoint)
            states[row] = outputs + noise * rng.normal(size=3)
            summed += (error := setpoint - states[row])
            actions[row] = REST + strength * (error + summed / reset_time)
            load = 0.99 * load + drift * np.sqrt(1 - 0.99**2) * rng.normal(size=3)
            outputs = self.step(actions[row] + load)
        linked = np.arange(rows) < rows - 1
        return Log(np.arange(rows, dtype=float), states, actions, np.empty((rows, 0)), linked)

    def upset(self, controller: Controller) -> np.ndarray:
        """The outputs' distances from their level, after unmeasured steps in loads and outputs."""
        self.reset()
        outputs, names, distances = LEVEL, list(controller.plant.states), []
        for step in range(600):
            measured = dict(zip(names, np.split(outputs, len(names)), strict=True))
            move = controller.step(measured if step else {**measured, "u": REST})
            outputs = self.step(move.actions["u"] + np.array([2, -2, 1])) + np.array([0, 1, -1])
            distances.append(np.abs(outputs - LEVEL))
        return np.array(distances)


def process_plant(vector: bool) -> Plant:
    """An MPC that holds the outputs at their level, as one vector state or as three scalars."""
    outputs = ["y"] if vector else ["y1", "y2", "y3"]
    levels = [LEVEL.tolist()] if vector else LEVEL.tolist()
    misses = " + ".join(f"sum_squares({name} - {name}_set)" for name in outputs)
    cost = f"{misses} + sum_squares(u - prev(u))"
    return check_plant(
        {
            "format": 1,
            "name": "three-by-three",
            "sample_time": "1s",
            "states": {name: {"size": 3} if vector else {} for name in outputs},
            "actions": {"u": {"size": 3, "min": 0, "max": 100}},
            "constants": {f"{n}_set": level for n, level in zip(outputs, levels, strict=True)},
            "dynamics": {name: {"identify": ["u"]} for name in outputs},
            "mpc": {"horizon": 40, "stage": cost},
            "cost": {"formula": cost},
        }
    )
