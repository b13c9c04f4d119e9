"""The validation of a plant that has no replay, where only the critic can compare policies."""

import numpy as np

from iac_control.learn.critic import Critic, CriticWeights
from iac_control.learn.policy import Policy
from iac_control.learn.replay import Replay
from iac_control.plant.backend import NUMPY
from iac_control.plant.layout import Situation


def bears_out(
    replay: Replay,
    policy: Policy,
    critic: tuple[Critic, CriticWeights],
    vectors: tuple[np.ndarray, np.ndarray],
    rows: np.ndarray,
) -> bool:
    """Whether the critic prefers the first vector to the second, and has earned trust.

    It has if, where it calls the logged move worse than the policy's, the log did go on to
    pay more in `rows`.
    """
    tape, (judge, weights), (vector, start) = replay.tape, critic, vectors

    def value(situations: Situation, moves: np.ndarray) -> np.ndarray:
        q, valid = judge.q(weights, situations.after(NUMPY, moves))
        return np.where(valid, q, np.nan)

    here, there = tape.situations(rows), tape.situations(rows + 1)
    own, later = (value(s, policy.act(s, vector)) for s in (here, there))
    claimed = value(here, tape.moves(rows)) - own
    paid = replay.logged(rows)[0] + tape.design.plant.cost.discount * later - own
    preferred = value(here, policy.act(here, start)) - own
    valid = np.isfinite(claimed + paid + preferred)
    if valid.sum() < 10 or not (claimed[valid].std() > 0 and paid[valid].std() > 0):
        return False
    agreement = np.corrcoef(claimed[valid], paid[valid])[0, 1]
    return bool(preferred[valid].mean() > 0 and agreement > 2 / np.sqrt(valid.sum()))
