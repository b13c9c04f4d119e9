import gymnasium as gym
import numpy as np
import pytest

from iac_control import InputError, train_online
from iac_control.learn.obac import BestLogged
from iac_control.learn.settings import Settings
from iac_control.learn.study import Study
from iac_control.logs.reading import read_logs
from iac_control.plant.file import check_plant
from support import tank, tank_log


def study(tmp_path, setpoint, **settings):
    plant = check_plant(tank(parameters={"target": {"init": settings.pop("target", 8)}}))
    log = read_logs(plant, tank_log(tmp_path / "log.csv", 1_500, setpoint=setpoint))
    return Study(plant, log, Settings(**settings))


def test_the_value_of_logged_behaviour_is_its_return_and_its_expectile_is_lower(tmp_path):
    learner = study(tmp_path, setpoint=6).learner
    experience, pool = learner.experience, learner.experience.pool
    usual, best = (
        BestLogged.fit(experience, learner.critic.features, expectile)(pool.before.known)
        for expectile in (0.5, 0.9)
    )
    returns = np.convolve(pool.cost[::-1], 0.9 ** np.arange(80), "valid")[::-1]
    assert usual[: len(returns)].mean() == pytest.approx(returns.mean(), rel=0.03)
    assert np.corrcoef(usual[: len(returns)], returns)[0, 1] > 0.3
    assert np.mean(best < usual) > 0.99


@pytest.mark.parametrize(("setpoint", "target", "on"), [(4, 8, True), (7, 4, False)])
def test_the_gate_opens_only_where_the_logged_controller_is_the_better(
    tmp_path, setpoint, target, on
):
    options = {"method": "obac", "iterations": 12, "learning_rate": 1e-9, "replay": False}
    history = study(tmp_path, setpoint, target=target, **options).run(None, lambda *_: None).history
    assert history[-1].gate == pytest.approx(float(on), abs=0.2)


class FlatTank(gym.Env):
    observation_space, action_space = gym.spaces.Box(-99, 99, (2,)), gym.spaces.Box(0, 2, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.now, self.steps = np.array([5.0, 0.5]), 0
        return self.now, {}

    def step(self, action):
        assert self.action_space.contains(action)
        (level, draw), self.steps = self.now, self.steps + 1
        self.now = np.array([0.95 * level + action[0] - draw, self.np_random.uniform(0.3, 0.7)])
        return self.now, -((level - 4) ** 2) - 0.1 * action[0] ** 2, False, self.steps == 70, {}


def test_online_learning_finds_the_target_in_a_plain_gymnasium_environment(tmp_path):
    run = train_online(tank(), FlatTank(), tmp_path / "run", steps=300, iterations=16, rollouts=8)
    assert run.record.provenance.transitions == 300
    assert run.parameters["target"] == pytest.approx(4.1, abs=0.3)


def test_an_environment_that_does_not_fit_the_plant_is_named(tmp_path):
    with pytest.raises(InputError, match="finite values for level, draw"):
        train_online(tank(), gym.make("CartPole-v1"), tmp_path / "run")
