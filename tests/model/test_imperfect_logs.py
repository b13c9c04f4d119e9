"""Logs with outliers, changes of unit, drifting loads and poor excitation."""

import numpy as np
import polars as pl
import pytest
from single_loops import SingleLoop

from iac_control import Controller, train
from iac_control.model.checkup import check
from support import tank, tank_log

LOOP = SingleLoop("linear", 1)


@pytest.fixture(scope="module")
def loop_log():
    return LOOP.create_log(800)


def get_findings(checkup):
    return {finding.kind: str(finding) for finding in checkup.findings}


@pytest.mark.parametrize(
    ("rows", "value"), [([300], -127), ([40, 41, 42, 500], 0), (range(7, 790, 45), 999)]
)
def test_outliers_are_named_and_do_not_bias_the_model(loop_log, rows, value):
    log = loop_log.with_columns(loop_log["level"].clone().scatter(list(rows), value))
    checkup = check(LOOP.create_plant(), log)
    expected = f"{len(rows)} outlier(s) were left out: {value} in sample {rows[0] + 1} "
    assert (
        list(get_findings(checkup)) == ["outlier"] and expected in get_findings(checkup)["outlier"]
    )
    assert checkup.responses[0].gain == pytest.approx(LOOP.gain, rel=0.15)
    assert checkup.responses[0].dead_time == 30 * LOOP.dead_time


def test_a_fast_plants_response_to_a_pulse_is_no_outlier():
    rng = np.random.default_rng(0)
    valve = 50 + rng.normal(0, 0.3, 600) + 20 * (np.arange(600) % 40 == 5)
    level = np.r_[50, valve[:-1]] + rng.normal(0, 0.05, 600)
    log = {
        "seconds": 30 * np.arange(600),
        "level": level,
        "valve": valve,
        "setpoint": level * 0 + 50,
    }
    assert "outlier" not in get_findings(check(LOOP.create_plant(), pl.DataFrame(log)))


def test_an_extreme_input_is_named(tmp_path):
    log = pl.read_csv(tank_log(tmp_path / "log.csv"))
    log = log.with_columns(log["draw"].scatter(100, 999.0))
    checkup = check(tank(dynamics={"level": {"identify": ["inflow", "draw"]}}), log)
    assert (
        "draw: it has isolated extreme values: 999 in sample 101"
        in get_findings(checkup)["outlier"]
    )


@pytest.mark.parametrize(("factor", "offset"), [(1.8, 32), (1, 273.15), (0.01, 0), (1000, 0)])
@pytest.mark.parametrize("is_split", [False, True])
def test_a_change_of_unit_is_named(loop_log, factor, offset, is_split):
    early = loop_log[:300].with_columns(pl.col("level") * factor + offset)
    late = loop_log[300:].with_columns(pl.col("seconds") + 3_600 * is_split)
    checkup = check(LOOP.create_plant(), pl.concat([early, late]))
    assert "after sample 300 " in get_findings(checkup)["jump"]


@pytest.mark.parametrize("offset_free", [True, False])
def test_a_drifting_load_does_not_bias_written_equations(offset_free):
    loop = SingleLoop("linear", 1)
    loop.dead_time, loop.setpoint_range = 0, 1
    plant = loop.create_plant()
    plant["parameters"] |= {"a": {"init": 0.5}, "b": {"init": 0.5}}
    equation = "50 + a * (level - 50) + b * (valve - 50)"
    plant["dynamics"] = {"level": {"next": equation, "offset_free": offset_free}}
    (response,) = check(plant, loop.create_log(6_000)).responses
    assert response.gain == pytest.approx(loop.gain, rel=0.15)
    assert response.time_constant == pytest.approx(30 * loop.time_constant, rel=0.15)


