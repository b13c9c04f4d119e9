"""Which parameters are tuned, and the natural size of a step in each."""

from dataclasses import dataclass

import numpy as np

from iac_control.learn.experience import Experience
from iac_control.learn.policy import Policy
from iac_control.learn.replay import Rollouts
from iac_control.model.parameters import fitted_names
from iac_control.plant.design import Design

EFFECT = 0.1  # of a working range
_FACTOR = 4.0
_PROBES = 12
_STEPS = 6


def tuned_names(design: Design) -> list[str]:
    """All parameters but those that are fitted, unless there are no others; `tune` overrides."""
    parameters, fitted = design.plant.parameters, set(fitted_names(design))
    only_fitted = fitted == set(parameters)
    equations = design.equations
    planning = [p for state in equations.dynamics.values() for p in state]
    planning += [p for rule in equations.rules.values() for part in rule for p in part.entries]
    return [
        name
        for name in design.parameters_in([*planning, equations.stage, equations.terminal])
        if (
            only_fitted or name not in fitted
            if parameters[name].tune is None
            else parameters[name].tune
        )
    ]


@dataclass(frozen=True)
class Space:
    """The tuned entries of the parameter vector, those of small parameters first."""

    columns: np.ndarray
    unit: np.ndarray
    """For each, about the change that moves the closed loop by a tenth of its range."""
    lower: np.ndarray
    upper: np.ndarray
    """Bounds on the whole vector."""

    def clip(self, vector: np.ndarray) -> np.ndarray:
        return np.clip(vector, self.lower, self.upper)


class Probe:
    """Finds units by trying changes, since a derivative is zero wherever a limit binds."""

    def __init__(
        self,
        experience: Experience,
        policy: Policy,
        vector: np.ndarray,
        start: Rollouts,
        rng: np.random.Generator,
    ) -> None:
        self._experience, self._policy, self._design = experience, policy, policy.design
        self._vector, self._start = np.tile(vector, (len(start.rows), 1)), start
        self._signs, self._seed = rng.choice([-1.0, 1.0], self._vector.shape), rng.integers(1 << 62)
        self._before = self._respond(self._vector)

    def space(self, earlier: Space | None = None) -> Space:
        """Against an `earlier` space, units only shrink: a parameter that has lost its effect
        must not be sent further off."""
        design, (lower, upper) = self._design, self._design.bounds
        names = sorted(self._policy.free, key=lambda name: design.values[name].size)
        places = [np.r_[design.layout.parameters[name]] for name in names]
        units: list[float] = []
        for columns in places:
            guess = float(np.sqrt(np.mean(design.vector[columns] ** 2))) or 1.0
            most = float(np.max((upper - lower)[columns])) / 4 or 1.0
            if earlier:
                guess = most = earlier.unit[len(units)]
            units += [self._unit(columns, min(guess, most), most)] * len(columns)
        return Space(np.r_[(), *places].astype(np.int64), np.array(units), lower, upper)

    def _unit(self, columns: np.ndarray, guess: float, most: float) -> float:
        tried, size = {guess: self._effect(columns, guess)}, guess
        grow = tried[guess] < EFFECT
        factor = _FACTOR if grow else 1 / _FACTOR
        while len(tried) < _PROBES and (tried[size] < EFFECT) == grow and size * factor <= most:
            size *= factor
            tried[size] = self._effect(columns, size)
        sizes = sorted(tried)
        effects = np.maximum.accumulate([tried[size] for size in sizes])
        if effects[-1] < 1e-6:
            return guess
        # An effect that levels off below the aim is met half way.
        levels_off = effects[-1] < EFFECT and len(tried) == _PROBES
        aim = effects[-1] / 2 if levels_off else EFFECT
        return float(np.interp(aim, np.r_[0, effects], np.r_[0, sizes]))

    def _effect(self, columns: np.ndarray, size: float) -> float:
        changed, before, bounds = self._vector.copy(), self._before, self._design.bounds
        if np.all(changed[0, columns] == bounds[0][columns]):
            # At a price of zero the least change breaks a tie, and says nothing of the scale.
            changed[:, columns] += size
            before = self._respond(np.clip(changed, *bounds))
        changed[:, columns] += size * self._signs[:, columns]
        after = self._respond(np.clip(changed, *bounds))
        shifts = [np.sqrt(np.mean((a - b) ** 2)) for a, b in zip(after, before, strict=True)]
        return float(np.nan_to_num(np.max(shifts), nan=1e3, posinf=1e3))

    def _respond(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The actions of a short replay, and the states where it ends, in working ranges."""
        experience, policy, design = self._experience, self._policy, self._design
        now, rng = self._start, np.random.default_rng(self._seed)
        moves = [policy(now.known, parameters)]
        for _ in range(min(experience.lookahead, _STEPS)):
            now = experience.replay.step(now, moves[-1], experience.next_rows(now, rng)).after
            moves.append(policy(now.known, parameters))
        actions = policy.actions(np.vstack(moves)) / design.scales(design.plant.actions)
        return actions, now.actual[:, -1] / design.scales(design.plant.states)
