"""Formulas that are undefined somewhere, and states from which the MPC has no plan."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from iac_control import Controller, InputError, export, train
from iac_control.learn.actor import gradient, look_ahead
from iac_control.learn.settings import Settings
from iac_control.learn.study import Study
from iac_control.learn.tensors import TORCH
from iac_control.logs.reading import read_logs
from iac_control.plant.backend import NUMPY
from iac_control.plant.file import as_plant
from support import tank, tank_log

QUICK = {"iterations": 8, "rollouts": 4, "lookahead": 3, "beta": 300}


def create_learner(tmp_path, **tables):
    plant = as_plant(tank(**tables))
    log = read_logs(plant, tank_log(tmp_path / "log.csv", rows=100))
    return Study(plant, log, Settings(**QUICK)).learner


def look_from_start(learner, state, vector, backend, rollouts=None):
    critic, vectors = (learner.critic, state.critic.weights), (vector, state.actor.vector)
    experience, rng = learner.experience, np.random.default_rng(0)
    start = rollouts or state.rollouts
    return look_ahead(experience, learner.policy, critic, start, vectors, rng, backend)


@pytest.mark.parametrize(
    "branch",
    ["sqrt({x})", "log(1 + 9 * {x})", "{x} ** 1.5", "inflow * sqrt({x})", "level / pos({x})"],
)
def test_a_guarded_cost_has_the_gradient_of_finite_differences(tmp_path, branch):
    excess = "(next(level) - 7.3)"
    formula = f"square(level - 4) + where({excess} > 0, {branch.format(x=excess)}, 0)"
    learner = create_learner(tmp_path, cost={"formula": formula, "discount": 0.9})
    state = learner.begin()
    start = state.actor.vector - 0.6
    vector = TORCH.constant(start).requires_grad_()
    found = gradient(look_from_start(learner, state, vector, TORCH).cost_to_go.sum(), vector)
    above, below = (
        look_from_start(learner, state, start + step, NUMPY).cost_to_go.sum()
        for step in (1e-5, -1e-5)
    )
    assert found == pytest.approx((above - below) / 2e-5, rel=0.02)


@pytest.mark.parametrize(
    "branch", ["inflow / draw", "square(inflow / draw)", "pos(inflow - 1 / draw)"]
)
def test_a_guarded_division_in_the_stage_cost_is_zero_where_it_is_off(tmp_path, branch):
    log = pl.read_csv(tank_log(tmp_path / "log.csv", rows=60))
    moves = []
    for term in (f"where(draw > 0, {branch}, 0)", "0"):
        mpc = {"horizon": 3, "stage": f"square(level - target) + square(inflow) + {term}"}
        train(tank(mpc=mpc, signals={"draw": {"min": 0}}), log, tmp_path / "run", iterations=0)
        bundle = export(tmp_path / "run", tmp_path / "bundle")
        controller = Controller.load(bundle.path, override_verdict=True)
        moves.append(controller.step({"level": 7.5, "draw": 0.0}))
    assert moves[0].status == "optimal"
    assert moves[0].actions["inflow"] == pytest.approx(moves[1].actions["inflow"], abs=1e-4)


def test_a_rollout_that_ends_with_no_plan_costs_most(tmp_path):
    learner = create_learner(
        tmp_path, states={"level": {}}, constraints={"ceiling": {"rule": "next(level) <= 12"}}
    )
    state = learner.begin()
    offsets = np.array([0, 0, 1, 20])[:, None, None]
    known = replace(state.rollouts.known, states=state.rollouts.known.states + offsets)
    rollouts = replace(state.rollouts, known=known, actual=known.states)
    learner.experience.length = 0  # so that the terminal cost is all there is
    costs = look_from_start(learner, state, state.actor.vector, NUMPY, rollouts).cost_to_go
    assert costs[3] > 10 * np.abs(costs[:3]).max()


def test_a_cost_that_is_undefined_where_the_policy_goes_stops_training(tmp_path):
    plant = tank(parameters={"target": {"init": 2}}, cost={"formula": "sqrt(level - 5.5)"})
    with pytest.raises(InputError, match="gradient of the replayed cost was not finite"):
        train(plant, tank_log(tmp_path / "log.csv"), tmp_path / "run", **QUICK)


def test_a_skipped_gradient_step_is_reported(tmp_path, monkeypatch):
    factors = iter([1, np.nan])
    monkeypatch.setattr(
        "iac_control.learn.learner.gradient", lambda *args: gradient(*args) * next(factors, 1)
    )
    run = train(tank(), tank_log(tmp_path / "log.csv"), tmp_path / "run", **QUICK)
    assert "1 gradient step(s) were skipped" in " ".join(run.verdict.sensitivity.warnings)
