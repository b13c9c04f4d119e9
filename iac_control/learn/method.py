"""What a method adds to the one learning loop. The base adds nothing: it is the paper's iAC*."""

from dataclasses import dataclass

import numpy as np
import torch

from iac_control.learn.critic import Critic, CriticWeights
from iac_control.learn.experience import Experience
from iac_control.learn.policy import Policy


@dataclass(frozen=True)
class Penalty:
    """A further loss for the actor, per step and in units of the cost's spread."""

    loss: torch.Tensor | float = 0.0
    gate: float | None = None


class Method:
    pessimism = 0.0
    """The critic's weight on the policy's advantage over the log, beside its Bellman error."""
    acts_when_greedy = False
    """Whether its setting shows most in the greedy steps, not in the gradient steps."""

    def settings(self) -> dict[str, float]:
        """Its own settings, as they stand after any choice."""
        return {}

    def emphasis(self, regrets: np.ndarray) -> np.ndarray:
        """The actor's weight on each model of the ensemble, given its cost over the log's."""
        return np.ones_like(regrets)

    def penalty(
        self,
        experience: Experience,
        policy: Policy,
        critic: tuple[Critic, CriticWeights],
        vector: torch.Tensor,
        rng: np.random.Generator,
    ) -> Penalty:
        return Penalty()
