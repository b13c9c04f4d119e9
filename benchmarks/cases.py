"""The benchmark plants with something changed: their model, their parameters or their log."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from iac_control.plant.file import read_toml
from iac_control.simulators import Simulator
from iac_control.simulators.agents import Agent, Values


def tables(simulator: Simulator) -> dict[str, Any]:
    return read_toml(simulator.plant_file)


def poor_model(simulator: Simulator) -> dict[str, Any]:
    """A model that is wrong in a way that no parameter can mend."""
    plant = tables(simulator)
    if simulator.name == "supply-chain":  # it takes a fifth of each shipment to be lost
        plant["constants"]["arrives"] = (0.8 * np.array(plant["constants"]["arrives"])).tolist()
    else:  # the initial A and B, fixed
        for name in ("A", "B"):
            plant["constants"][name] = plant["parameters"].pop(name)["init"]
    return plant


def per_stage(simulator: Simulator) -> dict[str, Any]:
    """The unstable plant with its shifts and prices learned for each step of the horizon."""
    plant = tables(simulator)
    for name in ("lower_shift", "upper_shift", "state_price", "input_price"):
        plant["parameters"][name]["vary"] = "stage"
    return plant


@dataclass
class Erratic:
    """The supply chain's controller with random errors: it buys more or less, and moves less."""

    agent: Agent
    rng: np.random.Generator = field(default_factory=np.random.default_rng)

    def reset(self) -> None:
        self.agent.reset()

    def __call__(self, observation: Values, time: float) -> Values:
        move = self.agent(observation, time)
        return {
            "buy": np.clip(move["buy"] + self.rng.normal(0, 0.3, 2), 0, 2),
            **{n: move[n] * self.rng.uniform(0.6, 1, len(move[n])) for n in ("ship", "sell")},
        }


@dataclass
class Manual:
    """A loop left in manual: its action never moves."""

    actions: dict[str, float]

    def reset(self) -> None:
        pass

    def __call__(self, observation: Values, time: float) -> dict[str, float]:
        return self.actions
