import numpy as np
import pytest
from scipy import linalg
from scipy.signal import lfilter

import iac_control
from iac_control import Controller, InputError
from iac_control.model.fitting import fit_plant
from iac_control.model.tape import Tape

HIDDEN = {"y": {}, "wall": {"measured": False}}
ROOM = {
    "y": "0.7 * y + 0.3 * wall + 0.1 * u",
    "wall": "0.95 * wall + 0.05 * y + 0.05 * u - 0.01 * wall + 0.2",
}
A, B = np.array([[0.7, 0.3], [0.05, 0.94]]), np.array([0.1, 0.05])


@pytest.fixture
def room(make_log, rng, steps):
    """A log of the air's temperature, and the wall's, which it does not hold."""
    u, x = steps(2000), np.full((2000, 2), 20.0)
    for k in range(1999):
        x[k + 1] = A @ x[k] + B * u[k] + [0, 0.2 + 0.05 * rng.normal()]
    logged = np.column_stack([x[:, 0] + 0.1 * rng.normal(size=2000), np.full(2000, np.nan)])
    return make_log(logged, u), x[:, 1]


def test_a_hidden_state_is_estimated_nearly_as_well_as_can_be(make_plant, room, rng):
    log, wall = room
    tape = Tape(fit_plant(make_plant(ROOM, states=HIDDEN), log, 2, rng).design, log)
    p = linalg.solve_discrete_are(A.T, [[1], [0]], np.diag([0, 0.05**2]), 0.1**2)
    least = np.sqrt(p[1, 1] - p[0, 1] ** 2 / (p[0, 0] + 0.1**2))
    assert np.sqrt(np.mean((tape.states[:, 1] - wall) ** 2)) < 1.15 * least
    np.testing.assert_array_equal(tape.states[:, 0], log.states[:, 0])


def test_parameters_behind_a_hidden_state_are_fitted(make_plant, room, rng):
    dynamics = {"y": "y + a * (wall - y) + 0.1 * u", "wall": "0.94 * wall + 0.05 * y + b * u + 0.2"}
    guesses = {"a": {"init": 0.6, "min": 0.01, "max": 1}, "b": {"init": 0.2}}
    fitted = fit_plant(make_plant(dynamics, states=HIDDEN, parameters=guesses), room[0], 8, rng)
    assert fitted.design.fit.identified == pytest.approx({"a": 0.3, "b": 0.05}, rel=0.15)
    assert fitted.ensemble.varies


def test_a_plant_with_a_hidden_state_trains_exports_and_runs(make_plant, room, tmp_path):
    log, _ = room
    table = np.column_stack([log.time, log.states[:, 0], log.actions])
    np.savetxt(tmp_path / "log.csv", table, delimiter=",", header="t,y,u", comments="")
    plant = make_plant(ROOM, "square(wall - 22) + 0.01 * square(u)", 5, states=HIDDEN)
    iac_control.train(plant, tmp_path / "log.csv", tmp_path / "run", iterations=2)
    iac_control.export(tmp_path / "run", tmp_path / "bundle")
    controller, x = Controller.load(tmp_path / "bundle", "piqp"), np.array([20.0, 20.0])
    for _ in range(100):
        x = A @ x + B * controller.step({"y": x[0]}).actions["u"] + [0, 0.2]
    assert x[1] == pytest.approx(22, abs=0.2)
    with pytest.raises(InputError, match="wall has measured = false"):
        controller.step({"y": 20, "wall": 20})


@pytest.mark.parametrize(
    ("dynamics", "message"),
    [
        ({"y": "0.9 * y + u", "wall": "0.9 * wall + y"}, "do not reveal wall"),
        ({"y": "0.9 * y + u", "wall": "0.9 * wall + u"}, "do not reveal wall"),
        ({"y": {"next": "0.9 * y + u + wall", "offset_free": True}, "wall": "wall"}, "offset_free"),
        ({"y": {"identify": ["u", "wall"]}, "wall": "wall"}, "wall is not measured"),
    ],
)
def test_what_cannot_be_estimated_is_refused(make_plant, room, rng, dynamics, message):
    with pytest.raises(InputError, match=message):
        fit_plant(make_plant(dynamics, states=HIDDEN), room[0], 2, rng)


def test_the_controller_believes_and_forecasts_what_replay_does(make_plant, make_log, rng, steps):
    """With a bias, dead time, a hidden state and a daily profile, across the end of summer time."""
    plant = make_plant(
        {
            "y": {"identify": ["u", "w"]},
            "air": "0.7 * air + 0.3 * wall + 0.1 * u",
            "wall": "0.9 * wall + 0.05 * air",
        },
        horizon=50,
        sample_time="30min",
        timezone="Europe/Berlin",
        states={"y": {}, "air": {}, "wall": {"measured": False}},
        signals={"w": {"forecast": "daily", "history": 2}},
    )
    rows = np.arange(400)
    u, w = steps(400), np.sin(rows * 2 * np.pi / 48) + 0.3 * rng.normal(size=400)
    y = lfilter([0, 0, 0, 0.2], [1, -0.9], u) + lfilter([0, 0.3], [1, -0.7], w)
    air = lfilter([0, 0.1, -0.09], [1, -1.6, 0.615], u)
    states = np.column_stack([y, air, np.full(400, np.nan)]) + 0.05 * rng.normal(size=(400, 3))
    log = make_log(states, u, w, time=1_729_600_200 + 1800.0 * rows)  # from 22 October 2024
    design = fit_plant(plant, log, 2, rng).design
    expected, controller = Tape(design, log).situations(rows), Controller(design, "piqp")
    assert np.abs(expected.bias[:, 0]).max() > 0
    for k in rows:
        applied = {"u": u[k - 1]} if k else {}
        now = {"y": states[k, 0], "air": states[k, 1], "w": w[k], **applied}
        believed = controller.step(now, log.time[k]).situation
        for name in ("states", "moves", "signals", "bias"):
            np.testing.assert_allclose(
                getattr(believed, name)[0], getattr(expected, name)[k], atol=1e-6
            )


@pytest.fixture
def noisy(make_plant, make_log, rng, steps):
    u = steps(25_000)
    log = make_log(
        lfilter([0, 0.2], [1, -0.9], u) + 0.1 * rng.normal(size=len(u)), u, cuts=[24_000]
    )
    return fit_plant(make_plant({"y": {"identify": ["u"]}}), log, 2, rng).design, log


def test_beliefs_deep_in_a_long_log_are_those_of_one_unbroken_watch(noisy):
    design, log = noisy
    rows = np.array([24_500, 23_999, 24_001, 23_000])
    short = Tape(design, log.take(np.arange(21_000, 25_000))).situations(rows - 21_000)
    long = Tape(design, log).situations(rows)
    np.testing.assert_allclose(long.states, short.states, atol=1e-6)
    np.testing.assert_allclose(long.bias, short.bias, atol=1e-6)
    assert long.bias[2] == 0 != long.bias[1]


def test_the_bias_outlasts_a_few_missed_samples(noisy):
    controller, y = Controller(noisy[0], "piqp"), 0.0
    for time in range(400):
        u = controller.step({"y": y}, time).actions["u"]
        y = 0.9 * y + 0.2 * (u + 1)
    assert u == pytest.approx(-1, abs=0.01)
    assert controller.step({"y": y}, 403).actions["u"] == pytest.approx(u, abs=1e-3)
