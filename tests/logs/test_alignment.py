import tomllib
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from iac_control.errors import InputError
from iac_control.logs.reading import read_logs
from iac_control.plant.spec import Plant

ROOT = Path(__file__).parents[2]
QUICK = settings(max_examples=50, derandomize=True, deadline=None, database=None)
LONG = {"tag": "tag", "value": "value"}
CHANGES = st.dictionaries(st.integers(1, 119).map(lambda k: 5 * k), st.integers(0, 9), max_size=25)


def frame(time, **columns):
    counter = np.arange(len(time), dtype=float)
    return pl.DataFrame({"t": time, "x": counter, "u": counter, **columns})


@QUICK
@given(CHANGES, CHANGES)
def test_on_change_tags_match_a_second_by_second_account(plant, states, actions):
    tags = {"x": {0: 1, **states, 600: 1}, "u": {0: 1, **actions}}
    rows = [(time, tag, value) for tag in tags for time, value in sorted(tags[tag].items())]
    source = pl.DataFrame(rows, schema=["t", "tag", "value"], orient="row")
    log = read_logs(plant(**LONG, on_change=True), source)

    def value(tag, second):
        return tags[tag][max(time for time in tags[tag] if time <= second)]

    assert log.time.tolist() == list(range(0, 601, 60))
    assert log.states[:, 0].tolist() == [value("x", time) for time in log.time]
    means = [np.mean([value("u", time + s) for s in range(60)]) for time in log.time[:-1]]
    np.testing.assert_allclose(log.actions[:-1, 0], means, atol=1e-12)


@QUICK
@given(st.integers(0, 999), st.sets(st.integers(0, 79), max_size=15), st.integers(0, 59))
def test_jitter_is_tolerated_and_gaps_cut(plant, seed, lost, phase):
    kept = np.setdiff1d(np.arange(80), list(lost))
    time = 6000 + phase + 60 * kept + np.random.default_rng(seed).uniform(-6, 6, len(kept))
    log = read_logs(plant(), frame(time, x=kept))
    assert log.states[:, 0].tolist() == kept.tolist()
    assert log.linked[:-1].tolist() == (np.diff(kept) == 1).tolist()
    np.testing.assert_allclose(np.diff(log.time), 60 * np.diff(kept))
    assert np.abs(log.time - time).max() < 15


@pytest.mark.parametrize("step", [59.7, 60.3])
def test_a_drifting_logger_neither_repeats_nor_skips_within_a_trajectory(plant, step):
    log = read_logs(plant(), frame(step * np.arange(5000)))
    rows = log.transitions
    assert set(log.states[rows + 1, 0] - log.states[rows, 0]) == {1} and len(rows) > 4900
    assert set(log.time[rows + 1] - log.time[rows]) == {60} and np.diff(log.time).min() > 0
    assert np.abs(log.time - step * log.states[:, 0]).max() <= 90


def test_a_faster_log_gives_states_at_the_instant_and_mean_actions(plant):
    log = read_logs(plant(), frame(10 * np.arange(19)))
    assert log.states[:, 0].tolist() == [0, 6, 12, 18]
    np.testing.assert_allclose(log.actions[:-1, 0], [2.5, 8.5, 14.5])
    assert log.notes == {"u: averaged over a sample time": 3}


def test_a_slower_signal_stands_until_its_next_sample_is_due(plant):
    weather = pl.DataFrame({"t": [0, 180, 360, 720], "w": [1, 2, 3, 4]})
    log = read_logs(plant(tables={"signals": {"w": {}}}), [frame(60 * np.arange(13)), weather])
    assert log.signals[:, 0].tolist() == [1, 1, 1, 2, 2, 2, 3, 3, 3, 4]
    assert log.notes["rows dropped: no recent sample of w"] == 3


def test_nothing_is_held_through_an_outage_or_between_distant_files(read):
    early, late = "t,x,u\n0,1,5\n60,2,\n120,3,\n", "t,x,u\n600,4,\n660,5,6\n720,6,\n"
    assert read(early, late, on_change=True).time.tolist() == [0, 60, 120, 600, 660, 720]
    assert read(early, late, on_change=True).transitions.tolist() == [0, 1, 4]
    following = "t,x,u\n180,4,\n240,5,6\n"
    assert read(early, following, on_change=True).actions[:, 0].tolist() == [5, 5, 5, 5, 6]
    outage = early + "130,,\n300,4,6\n360,5,\n"
    assert read(outage, on_change=True).time.tolist() == [0, 60, 120, 300, 360]
    assert read(early + "600,4,6\n", on_change=True, hold="2min").time[-2:].tolist() == [240, 600]


def test_an_outage_marker_ends_every_hold(read):
    text = "t,tag,value\n0,x,1\n0,u,1\n70,$RT_OFF$,0\n240,x,2\n240,u,2\n300,x,3\n"
    assert read(text, **LONG, on_change=True).time.tolist() == [0, 60, 240, 300]


def test_a_condition_must_hold_throughout_a_transition(plant):
    mode = ["AUTO"] * 13
    mode[3], mode[8] = "Man", "Man"
    source = frame(30 * np.arange(13), mode=mode, flow=[9] * 12 + [0])
    log = read_logs(plant(keep={"mode": ["auto", "cas"], "flow": {"min": 5}}), source)
    assert log.time.tolist() == [0, 60, 120, 180, 300]
    assert log.time[log.transitions].tolist() == [0, 120]


@pytest.mark.parametrize(
    ("rule", "states"), [("first", [1, 2, 3]), ("last", [1, 2, 4]), ("drop", [1, 2])]
)
def test_different_values_at_one_time(read, rule, states):
    files = "t,x,u\n0,1,0\n60,2,0\n120,3,0\n", "t,x,u\n120,4,0\n"
    assert read(*files, duplicates=rule).states[:, 0].tolist() == states
    with pytest.raises(InputError, match=r"3 in .*log1\.csv, row 4 and 4 in .*log2\.csv, row 2"):
        read(*files)


def test_episodes_cut(plant):
    log = read_logs(plant(episode="b"), frame(60 * np.arange(6), b=list("AABBAA")))
    assert log.states[:, 0].tolist() == list(range(6)) and log.transitions.tolist() == [0, 2, 4]
    log = read_logs(plant(episode_per_file=True), [frame([0, 60]), frame([0, 60], x=[7, 8])])
    assert log.states[:, 0].tolist() == [0, 1, 7, 8] and log.transitions.tolist() == [0, 2]


def test_a_state_that_is_not_measured_and_a_cost_column(plant):
    tables = {"states": {"hidden": {"measured": False}, "x": {}}, "cost": {"column": "paid"}}
    log = read_logs(plant(tables=tables), frame([0, 60, 120], paid=[3, None, 5]))
    np.testing.assert_array_equal(log.states, [[np.nan, 0], [np.nan, 1], [np.nan, 2]])
    assert log.transitions.tolist() == [0] and log.cost[0] == 3


@pytest.mark.parametrize(("name", "transitions"), [("supply_chain", 200), ("unstable_lti", 990)])
def test_the_sample_plants(name, transitions):
    plant = Plant.parse(tomllib.loads((ROOT / f"iac_control/simulators/{name}.toml").read_text()))
    log = read_logs(plant, path := ROOT / f"examples/{name}.csv")
    table = np.genfromtxt(path, delimiter=",", names=True)
    [(state, variable)] = plant.states.items()
    assert log.states.tolist() == [list(row) for row in table[variable.columns(state)].tolist()]
    assert len(log.transitions) == transitions and not log.notes
