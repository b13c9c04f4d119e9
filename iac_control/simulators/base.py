"""What every benchmark plant offers: a Gymnasium environment in its plant file's names."""

from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

from iac_control.plant.design import Design
from iac_control.plant.file import load_plant
from iac_control.plant.spec import Plant
from iac_control.runtime.controller import Controller
from iac_control.simulators.agents import Agent, Mpc, Values


class Simulator(gym.Env[Any, Any]):
    """The reward is minus the true cost. `info["time"]` is the time in seconds since 1970."""

    name: ClassVar[str]
    start_time: ClassVar[float] = 0.0
    log_runs: ClassVar[int]
    log_steps: ClassVar[int]
    """The benchmark's log: so many runs of so many steps."""
    score_runs: ClassVar[int]
    score_steps: ClassVar[int]
    settling: ClassVar[int] = 0
    """The benchmark's score: the mean cost over so many runs, less the first steps of each."""

    def __init__(self) -> None:
        plant, self._steps = self.plant, 0
        self.observation_space = gym.spaces.Dict(
            {
                name: gym.spaces.Box(-np.inf, np.inf, (variable.width,), np.float64)
                for name, variable in {**plant.states, **plant.signals}.items()
            }
        )
        self.action_space = gym.spaces.Dict(
            {
                name: gym.spaces.Box(*action.limits((action.width,)), dtype=np.float64)
                for name, action in plant.actions.items()
            }
        )

    @property
    def plant_file(self) -> Path:
        return Path(__file__).with_name(f"{self.name.replace('-', '_')}.toml")

    @cached_property
    def plant(self) -> Plant:
        return load_plant(self.plant_file)

    def baseline(self) -> Agent:
        """The controller that the benchmark's log is made under: by default, the initial MPC."""
        return Mpc(Controller(Design.initial(self.plant), "piqp"))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Values, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps = 0
        self._begin()
        return self._observe(), self._info()

    def step(self, action: Mapping[str, Any]) -> tuple[Values, float, bool, bool, dict[str, Any]]:
        cost = self._advance({name: np.atleast_1d(value) for name, value in action.items()})
        self._steps += 1
        return self._observe(), -float(cost), False, False, self._info()

    def _info(self) -> dict[str, Any]:
        return {"time": self.start_time + self._steps * self.plant.sample_time}

    @abstractmethod
    def _begin(self) -> None:
        """Draw the first state."""

    @abstractmethod
    def _observe(self) -> Values:
        """The measured states and the signals."""

    @abstractmethod
    def _advance(self, action: Values) -> float:
        """Apply `action` for one sample time, and return the cost."""
