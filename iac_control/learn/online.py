"""`train_online`: learning against a Gymnasium environment, from a buffer that grows."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from iac_control.errors import InputError, at
from iac_control.learn.policy import Policy
from iac_control.learn.settings import Settings
from iac_control.learn.study import Study
from iac_control.learn.training import Report, one_thread, store, with_initial
from iac_control.logs.log import Log
from iac_control.plant.design import Design
from iac_control.plant.file import as_plant
from iac_control.plant.spec import Plant, spans, stacked, width
from iac_control.runtime.memory import Memory
from iac_control.runtime.readings import ReadingsParser
from iac_control.store.folders import check_target
from iac_control.store.run import RUN, LogRecord, Run

_FIRST_ROUND = 150
_ITERATIONS = 32  # for each round


def train_online(
    plant: str | PathLike[str] | Mapping[str, Any] | Plant,
    environment: gym.Env[Any, Any],
    out: str | PathLike[str],
    *,
    steps: int = 5_000,
    exploration: float = 1.0,
    progress: Report | None = None,
    **settings: Any,
) -> Run:
    """Act, learn from all steps so far, and repeat with twice as many, up to `steps` in all.

    Observations and actions are dictionaries by the plant file's names, or flat arrays in its
    order, states before signals. The reward is minus the cost. The controller explores by a random
    price on its first move, which keeps every limit: never point this at a real plant.
    """
    with at("settings"):
        options = Settings.parse({"method": "obac", "iterations": _ITERATIONS} | settings)
    if steps < _FIRST_ROUND or not 0 <= exploration < np.inf:
        raise InputError(f"give at least {_FIRST_ROUND} steps, and an exploration of 0 or more.")
    checked, folder = as_plant(plant), Path(out)
    check_target(folder, RUN)
    if awaited := [n for n, entry in checked.dynamics.items() if entry.identify is not None]:
        raise InputError(
            f"dynamics.{awaited[0]}: there is no model to act on yet. Write its dynamics with "
            "parameters, or make a log of the environment and use `train`."
        )
    buffer, design = _Buffer(checked, environment, options.seed), Design.initial(checked)
    rounds = int(np.log2(steps / _FIRST_ROUND))
    with one_thread():
        for size in [steps >> halvings for halvings in range(rounds, -1, -1)]:
            log = buffer.grow(design, size, exploration)
            study = Study(with_initial(checked, design.values), log, options)
            result = study.run(None, lambda *_: None)
            design = result.design
            if progress:
                progress("Learning online", size / steps)
    return store(folder, result, log, [LogRecord(name="an environment", sha256=None)])


@dataclass
class _Row:
    time: float
    observed: np.ndarray
    action: np.ndarray
    cost: float = np.nan
    linked: bool = False


class _Buffer:
    def __init__(self, plant: Plant, environment: gym.Env[Any, Any], seed: int) -> None:
        self._plant, self._environment = plant, environment
        self._observed = {n: v for n, v in plant.states.items() if v.measured} | plant.signals
        self._rng, self._rows, self._steps = np.random.default_rng(seed), list[_Row](), 0
        self._note(*environment.reset(seed=seed))
        _check_action_space(plant, environment.action_space)

    def grow(self, design: Design, size: int, exploration: float) -> Log:
        policy, memory, parse = Policy(design), Memory(design), ReadingsParser(design)
        places, limits = (
            spans(self._observed),
            [stacked(design.plant.moves, k) for k in ("min", "max")],
        )
        while self._steps < size:
            row = self._rows[-1]
            readings = parse(
                {name: row.observed[at] for name, at in places.items()}, row.time, None
            )
            nudge = self._rng.normal(size=(1, len(limits[0]))) * exploration * policy.qp.cost_scale
            moves = policy.act(memory.observe(readings), design.vector, nudge * self._rng.random())
            memory.move = np.clip(moves[0], *limits)
            action, row.action = self._pack_action(memory.move[: width(self._plant.actions)])
            memory.move[: len(row.action)] = row.action
            observation, reward, ended, cut, info = self._environment.step(action)
            row.cost, row.linked, self._steps = -float(reward), True, self._steps + 1
            self._note(observation, info)
            if ended or cut:
                self._note(*self._environment.reset())
                memory.reset()
        return self._log()

    def _note(self, observation: Any, info: dict[str, Any]) -> None:
        named = isinstance(observation, Mapping) and set(self._observed) <= set(observation)
        try:
            flat = np.hstack([observation[n] for n in self._observed] if named else observation)
            flat = flat.astype(float)
        except TypeError, ValueError:
            flat = np.empty(0)
        if flat.shape != (width(self._observed),) or not np.isfinite(flat).all():
            raise InputError(
                f"the environment's observation is {observation!r:.100}. It must hold finite "
                f"values for {', '.join(self._observed)}, by name or flat in that order."
            )
        time = float(info.get("time", len(self._rows) * self._plant.sample_time))
        self._rows.append(_Row(time, flat, np.full(width(self._plant.actions), np.nan)))

    def _pack_action(self, action: np.ndarray) -> tuple[Any, np.ndarray]:
        """Return `action` as an element of the action space, and the values that it then has."""
        space = self._environment.action_space
        if not isinstance(space, gym.spaces.Dict):
            element = _cast_to_space(action, space)
            return element, element.ravel().astype(float)
        elements = {
            name: _cast_to_space(action[columns], space[name])
            for name, columns in spans(self._plant.actions).items()
        }
        return elements, np.concatenate([*elements.values()], axis=None, dtype=float)

    def _log(self) -> Log:
        time, observed, actions, cost, linked = map(
            np.array, zip(*(vars(r).values() for r in self._rows), strict=True)
        )
        measured = stacked(self._plant.states, "measured").astype(bool)
        states = np.full((len(time), len(measured)), np.nan)
        states[:, measured], signals = np.split(observed, [measured.sum()], axis=1)
        return Log(
            time, states, actions, signals, linked, None if self._plant.cost.formula else cost
        )


def _check_action_space(plant: Plant, space: gym.Space[Any]) -> None:
    """Raise `InputError` unless `space` has a floating-point `Box` entry for each action entry."""

    def count_entries(box: gym.Space[Any]) -> int:
        return box.low.size if isinstance(box, gym.spaces.Box) and box.low.dtype.kind == "f" else 0

    sizes = {name: action.width for name, action in plant.actions.items()}
    if isinstance(space, gym.spaces.Dict):
        is_valid = {name: count_entries(box) for name, box in space.items()} == sizes
    else:
        is_valid = count_entries(space) == width(plant.actions)
    if not is_valid:
        raise InputError(
            f"the environment's action_space is {space!r:.100}. Expected a Dict of floating-point "
            f"Boxes with the sizes {sizes}, or one such Box with {width(plant.actions)} entries."
        )


def _cast_to_space(values: np.ndarray, box: Any) -> np.ndarray:
    """Return `values` with the shape and dtype of `box`, and within its bounds."""
    return np.asarray(np.clip(values.reshape(box.shape), box.low, box.high), dtype=box.dtype)
