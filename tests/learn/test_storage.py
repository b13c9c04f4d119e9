"""A store behind a meter that reports only the sample that has ended, under a linear program."""

import numpy as np
import pandas as pd
import pytest

from iac_control import Controller, Settings, export, train
from iac_control.learn.study import Study
from iac_control.logs.reading import read_logs
from iac_control.plant.file import check_plant
from iac_control.runtime.loop.drift import OneStep

PLANT = {
    "format": 1,
    "name": "store",
    "sample_time": "4h",
    "log": {"time": "time"},
    "states": {"store": {}, "bought": {}},
    "actions": {"charge": {"min": -3, "max": 3}},
    "signals": {"load": {"forecast": "blend", "min": 0}},
    "parameters": {"price": {"init": 0, "min": 0, "max": 5, "vary": "clock", "period": "1d"}},
    "dynamics": {"store": "0.97 * store + charge", "bought": "next(load) + charge"},
    "constraints": {"holds": "0 <= next(store) <= 6"},
    "mpc": {"horizon": 6, "stage": "abs(next(bought) - bought) + price * next(bought)"},
    "cost": {"formula": "where(hour == 12, 4, 1) * pos(next(load) + charge) ** 3", "discount": 0.9},
}
START = pd.Timestamp("2025-01-06")


def live(act, seed, days=120):
    rng, store, rows = np.random.default_rng(seed), 0.0, []
    loads = np.tile([2, 2, 5, 8, 7, 3], days) * rng.lognormal(0, 0.1, 6 * days)
    seen = {"store": store, "bought": 3.0, "load": 3.0}
    for count, load in enumerate(loads):
        time = START + pd.Timedelta(hours=4 * count)
        rows.append({"time": time, **seen, "charge": (charge := act(seen, time))})
        store = 0.97 * store + charge
        seen = {"store": store, "bought": load + charge, "load": load}
    return pd.DataFrame(rows)


def cost(design):
    controller = Controller(design, "piqp")
    log = live(lambda seen, time: controller.step(seen, time).actions["charge"], seed=1, days=60)
    return np.mean(np.where(log["time"].dt.hour == 16, 4, 1) * log["bought"].clip(0) ** 3)


@pytest.fixture(scope="module")
def log():
    return live(lambda _, time: [0.4, 0.4, 0, -0.3, -0.3, 0][time.hour // 4], seed=0)


@pytest.fixture(scope="module")
def study(log):
    plant = check_plant(PLANT)
    return Study(plant, read_logs(plant, log), Settings())


def test_replay_pays_for_the_load_that_came_and_plans_with_its_forecast(study, log):
    rows, came = np.arange(200, 206), log["load"][201:207].to_numpy()
    now = study.replay.start(rows)
    step = study.replay.step(now, np.full((6, 1), 0.5))
    assert not study.replay.tape.is_inexact.any()
    assert step.cost == pytest.approx([1, 4, 1, 1, 1, 1] * (came + 0.5) ** 3)
    assert step.after.actual[:, -1, 1] == pytest.approx(came + 0.5)
    assert np.abs(now.known.signals[:, 2, 0] - came).min() > 1e-3


def test_the_plan_holds_the_forecast_and_the_monitor_what_came(study):
    controller, model = Controller(study.design), OneStep(study.design)
    first = controller.step({"store": 3, "bought": 4, "load": 4}, START, {"load": [4, 6]})
    charge = first.actions["charge"]
    assert first.plan["bought"][0] == pytest.approx(6 + charge)
    later = {"store": 2.91 + charge, "bought": 7 + charge, "load": 7}
    after = controller.step(later, START + pd.Timedelta(hours=4)).situation
    acted = model.acted(first, np.array([charge]))
    assert model.cost(acted, after) == pytest.approx([(7 + charge) ** 3])
    assert model.model_error(acted, after, after.states[:, -1]) == pytest.approx(0, abs=1e-9)


def test_prices_are_learned_from_zero_and_the_critic_exports(log, tmp_path):
    run = train(PLANT, log, tmp_path / "run", iterations=16)
    constant, untrained = (run.design.with_vector(np.full(6, price)) for price in (0.1, 0.0))
    assert cost(run.design) < cost(constant) < cost(untrained)
    assert export(run, tmp_path / "bundle").manifest.checks["critic.onnx"].error < 1e-3
