"""`Controller.step` in a user's own loop: implausible values, and calls at the wrong time."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from loop_plants import export_vessel_bundle

from iac_control import Controller, InputError
from iac_control.plant.design import Design, typical
from iac_control.plant.file import check_plant
from iac_control.runtime.plausibility import compute_plausible_range
from support import tank

STEADY = {"level": 50, "setpoint": 50, "valve": 50}
FAR_BELOW_SETPOINT = {"level": 20, "setpoint": 90}
RATE, SAMPLE_TIME, START = 5, 10, 1_000.0


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    directory = tmp_path_factory.mktemp("vessel")
    return export_vessel_bundle(directory, valve_count=1, sample_time=SAMPLE_TIME)


@pytest.fixture(scope="module")
def loaded_controller(bundle):
    return Controller.load(bundle, "piqp")


def restart(controller):
    controller.reset()
    assert controller.step(STEADY, START).actions["valve"] == pytest.approx([50], abs=0.01)
    return controller


@pytest.mark.parametrize("interval", [0, -10, 0.5])
def test_repeated_decreasing_or_early_times_hold_the_move(loaded_controller, interval):
    controller = restart(loaded_controller)
    for call in range(1, 11):
        move = controller.step(FAR_BELOW_SETPOINT, START + call * interval)
        assert move.status == "bad_input" and "one sample time of 10 s apart" in move.detail
        assert move.actions["valve"] == pytest.approx([50], abs=0.01)
    move = controller.step(FAR_BELOW_SETPOINT, START + min(0, 10 * interval) + SAMPLE_TIME)
    assert (move.status, move.actions["valve"]) == ("optimal", pytest.approx([55], abs=0.01))


@given(st.lists(st.floats(0, 1.5 * SAMPLE_TIME), min_size=1, max_size=9))
def test_the_valve_moves_at_most_one_rate_per_elapsed_sample(loaded_controller, intervals):
    controller = restart(loaded_controller)
    for elapsed in np.cumsum(intervals):
        (valve,) = controller.step(FAR_BELOW_SETPOINT, START + elapsed).actions["valve"]
        assert valve <= 50.01 + RATE * np.floor(elapsed / SAMPLE_TIME + 0.1 + 1e-9)


def test_ordinary_jitter_holds_no_move(loaded_controller):
    controller, jitter = restart(loaded_controller), np.random.default_rng(0).uniform(0, 3, 100)
    times = START + SAMPLE_TIME * np.arange(1, 101) + jitter
    assert {controller.step(STEADY, time).status for time in times} == {"optimal"}


def test_a_controller_that_takes_over_keeps_the_time_of_the_last_step(bundle, loaded_controller):
    (successor := Controller.load(bundle, "piqp")).take_over(restart(loaded_controller))
    assert successor.step(FAR_BELOW_SETPOINT, START + 1).status == "bad_input"


@pytest.mark.parametrize(
    ("changes", "limits", "detail"),
    [
        ({"valve": -9999}, None, "valve[0] = -9999 is outside its plausible range [-50, 150]"),
        ({"level": 215}, None, "level = 215 is outside"),
        ({"setpoint": 480}, None, "setpoint = 480 is outside"),
        ({}, {"valve": (None, -9999)}, "the limits [-inf, -9999] of valve[0]"),
    ],
)
def test_an_implausible_value_holds_the_move(loaded_controller, changes, limits, detail):
    move = restart(loaded_controller).step(FAR_BELOW_SETPOINT | changes, limits=limits)
    assert move.status == "bad_input" and detail in move.detail
    assert move.actions["valve"] == pytest.approx([50], abs=0.01)


def test_an_excursion_is_controlled_and_a_range_can_be_widened(bundle, loaded_controller):
    move = restart(loaded_controller).step(STEADY | {"level": 120})
    assert (move.status, move.actions["valve"]) == ("relaxed", pytest.approx([45], abs=0.01))
    controller = Controller.load(bundle, plausible_ranges={"setpoint": (None, 500)})
    assert controller.step(STEADY | {"setpoint": 480}).status == "optimal"
    with pytest.raises(InputError, match="plausible_ranges: unknown name 'levle'"):
        Controller.load(bundle, plausible_ranges={"levle": (0, 1)})


@pytest.mark.parametrize(
    ("limits", "logged", "accepted", "rejected"),
    [
        ({"min": 0, "max": 100}, (40, 60), [-20, 130], [-60, 215]),
        ({"min": 20, "max": 22}, (19.5, 22), [15, 27], [0, 68]),
        ({"min": -1e9, "max": 1e9}, (40, 60), [0, 100], [-9999, 480]),
        ({"min": 0}, (0, 300), [-50, 1_000], [-9999, 32_767]),
        ({}, (-8, 4), [-30, 35], [-127, 85]),
        ({}, (50, 50), [20, 90], [480]),
    ],
)
def test_default_ranges_separate_weather_from_sensor_faults(limits, logged, accepted, rejected):
    design = Design.initial(plant := check_plant(tank(signals={"draw": limits})))
    statistics = typical(plant.signals["draw"], np.linspace(*logged, 100)[:, None])
    design = design.with_fit(typical=design.fit.typical | {"draw": statistics})
    (lower,), (upper,) = compute_plausible_range(design, plant.signals)
    assert [value for value in accepted + rejected if lower <= value <= upper] == accepted


def test_samples_that_are_delivered_again_move_nothing(loaded_controller):
    controller = restart(loaded_controller)
    moves = [controller.step(FAR_BELOW_SETPOINT, time) for time in [START - SAMPLE_TIME, START] * 6]
    assert {move.status for move in moves} == {"bad_input"}
