import tomllib

import numpy as np
import polars as pl
import pytest

from iac_control.errors import InputError
from iac_control.logs.health import tag_findings
from iac_control.logs.reading import read_logs, read_samples
from iac_control.logs.starter import MARK, starter
from iac_control.logs.survey import survey
from iac_control.plant.spec import Plant

SIGNAL = {"signals": {"w": {}}}
INCREASES = np.random.default_rng(0).integers(1, 9, 60).astype(float)
TOTALS = 900 + np.r_[0, np.cumsum(INCREASES)]


def make_frame(step=60, **columns):
    rows = np.arange(len(next(iter(columns.values()))))
    defaults = {"t": step * rows, "x": np.sin(rows), "u": np.cos(rows)}
    return pl.DataFrame(defaults | columns, strict=False)


def get_applied_actions(log):
    return dict(zip(log.time[log.transitions] // 60, log.actions[log.transitions, 0], strict=True))


@pytest.mark.parametrize(
    ("totals", "meter", "expected"),
    [
        ([5, 7, 7, 10], True, {0: 2, 1: 0, 2: 3}),
        ([5, 7, 7, 10], {"per": "1h"}, {0: 120, 1: 0, 2: 180}),
        ([95, 98, 1, 3], {"rollover": 100}, {0: 3, 1: 3, 2: 2}),
        ([95, 98, 1, 3], True, {0: 3, 2: 2}),
        ([45, 48, 1, 3], {"rollover": 100}, {0: 3, 2: 2}),
        ([95, 98, 0, 0, 99, 100], {"rollover": 101}, {0: 3, 4: 1}),
        ([5, 7, 5000, 9, 10], True, {0: 2, 3: 1}),
        ([5, 7, "Bad", 12, 13], True, {0: 2, 3: 1}),
    ],
    ids=["plain", "per", "rollover", "reset", "reset-not-rollover", "dropout", "spike", "bad"],
)
def test_a_meter_gives_its_increase_until_the_next_row(plant, totals, meter, expected):
    log = read_logs(plant(cumulative={"U": meter}), make_frame(u=totals))
    assert get_applied_actions(log) == pytest.approx(expected)


def test_a_fast_meter_is_summed_ahead_for_a_signal_and_behind_for_a_state(plant):
    meters = plant(tables=SIGNAL, cumulative={"x": True, "w": True})
    log = read_logs(meters, make_frame(20, x=TOTALS, w=TOTALS))
    sums = INCREASES.reshape(-1, 3).sum(axis=1)
    assert log.time[:19].tolist() == list(range(60, 1200, 60))
    np.testing.assert_allclose(log.signals[:19, 0], sums[1:])
    np.testing.assert_allclose(log.states[:19, 0], sums[:-1])


def test_an_on_change_meter_spreads_each_increase_over_its_interval(plant):
    source = make_frame(u=[0, None, None, 6, 7, None, None])
    log = read_logs(plant(cumulative={"u": True}, on_change=["u"]), source)
    assert get_applied_actions(log) == pytest.approx({0: 2, 1: 2, 2: 2, 3: 1})


@pytest.mark.parametrize("key", [True, ["u", "w"]])
def test_interval_ending_values_apply_from_the_previous_row(plant, key):
    rows = np.r_[0:4, 6:10]
    source = make_frame(t=60 * rows, x=rows, u=10 * rows, w=100 * rows)
    log = read_logs(plant(tables=SIGNAL, interval_ending=key), source)
    assert log.states[:, 0].tolist() == [0, 1, 2, 6, 7, 8] == (log.time / 60).tolist()
    assert log.actions[:, 0].tolist() == [10, 20, 30, 70, 80, 90]
    assert log.signals[:, 0].tolist() == [100, 200, 300, 700, 800, 900]


@pytest.mark.parametrize(("step", "expected"), [(30, [1.5, 3.5, 5.5]), (120, [1, 1, 2])])
def test_interval_ending_values_at_another_rate(plant, step, expected):
    means = pl.DataFrame({"t": step * np.arange(12), "w": np.arange(12)})
    sources = [make_frame(x=np.arange(4)), means]
    log = read_logs(plant(tables=SIGNAL, interval_ending=["w"]), sources)
    assert log.signals[:3, 0].tolist() == expected


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"cumulative": {"uu": True}}, "no tag 'uu'. Did you mean 'u'"),
        ({"cumulative": {"u": {"rollover": 950}}}, "above `rollover` = 950"),
        ({"cumulative": {"u": {"rolover": 950}}}, "log.cumulative.u: .*Did you mean 'rollover'"),
        ({"cumulative": {"u": 1000}}, "log.cumulative.u: expected true, false or a table"),
        ({"cumulative": {"u": True}, "keep": {"u": {"min": 0}}}, "log.keep: 'u'"),
        ({"interval_ending": ["x"]}, "'x' is a state"),
        ({"interval_ending": True, "on_change": True}, "'u' is also in log.on_change"),
    ],
)
def test_inconsistent_keys_are_refused(plant, keys, message):
    with pytest.raises(InputError, match=message):
        read_logs(plant(**keys), make_frame(u=TOTALS))


@pytest.mark.parametrize(
    ("values", "keys", "is_reported"),
    [
        (TOTALS, {}, True),
        (TOTALS % 100, {}, True),
        (TOTALS, {"cumulative": {"u": True}}, False),
        (TOTALS, {"cumulative": {"u": False}}, False),
        (np.arange(300) // 4 % 24, {}, False),
        (1 - np.exp(-np.arange(60) / 20), {}, False),
        (np.cumsum(INCREASES - 3), {}, False),
        (TOTALS.clip(max=1020), {}, False),
    ],
    ids=["meter", "rollover", "declared", "denied", "hour", "step-response", "random-walk", "peak"],
)
def test_an_undeclared_meter_is_reported(plant, values, keys, is_reported):
    findings = tag_findings(plant(**keys), read_samples(plant(**keys), make_frame(u=values)))
    reported = [finding.subject for finding in findings if finding.kind == "cumulative"]
    assert reported == ["u"] * is_reported


def test_the_starting_file_proposes_a_meter(plant):
    source = make_frame(u=TOTALS).rename({"u": "Heater (kWh)"})
    text = starter(survey(source, {}), "plant")
    assert f'{MARK}cumulative = {{ "Heater (kWh)" = true }}' in text and "# 1 to 8" in text
    accepted = Plant.parse(tomllib.loads(text.replace(f"\n{MARK}", "\n")))
    np.testing.assert_allclose(read_logs(accepted, source).actions[:-1, 0], INCREASES)
    detailed = plant(cumulative={"u": {"per": "1h"}, "x": False})
    assert Plant.model_validate_json(detailed.model_dump_json()) == detailed
