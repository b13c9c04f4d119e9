"""Which rows of the log may choose the parameters, and which may support the verdict."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from iac_control import evaluate, train
from iac_control.learn.settings import Settings
from iac_control.learn.study import Study
from iac_control.logs.reading import read_logs
from iac_control.plant.file import as_plant
from support import tank, tank_log

GOOD = {"target": {"init": 4.1}}


def test_the_held_out_rows_do_not_choose_the_parameters(tmp_path):
    """In the second log the goal changes in the held-out rows, in favour of the starting point."""
    log = pl.read_csv(tank_log(tmp_path / "log.csv", rows=400, setpoint=4.6))
    logs = [log.with_columns(goal=4 + step * (pl.int_range(400) > 301)) for step in (0, 3.5)]
    plant = tank(signals={"draw": {}, "goal": {}}, cost={"formula": "square(level - goal)"})
    settings = {"iterations": 8, "rollouts": 4, "lookahead": 4, "beta": 300}
    runs = [train(plant, frame, tmp_path / "run", **settings) for frame in logs]
    assert runs[0].parameters["target"] == runs[1].parameters["target"] < 6
    gains = [run.verdict.replay.gain_over_start.mean for run in runs]
    assert gains[0] > 0 > gains[1]
    assert runs[1].verdict.decision == "do not deploy"
    assert "costs more than the starting point" in " ".join(runs[1].verdict.reasons)


def test_filled_rows_are_no_evidence(tmp_path):
    plant = as_plant(tank(parameters=GOOD))
    log = read_logs(plant, tank_log(tmp_path / "log.csv", rows=800, setpoint=4.8))

    def judge_with_filled(rows):
        study = Study(plant, replace(log, filled=np.isin(range(800), rows)), Settings(iterations=0))
        return study.run(None, lambda *_: None).verdict

    assert judge_with_filled([]).decision == "deploy"
    mostly_filled = judge_with_filled(range(620, 790))
    assert mostly_filled.replay.steps < 30 and mostly_filled.decision != "deploy"
    assert "filled in, not measured, in 25%" in judge_with_filled(range(0, 600, 3)).reasons[-1]


def test_keeping_a_limit_that_the_log_breaks_gets_deploy(tmp_path):
    rng, level, rows = np.random.default_rng(3), 4.0, []
    for row in range(2_400):
        inflow = rng.uniform(0.2, 1) if row % 6 == 0 else rows[-1][2]
        rows.append((60 * row, level, inflow, 0.4))
        level = 0.95 * level + inflow - 0.4 + rng.normal(0, 0.01)
    log = pl.DataFrame(rows, ["seconds", "level", "inflow", "draw"], orient="row")
    verdicts = [
        train(
            tank(parameters=GOOD, states={"level": limits}), log, tmp_path / "run", iterations=0
        ).verdict
        for limits in ({}, {"min": 3.5, "max": 8})
    ]
    unlimited, limited = (verdict.replay for verdict in verdicts)
    assert limited.logged.violations > 0.2 > 0.02 > limited.learned.violations
    assert [verdict.decision for verdict in verdicts] == ["deploy"] * 2, verdicts[0].reasons
    assert limited.gain_over_logged.low == pytest.approx(unlimited.gain_over_logged.low, rel=0.2)


def test_evaluate_measures_extrapolation_from_the_training_log(tmp_path):
    low, high = (pl.read_csv(tank_log(tmp_path / "log.csv", setpoint=level)) for level in (3, 7))
    wide = [low, high.with_columns(pl.col("seconds") + 86_400)]
    train(tank(parameters=GOOD), wide, tmp_path / "run", iterations=0)
    verdict = evaluate(tmp_path / "run", tank_log(tmp_path / "narrow.csv", seed=1, setpoint=7))
    assert verdict.decision == "deploy"
