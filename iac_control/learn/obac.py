"""OBAC (Luo et al., 2024): follow the logged action wherever the logged behaviour looks better."""

from dataclasses import dataclass

import numpy as np
import torch

from iac_control.learn.critic import Critic, CriticWeights
from iac_control.learn.experience import Experience
from iac_control.learn.method import Method, Penalty
from iac_control.learn.policy import Policy
from iac_control.learn.tensors import TORCH, tensors
from iac_control.plant.backend import NUMPY
from iac_control.plant.layout import Situation
from iac_control.plant.program import Program
from iac_control.plant.spec import width

CLONINGS = (0.1, 1.0, 0.01)
_BATCH = 32
_ROUNDS = 25
_RIDGE = 1e-3


@dataclass(frozen=True)
class BestLogged:
    """The cost-to-go of the best behaviour that the log supports, by implicit Q-learning."""

    features: Program
    weights: np.ndarray

    def __call__(self, situations: Situation) -> np.ndarray:
        return self.features(situations, None) @ self.weights

    @staticmethod
    def fit(experience: Experience, features: Program, expectile: float) -> BestLogged:
        """Q is the regression of cost + discount * V(next); V is a low expectile of Q.

        With the expectile's weights fixed, both are linear, so each round solves for their
        joint fixed point.
        """
        pool, design = experience.pool, experience.replay.tape.design
        here, there = features(pool.before.known, None), features(pool.after, None)
        names = design.plant.actions
        actions = (pool.moves[:, : width(names)] - design.means(names)) / design.scales(names) * 4
        size = np.sqrt(np.mean(here**2, axis=0)) + 1e-12
        here, there = here / size, there / size
        states = (
            (pool.before.actual[:, -1] - design.means(design.plant.states))
            / design.scales(design.plant.states)
            * 4
        )
        crossed = (actions[:, :, None] * states[:, None]).reshape(len(here), -1)
        inputs = np.hstack([here, actions, actions**2, crossed[:, : len(here) // 10]])
        targets = np.column_stack([pool.cost, design.plant.cost.discount * there])
        q = inputs @ np.linalg.solve(_gram(inputs, inputs), inputs.T @ targets)
        emphasis = np.full(len(here), 0.5)
        for _ in range(_ROUNDS):
            weighted = here * emphasis[:, None]
            weights = np.linalg.solve(_gram(weighted, here - q[:, 1:]), weighted.T @ q[:, 0])
            cheaper = q[:, 0] + q[:, 1:] @ weights < here @ weights
            emphasis = (emphasis + np.where(cheaper, expectile, 1 - expectile)) / 2
        return BestLogged(features, weights / size)


def _gram(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """left' right, with a ridge on every term but the first, the constant."""
    return left.T @ right + np.diag(np.r_[0, np.full(left.shape[1] - 1, _RIDGE * len(left))])


class Obac(Method):
    def __init__(self, best: BestLogged, cloning: float, *, gated: bool) -> None:
        self._best, self._cloning, self._gated = best, cloning, gated

    def settings(self) -> dict[str, float]:
        return {"cloning": self._cloning}

    def penalty(
        self,
        experience: Experience,
        policy: Policy,
        critic: tuple[Critic, CriticWeights],
        vector: torch.Tensor,
        rng: np.random.Generator,
    ) -> Penalty:
        logged, (judge, weights) = experience.sample(_BATCH, rng), critic
        here = logged.before.known
        moves = policy(tensors(here), vector.expand(_BATCH, -1), TORCH)
        own, valid = judge.q(weights, here.after(NUMPY, moves.detach().numpy()))
        gate = valid & (self._best(here) <= own) if self._gated else np.ones(_BATCH, dtype=bool)
        scale = TORCH.constant(policy.design.scales(policy.design.plant.actions))
        distance = (policy.actions(moves - TORCH.constant(logged.moves)) / scale).square().mean(1)
        return Penalty(self._cloning * (distance * TORCH.constant(gate)).mean(), float(gate.mean()))
