"""Relative pessimism (Cheng et al., 2022), as iAC uses it, and its weighting along the horizon."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from iac_control.learn.method import Method
from iac_control.learn.tensors import TORCH
from iac_control.plant.algebra import Symbol
from iac_control.plant.backend import Array, Backend
from iac_control.plant.layout import Layout, Reader, Situation

BETAS = (300.0, 30.0, 3_000.0)
MODEL_FREE_BETA = 3.0


class RelativePessimism(Method):
    """The critic doubts the policy's advantage; the actor heeds the models that doubt it most."""

    acts_when_greedy = True

    def __init__(self, beta: float) -> None:
        self._beta, self.pessimism = beta, 1 / beta

    def settings(self) -> dict[str, float]:
        return {"beta": self._beta}

    def emphasis(self, regrets: np.ndarray) -> np.ndarray:
        weights = np.exp(np.clip((regrets - regrets.mean()) * BETAS[0] / self._beta, -1.5, 1.5))
        return weights / weights.mean()


@dataclass(frozen=True)
class WeightedLayout(Layout):
    """W-iAC: what a parameter does at step k of a plan counts decay ** k in its gradient."""

    decay: float

    def readers(self, symbols: Sequence[Symbol]) -> list[tuple[list[Symbol], Reader]]:
        return [
            (group, self._weighted(group, read) if group[0].name in self.shapes else read)
            for group, read in super().readers(symbols)
        ]

    def _weighted(self, symbols: list[Symbol], read: Reader) -> Reader:
        weights = TORCH.constant([self.decay ** max(symbol.step or 0, 0) for symbol in symbols])

        def weighted(xp: Backend, situation: Situation, parameters: Array) -> Array:
            values = read(xp, situation, parameters)
            return values.detach() + (values - values.detach()) * weights if xp is TORCH else values

        return weighted
