"""The iAC paper's CityLearn task for a peer: one agent for all buildings, on July repeated."""

import json
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from task import Episode, spend

from iac_control.simulators.agents import Values
from iac_control.simulators.citylearn import running
from iac_control.simulators.citylearn.buildings import read_buildings
from iac_control.simulators.citylearn.stores import Simulated


class DistrictTask:
    discount = 0.99

    def __init__(self) -> None:
        self.method, _, data, seed, budget, logged, scored = sys.argv[1:]
        self.seed, self._budget = int(seed), float(budget)
        self._buildings = buildings = read_buildings(Path(data))
        self._hours = running.hours_of(int(scored), 7, repeat=True)
        reach = np.concatenate([building.reach for building in buildings])
        self.limits = -reach, reach
        rules = list(map(running.RuleBased, buildings))
        hours = running.hours_of(int(logged) + 1, 7, repeat=True)
        course = list(running.run(Simulated(buildings), buildings, rules, hours))
        seen = [_flat(hour.meters, count + 1) for count, hour in enumerate(course[:-1])]
        actions = [np.hstack([v for a in hour.actions for v in a.values()]) for hour in course[1:]]
        costs = [sum(m["bought"].clip(0) ** 3 for m in hour.meters) for hour in course[1:]]
        self.episodes = [Episode(np.array(seen), np.array(actions), np.array(costs))]

    def run(self, learn: Callable[[], int], act: Callable[[np.ndarray], np.ndarray]) -> None:
        """Prints each figure's best over the checkpoints, as JSON."""
        scores, steps = spend(self._budget, learn, lambda: self._score(act))
        best = {name: min(score[name] for score in scores) for name in scores[0]}
        print(json.dumps({"ratios": best, "steps": steps}))

    def _score(self, act: Callable[[np.ndarray], np.ndarray]) -> dict[str, float]:
        district, ends = Simulated(self._buildings), [len(b.reach) for b in self._buildings]
        commands, energy = np.zeros(sum(ends)), []
        for hour in self._hours.tolist():
            parts = np.split(commands, np.cumsum(ends)[:-1])
            meters = district.step(hour, [{"fill": p[:-1], "charge": p[-1]} for p in parts])
            energy.append([reading["bought"].item() for reading in meters])
            commands = np.clip(np.nan_to_num(act(_flat(meters, hour + 1))), *self.limits)
        ruled = running.ruled(self._buildings, self._hours)
        return running.ratios(np.array(energy)[running.SETTLING :], ruled[running.SETTLING :])


def _flat(meters: list[Values], hour: int) -> np.ndarray:
    """Every meter, and the hour of the day."""
    return np.hstack([*(v for m in meters for v in m.values()), np.arange(24) == hour % 24])
