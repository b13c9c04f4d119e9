"""A peer's task: a log as flat arrays, a budget of processor time, and a score on the simulator.

Run in the peers' environment. Each peer is scored at three points of its budget and keeps the
best, a choice that it could not make without the plant.
"""

import csv
import json
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from iac_control.plant.spec import spans, stacked
from iac_control.simulators import simulator
from iac_control.simulators.agents import Values
from iac_control.simulators.closed_loop import SCORING_SEED, score

_CHECKPOINTS = 3


@dataclass(frozen=True)
class Episode:
    observations: np.ndarray
    actions: np.ndarray
    costs: np.ndarray


def spend(budget: float, learn: Callable[[], int], score: Callable[[], Any]) -> tuple[list, int]:
    """The score after each part of the budget, and how many steps were taken."""
    scores, steps = [], 0
    for _ in range(_CHECKPOINTS):
        until = time.process_time() + budget / _CHECKPOINTS
        while time.process_time() < until:
            steps += learn()
        scores.append(score())
    return scores, steps


class Task:
    def __init__(self) -> None:
        self.method, name, log, seed, budget = sys.argv[1:]
        self.simulator, self.seed, self._budget = simulator(name), int(seed), float(budget)
        plant = self.simulator.plant
        self.discount = plant.cost.discount
        self._observed, self._actions = {**plant.states, **plant.signals}, plant.actions
        self.limits = stacked(plant.actions, "min"), stacked(plant.actions, "max")
        with Path(log).open(newline="") as file:
            runs: dict[str | None, list[dict[str, str]]] = {}
            for row in csv.DictReader(file):
                runs.setdefault(row.get(plant.log.episode), []).append(row)
        groups = [
            [column for name, entry in variables.items() for column in entry.columns(name)]
            for variables in (self._observed, self._actions)
        ]
        self.episodes = [
            Episode(
                *(np.array([[float(r[c]) for c in g] for r in rows]) for g in [*groups, ["cost"]])
            )
            for rows in runs.values()
        ]

    def run(self, learn: Callable[[], int], act: Callable[[np.ndarray], np.ndarray]) -> None:
        """`learn` takes a few steps and returns how many. Prints the result as JSON."""
        self._act = act
        costs, steps = spend(
            self._budget, learn, lambda: score(self.simulator, self, SCORING_SEED + self.seed)
        )
        print(json.dumps({"cost": min(costs), "costs": costs, "steps": steps}))

    def reset(self) -> None:
        """No peer has a memory."""

    def __call__(self, observation: Values, _: float) -> Values:
        flat = np.concatenate([observation[name] for name in self._observed])
        action = np.clip(np.nan_to_num(self._act(flat)), *self.limits)
        return {name: action[columns] for name, columns in spans(self._actions).items()}
