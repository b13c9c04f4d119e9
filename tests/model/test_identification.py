import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize
from scipy.signal import lfilter
from three_by_three import Process, process_plant

from iac_control import Controller, InputError, load_plant
from iac_control.logs.reading import read_logs
from iac_control.model.fitting import first_held_out, fit_plant, prediction_errors
from iac_control.model.polynomials import Errors, Path, Polynomials
from iac_control.model.responses import step_responses
from iac_control.model.stretches import Stretches
from iac_control.model.tape import Tape
from support import EXAMPLES, shared_log

IDENTIFY = {"y": {"identify": ["u"]}}


def responses(plant, log, members=8):
    fitted = fit_plant(plant, log, members, np.random.default_rng(0))
    return step_responses(fitted.design, fitted.ensemble)


def lagged(u, gain, lag, delay):
    pole = np.exp(-1 / lag)
    return lfilter(np.r_[np.zeros(delay + 1), gain * (1 - pole)], [1, -pole], u)


@pytest.mark.parametrize(("seed", "vector"), [(201, False), (202, True)])
def test_a_three_by_three_process_is_found_in_closed_loop_and_held_without_offset(seed, vector):
    rng = np.random.default_rng(seed)
    process = Process.random(rng)
    fitted = fit_plant(process_plant(vector), process.log(rng), 8, rng)
    found = step_responses(fitted.design, fitted.ensemble)
    np.testing.assert_allclose([r.gain for r in found], process.gain.ravel(), rtol=0.1)
    np.testing.assert_allclose([r.dead_time for r in found], process.delay.ravel(), atol=1)
    np.testing.assert_allclose([r.time_constant for r in found], process.lag.ravel(), rtol=0.2)

    errors = process.upset(Controller(fitted.design, "piqp"))
    assert errors.max() > 1 and errors[-1].max() < 0.01


@settings(max_examples=8)
@given(st.floats(0.01, 100), st.sampled_from([-1, 1]), st.floats(1, 25), st.integers(0, 15))
def test_any_first_order_plant_is_found_under_sensor_noise(
    make_plant, make_log, size, sign, lag, delay
):
    rng = np.random.default_rng(delay)
    u = np.repeat(rng.normal(size=40), 25)
    y = 300 + lagged(u, sign * size, lag, delay) + 0.02 * size * rng.normal(size=len(u))
    (found,) = responses(make_plant(IDENTIFY), make_log(y, u), members=2)
    assert found.gain == pytest.approx(sign * size, rel=0.05)
    assert abs(found.dead_time - delay) <= 1


def test_feedback_with_a_drifting_load_does_not_bias_the_gain(make_plant, make_log, rng, steps):
    setpoint, y, u, x = 2 * steps(3000), np.zeros(3000), np.zeros(3000), 0.0
    load = lfilter([0.1], [1, -0.98], rng.normal(size=3000))
    for k in range(3000):
        y[k] = x + load[k] + 0.1 * rng.normal()
        u[k] = setpoint[k] - y[k]
        x = 0.9 * x + 0.2 * u[k - 2]
    (found,) = responses(make_plant(IDENTIFY), make_log(y, u))
    assert found.gain == pytest.approx(2, rel=0.05) and found.dead_time == 2


def test_many_short_runs_that_start_far_from_rest_give_the_plant(make_plant, make_log, rng, steps):
    u = steps(6000)
    y = lagged(u, 2, 15, 3) + 0.05 * rng.normal(size=6000)
    kept = np.flatnonzero(np.arange(6000) % 200 < 90)
    log = make_log(y, u).take(kept)
    log.actions[~log.linked] = np.nan
    (found,) = responses(make_plant(IDENTIFY), log)
    assert found.gain == pytest.approx(2, rel=0.03) and found.dead_time == 3


