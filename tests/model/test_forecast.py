from dataclasses import replace
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

from iac_control import Controller, InputError
from iac_control.model.fitting import fit_plant
from iac_control.model.tape import Tape
from iac_control.plant.design import Design

BERLIN = ZoneInfo("Europe/Berlin")
JANUARY, MARCH, OCTOBER = (datetime(2024, month, 1, tzinfo=BERLIN) for month in (1, 3, 10))


@pytest.fixture(scope="module")
def plant_with(make_plant):
    return lambda **signal: make_plant(
        {"y": "0.5 * y + u + w"},
        horizon=30,
        sample_time="1h",
        timezone="Europe/Berlin",
        signals={"w": signal},
    )


@pytest.fixture(scope="module")
def tape_of(plant_with, make_log):
    def make(values, start=JANUARY, **signal):
        rng, time = np.random.default_rng(0), start.timestamp() + 3600.0 * np.arange(len(values))
        log = make_log(*rng.normal(size=(2, len(values))), values, time)
        return Tape(fit_plant(plant_with(**signal), log, 2, rng).design, log)

    return make


def local_times(start, hours):
    return [datetime.fromtimestamp(start.timestamp() + 3600 * k, BERLIN) for k in range(hours)]


def ahead(tape, rows):
    return tape.outlook(np.array(rows))[0][:, -30:, 0]


@pytest.mark.parametrize("start", [JANUARY, MARCH, OCTOBER])
@pytest.mark.parametrize(("forecast", "weekend"), [("daily", 0), ("weekly", 100)])
def test_a_habit_of_the_local_clock_is_foreseen_across_clock_changes(
    tape_of, start, forecast, weekend
):
    values = np.array([t.hour**2 + weekend * (t.weekday() > 4) for t in local_times(start, 1000)])
    rows = np.arange(970)
    truth = values[rows[:, None] + np.arange(1, 31)]
    np.testing.assert_allclose(
        ahead(tape_of(values, start, forecast=forecast), rows), truth, atol=1e-9
    )


def test_the_profile_is_the_mean_of_the_last_days(tape_of, rng):
    values = rng.normal(size=480)
    tape = tape_of(values, forecast="daily", history=3)
    profile = tape.design.fit.profiles["w"].model_copy(update={"persistence": [0.0]})
    plain = Tape(tape.design.with_fit(profiles={"w": profile}), tape.log)
    expected = [values[[300 + k - 24, 300 + k - 48, 300 + k - 72]].mean() for k in range(1, 24)]
    np.testing.assert_allclose(ahead(plain, [300])[0, :23], expected)


def test_the_latest_error_is_carried_on_as_long_as_errors_last(tape_of, rng):
    weather = lfilter([1], [1, -0.85], rng.normal(size=3000))
    values = 10 * np.sin(np.arange(3000) * np.pi / 12) + weather
    tape, rows = tape_of(values, forecast="daily"), np.arange(400, 2000)
    assert tape.design.fit.profiles["w"].persistence == pytest.approx([0.85], abs=0.06)
    assert np.std(ahead(tape, rows)[:, 0] - values[rows + 1]) < 1.1 < weather.std()


def test_a_blend_follows_both_the_weather_and_the_week(tape_of, rng):
    hours = local_times(JANUARY, 2000)
    office = np.array([8.0 * (t.weekday() < 5 and 8 <= t.hour < 18) for t in hours])
    warmth = lfilter([1], [1, -0.998], rng.normal(size=2000) / 3)
    values = office + np.array([t.hour > 11 for t in hours]) * warmth + rng.normal(size=2000) / 4
    rows = np.arange(1400, 1960)
    truth = values[rows[:, None] + np.arange(1, 31)]

    def miss(forecast):
        fitted = tape_of(values[:1400], forecast=forecast).design
        return np.std(ahead(Tape(fitted, tape_of(values).log), rows) - truth)

    assert miss("blend") < 0.85 * min(miss("daily"), miss("weekly"))


@settings(max_examples=25)
@given(
    st.integers(0, 700),
    st.sampled_from([MARCH, OCTOBER]),
    st.sampled_from(["hold", "daily", "weekly", "blend", "given"]),
)
def test_no_forecast_reads_the_future(tape_of, back, start, forecast):
    values, row = np.random.default_rng(back).normal(size=800), 750 - back
    tape = tape_of(values, start, forecast=forecast)
    changed = replace(tape.log, signals=tape.log.signals + 9 * (np.arange(800) > row)[:, None])
    np.testing.assert_array_equal(ahead(Tape(tape.design, changed), [row]), ahead(tape, [row]))


def test_replay_knows_a_given_signal_only_as_far_as_it_was_known(tape_of):
    tape = tape_of(np.arange(100.0), forecast="given", known_ahead="4h")
    assert ahead(tape, [10, 97]).tolist() == [[11, 12, 13] + [14] * 27, [98] + [99] * 29]


def test_a_profile_stays_within_the_signal_s_limits(tape_of, rng):
    sun = np.maximum(np.sin(np.arange(960) * np.pi / 12), 0) * np.repeat(rng.random(40), 24)
    assert ahead(tape_of(sun, forecast="daily", min=0), np.arange(900)).min() == 0


@pytest.fixture(scope="module")
def used(plant_with):
    """The forecast that a step plans with, given the one that it is passed."""
    controller = Controller(Design.initial(plant_with(forecast="given")), "piqp")

    def step(forecast, time=JANUARY):
        controller.reset()
        move = controller.step(
            {"y": 0, "w": 7}, time, None if forecast is None else {"w": forecast}
        )
        return move.situation.signals[0, -30:, 0].tolist()

    return step


@pytest.mark.parametrize("form", [list, np.array, pd.Series])
def test_a_short_forecast_holds_its_last_value(used, form):
    assert used(form([7, 8, 9])) == [8] + [9] * 29


def test_without_a_forecast_the_present_value_is_held(used):
    assert used(None) == [7] * 30


@pytest.mark.parametrize("form", [dict, pd.Series])
@pytest.mark.parametrize("eve", [datetime(2024, 3, 30, 20), datetime(2024, 10, 26, 20)])
def test_stamped_values_hold_until_the_next_across_clock_changes(used, eve, form):
    now = eve.replace(tzinfo=BERLIN)
    stamped = form({eve + timedelta(hours=10): 2.0, eve: 1.0})  # local times, in any order
    truth = [
        2 if (t.day != now.day and t.hour >= 6) or k > 20 else 1
        for k, t in enumerate(local_times(now, 31))
    ]
    assert used(stamped, now) == truth[1:]


def test_a_forecast_that_starts_late_is_refused(used):
    with pytest.raises(InputError, match="starts after the next sample"):
        used({JANUARY + timedelta(hours=2): 1})
