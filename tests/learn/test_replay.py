import numpy as np
import pytest

from iac_control.learn.settings import Settings
from iac_control.learn.study import Study
from iac_control.logs.reading import read_logs
from iac_control.plant.file import check_plant
from support import tank, tank_log

MODELS = {
    "given": {},
    "identified": {"dynamics": {"level": {"identify": ["inflow", "draw"]}}},
    "fitted": {
        "parameters": {"target": {"init": 8}, "kept": {"init": 0.5}},
        "dynamics": {"level": "kept * level + inflow - draw"},
    },
}


def replay_of(tmp_path, tables):
    plant = check_plant(tank(**tables))
    return Study(plant, read_logs(plant, tank_log(tmp_path / "log.csv")), Settings()).replay


@pytest.mark.parametrize("model", MODELS)
def test_the_logged_actions_give_back_the_log_on_every_model_of_the_ensemble(tmp_path, model):
    replay = replay_of(tmp_path, MODELS[model])
    log, members = replay.tape.log, np.arange(len(replay.ensemble))
    now = replay.start(np.full(len(members), 50), members)
    for row in range(50, 80):
        step = replay.step(now, log.actions[now.rows])
        now = step.after
        paid = (log.states[row, 0] - 4) ** 2 + 0.1 * log.actions[row, 0] ** 2
        assert step.cost == pytest.approx(paid)
        assert now.actual[:, -1, 0] == pytest.approx(log.states[row + 1, 0])


@pytest.mark.parametrize("model", MODELS)
def test_other_actions_give_what_the_true_plant_would_have_done(tmp_path, model):
    replay = replay_of(tmp_path, MODELS[model])
    log, now, extra = replay.tape.log, replay.start(np.array([50])), 0.0
    for _ in range(10):
        now, extra = replay.step(now, log.actions[now.rows] + 0.1).after, 0.95 * extra + 0.1
    assert now.actual[0, -1, 0] - log.states[60, 0] == pytest.approx(extra, rel=0.1)


def test_replay_steps_the_nonlinear_form_and_counts_broken_limits(tmp_path):
    saturating = {
        "next": "0.95 * level + inflow - draw",
        "replay": "minimum(0.95 * level + inflow - draw, 11)",
    }
    replay = replay_of(tmp_path, {"dynamics": {"level": saturating}})
    now = replay.start(np.array([50]))
    for _ in range(12):
        step = replay.step(now, np.array([[2.0]]))
        now = step.after
    assert now.actual[0, -1, 0] == pytest.approx(11, abs=0.1)
    assert step.excess[0, replay.limits.index("the max of level")] == pytest.approx(0.1, abs=0.01)
