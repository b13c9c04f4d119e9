"""Controllers that beat the log on the fitted model, but not on the plant."""

import numpy as np
import polars as pl
import pytest
from scipy.signal import lfilter
from single_loops import SingleLoop

from iac_control import Controller, train
from iac_control.cli.summary import verdict_text
from iac_control.learn.alternatives import Alternative, AlternativeReplay, find_alternatives
from iac_control.learn.replay import Replay
from iac_control.logs.reading import read_logs
from iac_control.model.fitting import fit_plant
from iac_control.model.parameters import Ensemble
from iac_control.model.tape import Tape
from iac_control.plant.file import as_plant
from support import tank, tank_log

AGGRESSIVE = 0.005


def train_loop(tmp_path, loop):
    """Return the run, and its true saving over the PI controller."""
    run = train(loop.create_plant(AGGRESSIVE), loop.create_log(), tmp_path / "run", iterations=0)
    costs = [loop.compute_cost(c, 400) for c in (None, Controller(run.design, "piqp"))]
    return run, costs[0] - costs[1]


@pytest.mark.parametrize(
    ("kind", "seed", "reason"),
    [
        ("nonlinear", 5, "dynamics change with level"),
        ("valve position", 1, "no faster than the log"),
        ("late column", 3, "one sample more dead time"),
    ],
)
def test_a_loss_on_the_plant_gets_no_deploy_and_no_saving(tmp_path, kind, seed, reason):
    run, true_saving = train_loop(tmp_path, SingleLoop(kind, seed))
    assert true_saving < 0
    assert run.verdict.decision == "not shown to be better"
    assert reason in " ".join(run.verdict.reasons)
    assert run.verdict.replay.gain_over_logged.low is None
    assert "No saving is given" in verdict_text(run.verdict)
    assert "Saved a step" not in (tmp_path / "run" / "report.html").read_text(encoding="utf-8")


def test_a_linear_plant_with_an_aligned_log_gets_deploy(tmp_path):
    run, true_saving = train_loop(tmp_path, SingleLoop("linear", 1))
    gain = run.verdict.replay.gain_over_logged
    assert run.verdict.decision == "deploy" and run.record.checkup.findings == []
    assert gain.low > 0 and true_saving > 0


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, [1, 1, 1]),
        ({"dead_time_change": 1}, [0, 1, 1]),
        ({"max_rate": 0.4}, [0.4, 0.8, 1]),
        ({"actuator_pole": 0.5}, [0.5, 0.75, 0.875]),
    ],
)
def test_an_alternative_delays_or_slows_a_step(tmp_path, changes, expected):
    tape = create_tape(tank(), tank_log(tmp_path / "log.csv", rows=50))
    log, replay = tape.log, Replay(tape, Ensemble(tape.design.vector[None]))
    other = AlternativeReplay(replay, Alternative("", "", **changes))
    before, held, stepped = (
        log.actions[[9]],
        replay.start(np.array([10])),
        other.start(np.array([10])),
    )
    deviations = [0.0]
    for _ in expected:
        held, stepped = replay.step(held, before).after, other.step(stepped, before + 1).after
        deviations.append((stepped.actual - held.actual)[0, -1, 0])
    inflows = np.array(deviations[1:]) - 0.95 * np.array(deviations[:-1])
    assert inflows == pytest.approx(expected)


def create_tape(plant, log):
    log = read_logs(plant := as_plant(plant), log)
    return Tape(fit_plant(plant, log, 2, np.random.default_rng(0)).design, log)


def test_glitches_of_a_position_sensor_are_no_evidence_of_speed():
    loop = SingleLoop("valve position", 5)
    log = loop.create_log(300)
    log = log.with_columns(pl.col("valve") - 12 * pl.int_range(300).is_in([40, 120, 121]))
    *_, slowest = find_alternatives(create_tape(loop.create_plant(), log), np.ones(1, bool))
    assert slowest.max_rate == pytest.approx([loop.slew_limit], abs=0.01)


def test_a_well_excited_log_rules_out_another_dead_time():
    rng = np.random.default_rng(0)
    inflow = rng.uniform(0, 2, 300)
    level = lfilter([0, 0, 1], [1, -0.95], inflow - 1) + rng.normal(0, 0.01, 300)
    columns = {"seconds": 60 * np.arange(300), "level": level, "inflow": inflow}
    plant = tank(dynamics={"level": "0.95 * level + prev(inflow) - draw"})
    tape = create_tape(plant, pl.DataFrame(columns).with_columns(draw=1.0))
    assert not any(np.any(a.dead_time_change) for a in find_alternatives(tape, np.zeros(1, bool)))
