"""Forecasts that are expired, misaligned, or on another grid than the controller's."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

from iac_control import Controller, InputError
from iac_control.plant.design import Design
from iac_control.plant.file import check_plant
from iac_control.runtime.input_guard import InputGuard
from support import tank

NOW = datetime(2026, 6, 1, 9, tzinfo=UTC)
BEFORE_REPEATED_HOUR = datetime(2026, 11, 1, 4, tzinfo=UTC)  # 00:00 in New York
ZONE = "America/New_York"


@pytest.fixture(scope="module")
def run_step():
    signals = {"draw": {"forecast": "given", "known_ahead": "5h"}, "pair": {"size": 2}}
    design = Design.initial(check_plant(tank(sample_time="1h", timezone=ZONE, signals=signals)))
    controller = Controller(design, "piqp", InputGuard(design))

    def run_step(forecasts, time=NOW):
        controller.reset()
        return controller.step({"level": 5, "draw": 0.5, "pair": [0, 0]}, time, forecasts)

    return run_step


def get_draws(move):
    return move.situation.signals[0, -5:, 0].tolist()


def stamp_values(values, minutes, start=NOW):
    return {start + timedelta(minutes=minutes * index): v for index, v in enumerate(values)}


@pytest.mark.parametrize(
    "forecast",
    [
        stamp_values([0.1, 0.9], 600, NOW - timedelta(days=3)),
        stamp_values([0.1, 0.9], 60, NOW - timedelta(hours=2)),
        stamp_values([0.1, 0.9], 15, NOW - timedelta(minutes=45)),
        pd.Series([0.1, 0.2, 0.9])[1:],
    ],
    ids=["days ago", "last sample", "within a sample time", "row numbers"],
)
def test_an_expired_forecast_is_named_and_not_used(run_step, forecast):
    move = run_step({"draw": forecast})
    assert move.detail.startswith("the forecast of draw is not used, because it has expired")
    assert (move.status, get_draws(move)) == ("optimal", [0.5] * 5)


@pytest.mark.parametrize(
    ("forecast", "expected"),
    [
        (stamp_values([0.5] * 3 + [0.1, 0.4, 0.7, 0.2], 20), [0.4] + [0.2] * 4),
        (stamp_values([0.5, 0.9, 0.1], 90), [0.7, 0.9, 0.1, 0.1, 0.1]),
        (stamp_values([0.5, 0.9, 0.1], 60, NOW - timedelta(minutes=15)), [0.7] + [0.1] * 4),
        (stamp_values([0.5], 60), [0.5] * 5),
    ],
    ids=["finer", "coarser", "shifted", "one value"],
)
def test_each_step_takes_the_mean_over_its_sample_time(run_step, forecast, expected):
    move = run_step({"draw": forecast})
    assert (get_draws(move), move.detail) == (pytest.approx(expected), "")


@pytest.mark.parametrize("jitter_seconds", [-200, 0, 200])
def test_jitter_does_not_mix_two_values(run_step, jitter_seconds):
    time = NOW + timedelta(seconds=jitter_seconds)
    move = run_step({"draw": stamp_values([0.5, 0.1, 0.2, 0.3, 0.4, 0.6], 60)}, time)
    assert (get_draws(move), move.detail) == ([0.1, 0.2, 0.3, 0.4, 0.6], "")


@pytest.mark.parametrize("rows_per_hour", [1, 4])
@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("index_zone", [None, ZONE])
def test_the_repeated_hour_is_resolved_by_row_order(run_step, rows_per_hour, direction, index_zone):
    values = np.repeat([0.5, 0.1, 0.2, 0.3, 0.4, 0.6], rows_per_hour)
    index = pd.date_range(
        BEFORE_REPEATED_HOUR, periods=len(values), freq=f"{60 // rows_per_hour}min"
    ).tz_convert(ZONE)
    series = pd.Series(values, index if index_zone else index.tz_localize(None))[::direction]
    move = run_step({"draw": series}, BEFORE_REPEATED_HOUR)
    assert (get_draws(move), move.detail) == (pytest.approx([0.1, 0.2, 0.3, 0.4, 0.6]), "")


@pytest.mark.parametrize(
    ("forecast", "time", "expected"),
    [
        ([0.9, 0.1], NOW, "misaligned: it has 0.9 for step 0, and the measurement is 0.5"),
        (stamp_values([0.5, 0.9, 0.1], 60, NOW - timedelta(hours=1)), NOW, "misaligned"),
        (
            stamp_values([0.5, 0.1, 0.2], 60, datetime(2026, 11, 1)),
            BEFORE_REPEATED_HOUR,
            "occurs twice, which is read as 2026-11-01T01:00:00-04:00",
        ),
        (
            stamp_values([0.5] * 4, 60, BEFORE_REPEATED_HOUR),
            "2026-11-01T01:00",
            "time has no UTC offset and occurs twice",
        ),
        (
            pd.Series([0.5, 0.1, 0.2], [NOW, *[NOW + timedelta(hours=1)] * 2]),
            NOW,
            "different values for 2026-06-01T06:00:00-04:00",
        ),
    ],
    ids=["array", "time stamps", "ambiguous stamp", "ambiguous time", "duplicate"],
)
def test_doubtful_alignment_is_named(run_step, forecast, time, expected):
    move = run_step({"draw": forecast}, time)
    assert move.plan and expected in move.detail


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"draw": [0.5, 0.1, 0.2]}),
        pd.DataFrame({"draw": [0.9, 0.5, 0.1, 0.2]}, pd.date_range("2026-06-01T04", None, 4, "h")),
        pl.DataFrame({"draw": [0.5, 0.1, 0.2]}),
    ],
    ids=["pandas", "time index", "polars"],
)
def test_the_columns_of_a_frame_are_forecasts(run_step, frame):
    move = run_step(frame)
    assert (get_draws(move), move.detail) == ([0.1] + [0.2] * 4, "")


def test_a_frame_is_the_forecast_of_a_vector(run_step):
    move = run_step({"pair": pd.DataFrame([[0, 0], [0.1, 0.2], [0.3, 0.4]])})
    assert move.situation.signals[0, -5:-3, 1:].tolist() == [[0.1, 0.2], [0.3, 0.4]]


def test_forecasts_without_names_are_an_input_error(run_step):
    with pytest.raises(InputError, match="Pass a dictionary from signal names"):
        run_step(np.array([0.5, 0.1]))


def test_an_implausible_forecast_holds_the_move(run_step):
    move = run_step({"draw": [0.5, 0.5, -9999, 0.5]})
    assert move.status == "bad_input"
    assert "the forecast of draw at step 2, -9999, is outside its plausible range" in move.detail
    assert get_draws(move) == [0.5] * 5


@pytest.mark.parametrize(
    ("hours", "expected"), [([-26, -25, 30], "has no value since"), ([-2, -1, 0], "ends now")]
)
def test_a_forecast_with_no_recent_or_future_value_is_named(run_step, hours, expected):
    move = run_step({"draw": {NOW + timedelta(hours=hour): 0.5 for hour in hours}})
    assert expected in move.detail
