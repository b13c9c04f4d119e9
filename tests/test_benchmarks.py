"""The main job, end to end, with default settings: log in, controller out, closed loop."""

import pytest

from iac_control import Controller, Status
from iac_control.simulators import simulator
from iac_control.simulators.agents import Mpc
from iac_control.simulators.closed_loop import SCORING_SEED, score
from iac_control.store.run import read_run


def test_the_supply_chain_earns_more(supply_chain):
    plant = simulator("supply-chain")
    assert -score(plant, plant.baseline()) == pytest.approx(0.35, abs=0.015)
    assert -score(plant, Mpc(Controller.load(supply_chain.bundle))) >= 0.55
    assert read_run(supply_chain.run).verdict.decision == "deploy"


def test_the_unstable_plant_costs_less(unstable_lti):
    plant = simulator("unstable-lti")
    # The initial closed loop is chaotic, so one score hangs on the solver's last digits.
    scores = [score(plant, plant.baseline(), SCORING_SEED + seed) for seed in range(4)]
    assert sum(scores) / 4 == pytest.approx(0.9, abs=0.05)
    assert score(plant, Mpc(Controller.load(unstable_lti.bundle))) <= 0.04
    assert read_run(unstable_lti.run).verdict.decision == "deploy"


def test_the_real_building_is_predicted_and_controlled(building):
    assert read_run(building.run).verdict.prediction_error["indoor"].model[11] <= 0.35
    controller = Controller.load(building.bundle)
    cold = controller.step({"indoor": 17.0, "outdoor": 2.0}, "2020-01-27T07:00")
    controller.reset()
    weekend = controller.step({"indoor": 19.0, "outdoor": 8.0}, "2020-01-25T07:00")
    assert cold.status == weekend.status == Status.OPTIMAL
    assert cold.actions["heat"] > 100 > 1 > weekend.actions["heat"]
