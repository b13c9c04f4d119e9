"""The actions that `train_online` passes to a Gymnasium environment."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from iac_control import InputError, train_online
from support import tank


class EnoughActionsError(Exception):
    """Ends `train_online` before it learns."""


class RecordingEnvironment(gym.Env):
    def __init__(self, action_space):
        self.action_space, self.actions = action_space, []

    def reset(self, *, seed=None, options=None):
        return {"level": 0.0, "draw": 0.5}, {}

    def step(self, action):
        self.actions.append(action)
        if len(self.actions) == 6:
            raise EnoughActionsError
        return {"level": 2.0 * len(self.actions), "draw": 0.5}, 0.0, False, False, {}


@pytest.mark.parametrize(
    "space",
    [
        Dict(inflow=Box(0, 2, (1,), np.float32)),
        Dict(inflow=Box(0, 2, (), np.float32)),
        Dict(inflow=Box(0.1, 1.7, (1,), np.float32)),
        Box(0.1, 1.7, (1, 1), np.float32),
    ],
    ids=["float32", "scalar", "narrower", "matrix"],
)
def test_actions_lie_in_the_action_space(tmp_path, space):
    environment = RecordingEnvironment(space)
    with pytest.raises(EnoughActionsError):
        train_online(tank(), environment, tmp_path / "run")
    assert all(map(space.contains, environment.actions))


@pytest.mark.parametrize("space", [Discrete(3), Box(0, 2, (2,)), Dict(valve=Box(0, 2, (1,)))])
def test_a_space_that_cannot_hold_the_actions_is_an_input_error(tmp_path, space):
    with pytest.raises(InputError, match="the environment's action_space is"):
        train_online(tank(), RecordingEnvironment(space), tmp_path / "run")
