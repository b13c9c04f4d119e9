"""Missing and impossible values, and moves that the plant cannot carry out."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest

from iac_control import Controller, InputError
from iac_control.plant.design import Design
from iac_control.plant.file import check_plant
from support import tank

STEADY = {"level": 5, "draw": 0.5, "price": [1, 1]}
MASKED_PAIR = np.ma.array([1, 1], mask=[False, True])


def create_controller(**tables):
    return Controller(Design.initial(check_plant(tank(**tables))), "piqp")


@pytest.fixture(scope="module")
def priced_controller():
    """Its cost is convex only for `price` >= 0. Nothing depends on the other limits."""
    return create_controller(
        signals={"draw": {"min": 0, "max": 1}, "price": {"size": 2, "min": 0, "max": 3}},
        mpc={"horizon": 5, "stage": "square(level - 5) + sum(price) * pos(inflow - 0.5)"},
    )


@pytest.fixture
def controller(priced_controller):
    priced_controller.reset()
    return priced_controller


@pytest.mark.parametrize(
    ("changes", "forecasts", "name"),
    [
        ({"level": np.ma.masked}, None, "level"),
        ({"level": pd.NA}, None, "level"),
        ({"inflow": np.ma.masked}, None, "inflow"),
        ({"price": pd.NA}, None, "price[0], price[1]"),
        ({"price": MASKED_PAIR}, None, "price[1]"),
        ({"price": [1, pd.NA]}, None, "price[1]"),
        ({"price": pd.Series([1, pd.NA])}, None, "price[1]"),
        ({"price": pd.array([1, None], "Int64")}, None, "price[1]"),
        ({}, {"draw": MASKED_PAIR}, "the forecast of draw"),
        ({}, {"price": [[1, 1], MASKED_PAIR]}, "the forecast of price"),
        ({}, {"draw": {0: 0.5, 60: np.ma.masked}}, "the forecast of draw"),
    ],
)
def test_a_missing_value_holds_the_move(controller, changes, forecasts, name):
    move = controller.step(STEADY | changes, 0, forecasts)
    assert (move.status, move.detail) == ("bad_input", f"not finite: {name}; the last move is held")


def test_a_masked_limit_is_not_read_as_zero(controller):
    with pytest.raises(InputError, match="limits: inflow"):
        controller.step(STEADY, limits={"inflow": (None, np.ma.masked)})


def test_a_time_is_not_read_as_a_measurement(controller):
    with pytest.raises(InputError, match="Pass numbers"):
        controller.step(STEADY | {"level": np.datetime64(5, "s")})


def test_a_limit_that_convexity_depends_on_is_enforced(controller):
    move = controller.step(STEADY, None, {"price": [[1, 1], [1, 1], [0, -0.5], [1, 1]]})
    assert move.detail == "price[1] = -0.5 at step 2 is below min = 0, so the plan uses 0"
    controller.reset()
    expected = controller.step(STEADY, None, {"price": [[1, 1], [1, 1], [0, 0], [1, 1]]})
    assert (move.status, expected.detail) == ("optimal", "")
    assert move.plan["inflow"] == pytest.approx(expected.plan["inflow"])


def test_a_measurement_is_clipped_like_a_forecast(controller):
    move = controller.step(STEADY | {"price": [-0.5, 0]})
    assert move.status == "optimal" and move.inputs["price"].tolist() == [0, 0]
    assert move.detail.startswith("price[0] = -0.5 at step 0 is below min = 0 (6 steps")


def test_any_other_limit_is_reported_and_the_true_value_is_used(controller):
    move = controller.step(STEADY | {"draw": 1.5}, None, {"draw": [1.5, 0.5]})
    assert move.detail == "draw = 1.5 at step 0 is above max = 1"
    assert move.plan["level"][0] == pytest.approx(0.95 * 5 + move.actions["inflow"] - 1.5)


@pytest.mark.parametrize(
    ("read_back", "expected"),
    [(2.001, ""), (2.5, "the read-back of inflow, 2.5, is outside its limits [0, 2]")],
)
def test_a_read_back_outside_its_limits_is_named(controller, read_back, expected):
    assert controller.step(STEADY | {"inflow": read_back}).detail == expected


def create_storage_controller(replay):
    return create_controller(
        states={"stored": {"min": 0, "max": 20}},
        actions={"flow": {"min": -4, "max": 4}},
        auxiliary={"inward": {"min": 0, "max": 4}, "outward": {"min": 0, "max": 4}},
        signals={"price": {}},
        constraints={"net": "flow == inward - outward"},
        dynamics={"stored": {"next": "stored + 0.8 * inward - 1.25 * outward", "replay": replay}},
        mpc={"horizon": 1, "stage": "price * flow + 0.001 * (inward + outward)"},
        cost={"formula": "price * flow"},
    )


LOSSY = "stored + 0.8 * pos(flow) - 1.25 * pos(-flow)"


@pytest.mark.parametrize(
    ("replay", "expected"),
    [
        (LOSSY, "the plan has stored = 20 at step 1, and `replay` gives 21.15"),
        (f"minimum({LOSSY}, 20)", "`replay` is saturated at flow = 1.44"),
    ],
)
def test_simultaneous_charge_and_discharge_is_named(replay, expected):
    controller = create_storage_controller(replay)
    detail = controller.step({"stored": 20, "price": -1}).detail
    assert detail.startswith("`next` and `replay` disagree for this move") and expected in detail
    for stored, price in [(10, -1), (16.8, -1), (20, 1), (2, 1), (0, 1), (20, 0)]:
        assert controller.step({"stored": stored, "price": price}).detail == ""


def test_an_actuator_that_saturates_only_in_replay_is_named():
    equations = {"next": "level + inflow - draw", "replay": "level + minimum(inflow, 1) - draw"}
    controller = create_controller(dynamics={"level": equations})
    assert "`replay` gives 2.5" in controller.step({"level": 2, "draw": 0.5}).detail
    assert controller.step({"level": 8, "draw": 0.5}).detail == ""


@pytest.mark.parametrize("duplicate", [pickle.dumps, copy.copy, copy.deepcopy])
def test_copying_a_controller_names_the_alternative(controller, duplicate):
    with pytest.raises(TypeError, match=r"Controller\.load.*take_over"):
        duplicate(controller)