def test_a_coupled_unstable_vector_is_identified_exactly(make_plant, make_log, rng):
    a, b, x = np.array([[0.9, 0.35], [-0.05, 1.2]]), np.array([0.1, 0.2]), np.zeros((400, 2))
    u = rng.normal(size=400)
    for k in range(399):
        u[k] -= x[k] @ [0.5, 3]
        x[k + 1] = a @ x[k] + b * u[k] + 1e-3 * rng.normal(size=2)
    plant = make_plant(IDENTIFY, "sum_squares(y) + square(u)", states={"y": {"size": 2}})
    found = responses(plant, make_log(x, u))
    truth = np.cumsum([np.linalg.matrix_power(a, k) @ b for k in range(5)], axis=0)
    assert [response.gain for response in found] == [None, None]
    np.testing.assert_allclose([r.values[1:6] for r in found], truth.T, rtol=0.02)


def test_a_known_sign_overrules_a_misleading_log(make_plant, make_log, rng, steps):
    u, w = steps(500), steps(500)
    y = lagged(u, -0.05, 5, 0) + lagged(w, 1, 5, 0) + 0.05 * rng.normal(size=500)
    gains = {}
    for sign in (-1, 1):
        model = {"y": {"identify": ["u", "w"], "signs": {"u": sign}}}
        found = responses(make_plant(model, signals={"w": {}}), make_log(y, u, w))
        gains[sign] = {r.input: r.gain for r in found}
    assert gains[-1] == pytest.approx({"u": -0.05, "w": 1}, abs=0.02)
    assert gains[1].get("u", 0) >= -1e-9 and gains[1]["w"] == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("law", [lambda y: -0.5 * y, lambda y: 3.0])
def test_an_action_with_no_life_of_its_own_has_an_uncertain_gain(make_plant, make_log, rng, law):
    y, u = np.zeros(1000), np.zeros(1000)
    for k in range(999):
        u[k] = law(y[k])
        y[k + 1] = 0.8 * y[k] + 0.3 * u[k] + 0.1 * rng.normal()
    u[-1] = law(y[-1])
    (found,) = responses(make_plant(IDENTIFY), make_log(y, u))
    assert found.gain_spread > 0.5 * abs(found.gain)


def test_the_ensemble_is_stable_and_as_wide_as_the_real_error(make_plant, make_log, rng, steps):
    misses = []
    for _ in range(12):
        u = steps(400)
        y = lagged(u, 2, 30, 2) + 0.2 * rng.normal(size=400)
        (found,) = responses(make_plant(IDENTIFY), make_log(y, u), members=24)
        misses.append((found.gain - 2) / found.gain_spread)  # None if a member were unstable
    assert 0.4 < np.sqrt(np.mean(np.square(misses))) < 2


def test_the_slopes_of_the_errors_give_the_gradient(rng):
    series = rng.normal(size=(400, 3)).cumsum(axis=0)
    data = Stretches.of([series], np.r_[10:150, 170:399], 10, 1000)
    paths = (
        Path(1, 3, np.array([0.2, 0.1]), np.array([1, -1.2, 0.35])),
        Path(2, 0, np.array([-0.3]), np.array([1, -0.9])),
    )
    model = Polynomials(0, paths, *np.array([[1, -0.3], [1, 0.4], [1, -0.8]]), offset=0.1)
    errors = Errors(model, data)
    numeric = optimize.approx_fprime(
        model.vector, lambda vector: Errors(model.with_vector(vector), data).squares / 2
    )
    np.testing.assert_allclose(errors.slopes() @ errors.values.ravel(), numeric, rtol=1e-3)


def test_too_short_a_log_is_refused(make_plant, make_log, rng):
    with pytest.raises(InputError, match=r"dynamics\.y: 9 transitions are too few"):
        responses(make_plant(IDENTIFY), make_log(*rng.normal(size=(2, 10))))


def test_the_real_building_is_predicted_twelve_hours_ahead(rng):
    plant = load_plant(EXAMPLES / "building_heating.toml")
    log = read_logs(plant, shared_log("building_heating_1h.csv"))
    split = first_held_out(log)
    tape = Tape(fit_plant(plant, log.take(np.arange(split + 1)), 2, rng).design, log)
    assert prediction_errors(tape, tape.rows[tape.rows >= split])["indoor"].model[11] <= 0.35
