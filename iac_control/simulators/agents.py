"""Controllers as simulators meet them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from iac_control.runtime.controller import Controller

Values = dict[str, np.ndarray]


class Agent(Protocol):
    def reset(self) -> None: ...
    def __call__(self, observation: Values, time: float) -> Mapping[str, Any]: ...


@dataclass(frozen=True)
class Mpc:
    controller: Controller

    def reset(self) -> None:
        self.controller.reset()

    def __call__(self, observation: Values, time: float) -> Mapping[str, Any]:
        return self.controller.step(observation, time).actions
