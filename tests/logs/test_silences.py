import numpy as np
import polars as pl
import pytest

from iac_control.errors import InputError
from iac_control.logs.health import log_findings, tag_findings
from iac_control.logs.log import Log
from iac_control.logs.reading import read_logs, read_samples

START, YEAR = 1_700_000_040, 365 * 86_400


def make_frame(time, **columns):
    values = np.sin(np.arange(len(time)))
    return pl.DataFrame({"t": time, "x": values, "u": values, **columns})


def format_findings(plant, source):
    return "\n".join(map(str, tag_findings(plant, read_samples(plant, source))))


@pytest.mark.parametrize(("shift", "date"), [(YEAR, "2024-11-13"), (-YEAR, "2022-11-14")])
def test_stray_timestamp_is_refused_on_change_and_reported_otherwise(plant, shift, date):
    time = START + 60 * np.arange(50)
    time[20] += shift
    with pytest.raises(InputError, match=f"row 21 has the timestamp {date}T22:34:00Z"):
        read_logs(plant(on_change=True), make_frame(time))
    assert f"row 21 has the timestamp {date}" in format_findings(plant(), make_frame(time))
    assert read_logs(plant(), make_frame(time)).time.tolist() == np.delete(time, 20).tolist()


@pytest.mark.parametrize("keys", [{}, {"hold": "8h"}])
@pytest.mark.parametrize("step", [1, 60])
def test_stray_timestamps_in_a_sorted_log_make_no_rows(plant, keys, step):
    time = np.r_[0, START - YEAR, START + np.arange(0, 2941, step), START + YEAR]
    on_change = plant(on_change=True, **keys)
    log = read_logs(on_change, make_frame(time))
    assert log.time.tolist() == list(range(START, START + 2941, 60)) and not log.filled.any()
    assert "0 s, 2022-11-14T22:14:00Z, 2024-11-13" in format_findings(on_change, make_frame(time))


def test_stray_timestamp_within_the_log_is_reported(plant):
    time = START + 60 * np.arange(100)
    time[10] += 4_030
    assert "row 11 has the timestamp" in format_findings(plant(on_change=True), make_frame(time))


def test_no_value_is_held_through_a_long_silence_of_all_tags(plant):
    time = START + 60 * np.r_[0:40, 1_000:1_040]
    source = make_frame(time, u=[5.0] + [None] * 79)
    log = read_logs(plant(on_change=True), source)
    assert log.time.tolist() == time.tolist() and len(log.transitions) == 78
    assert set(log.actions[:, 0]) == {5} and not log.filled.any()
    assert "16 h, from 2023-11-14T22:53:00Z" in format_findings(plant(on_change=True), source)
    held = read_logs(plant(on_change=True, hold="1d"), source)
    assert np.flatnonzero(held.filled).tolist() == list(range(40, 1_000))


def test_only_an_unusual_hold_of_a_state_is_filled(plant):
    rows = np.arange(400)
    sampled = (rows % 5 == 0) & ((rows <= 100) | (rows >= 300))
    source = make_frame(60 * rows, x=pl.Series(np.where(sampled, rows, np.nan), nan_to_null=True))
    log = read_logs(plant(on_change=True), source)
    assert np.flatnonzero(log.filled).tolist() == list(range(101, 300))
    assert log.take(np.array([100, 101, 300])).filled.tolist() == [False, True, False]
    [finding] = log_findings(plant(on_change=True), log)
    assert str(finding).startswith("x: in 199 of 400 rows")


def test_a_periodic_state_is_filled_where_it_is_held_into_a_gap(plant):
    log = read_logs(plant(), make_frame(np.r_[0:581:20, 700:1201:20]))
    assert log.time[log.filled].tolist() == [600]


def test_no_row_is_filled_by_default():
    values = np.zeros((3, 1))
    log = Log(np.arange(3.0), values, values, values, np.array([True, True, False]))
    assert log.filled.tolist() == [False] * 3