@pytest.mark.parametrize(("is_noise_real", "noise"), [(False, 0.005), (True, 0.1)])
def test_an_action_that_nearly_follows_a_signal_is_named(tmp_path, is_noise_real, noise):
    rng, level, rows = np.random.default_rng(0), 6.0, []
    for row in range(500):
        draw, error = 0.6 + 0.3 * np.sin(row / 9) + rng.normal(0, 0.02), rng.normal(0, noise)
        rows.append((60 * row, level, 0.4 + 0.8 * draw + error, draw))
        level = 0.95 * level + 0.4 - 0.2 * draw + error * is_noise_real + rng.normal(0, 0.02)
    log = pl.DataFrame(rows, ["seconds", "level", "inflow", "draw"], orient="row")
    run = train(
        tank(dynamics={"level": {"identify": ["inflow", "draw"]}}),
        log,
        tmp_path / "run",
        iterations=0,
    )
    for texts in (get_findings(run.record.checkup).values(), run.verdict.reasons):
        assert ("this action follows draw" in " ".join(texts)) != is_noise_real


@pytest.mark.parametrize(("shift", "expected"), [(1, "one row late"), (-1, "one row early")])
def test_a_shifted_action_column_is_named(loop_log, shift, expected):
    checkup = check(LOOP.create_plant(), loop_log.with_columns(pl.col("valve").shift(shift))[1:-1])
    assert expected in get_findings(checkup)["misaligned"]


@pytest.mark.parametrize(("horizon", "is_short"), [(2, True), (3, True), (4, False)])
def test_a_horizon_within_the_dead_time_is_named(tmp_path, horizon, is_short):
    plant = tank(dynamics={"level": "0.95 * level + prev(prev(inflow)) - draw"})
    plant["mpc"]["horizon"] = horizon
    findings = get_findings(check(plant, tank_log(tmp_path / "log.csv")))
    assert ("short-horizon" in findings) == is_short


def test_the_bias_is_that_of_the_mpcs_equation_and_not_of_replay(tmp_path):
    dynamics = {
        "next": "0.95 * level + 0.6 * inflow - draw",
        "replay": "0.95 * level + inflow - draw",
        "offset_free": True,
    }
    plant = tank(
        parameters={"target": {"init": 6}},
        dynamics={"level": dynamics},
        mpc={"horizon": 8, "stage": "square(level - target) + square(inflow - prev(inflow))"},
    )
    run = train(plant, tank_log(tmp_path / "log.csv"), tmp_path / "run", iterations=0)
    controller, level = Controller(run.design, "piqp"), 7.0
    for _ in range(200):
        level += (
            controller.step({"level": level, "draw": 0.5}).actions["inflow"] - 0.5 - 0.05 * level
        )
    assert level == pytest.approx(6, abs=0.01)
    assert "residuals" not in get_findings(run.record.checkup)


def test_a_bump_test_is_no_outlier():
    rng, valve = np.random.default_rng(0), 50 + 8.0 * np.isin(np.arange(200), range(60, 65))
    level = np.r_[50, valve[:-1]] + rng.normal(0, 0.05, 200)
    log = pl.DataFrame({"seconds": 30 * np.arange(200), "level": level, "valve": valve})
    checkup = check(LOOP.create_plant(), log.with_columns(setpoint=50.0))
    assert checkup.responses[0].gain == pytest.approx(1, rel=0.05)


def test_an_integrator_at_another_level_after_a_gap_is_no_jump():
    rng, rows = np.random.default_rng(0), []
    for start, setpoint in [(0, 3.0), (86_400, 7.0)]:
        level = setpoint
        for row in range(150):
            inflow = 0.5 + 0.5 * (setpoint - level) + rng.normal(0, 0.02)
            rows.append((start + 60 * row, level, inflow, 0.5))
            level += inflow - 0.5 + rng.normal(0, 0.005)
    log = pl.DataFrame(rows, ["seconds", "level", "inflow", "draw"], orient="row")
    assert "jump" not in get_findings(check(tank(dynamics={"level": "level + inflow - draw"}), log))


def test_a_feedforward_that_is_averaged_over_the_sample_time_is_not_early():
    rng = np.random.default_rng(0)
    draw = 1 + np.cumsum(rng.normal(0, 0.01, 1_500))
    columns = {"seconds": 12 * np.arange(1_500), "level": rng.normal(5, 0.01, 1_500), "draw": draw}
    log = pl.DataFrame(columns).with_columns(inflow=pl.col("draw"))
    assert "misaligned" not in get_findings(check(tank(), log))
