"""The critic: psi(phi(s, a; theta')) + b(s).

phi is the MPC's optimal value with its first action pinned, under the critic's own parameters;
psi is a rising warp; b holds the terms that no move can change.
"""

from dataclasses import dataclass

import numpy as np

from iac_control.learn.features import term_program
from iac_control.learn.policy import OptimalValue, Policy, first_actions
from iac_control.plant.backend import NUMPY, Array, Backend
from iac_control.plant.design import Design
from iac_control.plant.layout import Situation
from iac_control.qp.assembly import assemble
from iac_control.store.run import CriticFile, Warp


@dataclass(frozen=True)
class CriticWeights:
    parameters: np.ndarray
    """theta': a whole parameter vector."""
    warp: Warp
    terms: np.ndarray


def warp_units(warp: Warp, value: Array, xp: Backend = NUMPY) -> Array:
    """The warp's hidden units, for values of shape (batch, 1)."""
    return xp.call("tanh", (value - xp.constant(warp.knots)) * (1 / warp.width))


def warped(warp: Warp, value: Array, xp: Backend = NUMPY) -> Array:
    if not warp.heights:
        return value * warp.slope
    return value * warp.slope + warp_units(warp, value, xp) @ xp.constant(warp.heights)[:, None]


class Critic:
    def __init__(self, policy: Policy, terms: list[str]) -> None:
        self.design, self.terms = policy.design, terms
        self.features = term_program(self.design, terms)
        pinned = assemble(policy.problem, self.design.layout, first_actions(self.design))
        self.pinned = OptimalValue(pinned, policy.tolerance)
        self.free = OptimalValue(policy.qp, policy.tolerance)

    def q(
        self, weights: CriticWeights, acted: Situation, xp: Backend = NUMPY
    ) -> tuple[Array, np.ndarray]:
        """The cost-to-go of situations with their moves, and which of them have one."""
        return self._cost_to_go(self.pinned, weights, acted, xp)

    def v(self, weights: CriticWeights, situation: Situation) -> tuple[np.ndarray, np.ndarray]:
        """The same with the best move, by the critic's own judgement."""
        return self._cost_to_go(self.free, weights, situation, NUMPY)

    def _cost_to_go(
        self, mpc: OptimalValue, weights: CriticWeights, situation: Situation, xp: Backend
    ) -> tuple[Array, np.ndarray]:
        parameters = xp.ones(situation.states) * xp.constant(weights.parameters)
        value, solved = mpc(situation, parameters, xp)
        state_only = self.features(situation, None, xp) @ xp.constant(weights.terms)
        return warped(weights.warp, value[:, None], xp)[:, 0] + state_only, solved

    def to_file(self, weights: CriticWeights) -> CriticFile:
        values = self.design.with_vector(weights.parameters).values
        return CriticFile(
            format=1,
            parameters={name: value.tolist() for name, value in values.items()},
            warp=weights.warp,
            terms=dict(zip(self.terms, weights.terms.tolist(), strict=True)),
        )

    @staticmethod
    def from_file(design: Design, file: CriticFile) -> tuple[Critic, CriticWeights]:
        vector = design.layout.flatten(design.arrays | file.parameters)
        critic = Critic(Policy(design.with_vector(vector)), list(file.terms))
        return critic, CriticWeights(vector, file.warp, np.array(list(file.terms.values())))
