"""Random plants export, and their units change neither their moves nor their verdict.

Set IAC_CONTROL_TEST_SEEDS to a number of random plants for a larger sample.
"""

import os
import runpy

import numpy as np
import pytest
from random_plants import BASE_UNITS, MOVE_COSTS, make_log, make_plant, sample_units

from iac_control import Controller, export, train
from iac_control.plant.design import typical
from iac_control.plant.variables import Action, State
from support import need_ipopt

SEEDS = range(int(os.environ.get("IAC_CONTROL_TEST_SEEDS", "1")))


def compute_moves(design, log, units):
    """Step a controller through the first rows of `log`, and return its moves in base units."""
    controller = Controller(design)
    moves = [controller.step(row) for row in log.drop("seconds").head(12).to_dicts()]
    assert all(move.plan for move in moves)
    return moves, np.array([units["flow"].restore(move.actions["flow"]) for move in moves])


@pytest.mark.parametrize("seed", SEEDS)
def test_units_change_neither_the_moves_nor_the_verdict_nor_the_export(tmp_path, seed):
    need_ipopt()
    units = sample_units(seed)
    base_log, log = make_log(seed), make_log(seed, units)
    base_run = train(make_plant(seed), base_log, tmp_path / "base", iterations=0)
    run = train(make_plant(seed, units), log, tmp_path / "run", iterations=0)
    bundle = export(run, tmp_path / "bundle")
    assert not bundle.manifest.critic_accuracy.distilled, bundle.manifest.critic_note

    _, expected = compute_moves(base_run.design, base_log, BASE_UNITS)
    moves, actual = compute_moves(bundle.design, log, units)
    # The ridge pulls towards zero, so a shift that changes the action's sign reverses its pull.
    assert actual == pytest.approx(expected, abs=1e-4 if units["flow"].shift >= 0 else 1e-2)
    assert run.verdict.decision == base_run.verdict.decision

    source = runpy.run_path(str(bundle.path / "model.py"))
    model, index = source["build_model"](), [move.status for move in moves].index("optimal")
    source["set_inputs"](model, moves[index].inputs)
    flow = units["flow"].restore(source["solve"](model)["flow"])
    assert flow == pytest.approx(actual[index], abs=1e-4)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_plant_that_trains_also_exports(tmp_path, seed):
    seed += 1_000
    plant = make_plant(seed, move_cost=MOVE_COSTS[seed % len(MOVE_COSTS)])
    run = train(plant, make_log(seed, row_count=150), tmp_path / "run", iterations=2)
    checks = export(run, tmp_path / "bundle").manifest.checks
    assert set(checks) == {"controller", "model.py", "critic.onnx"}


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
@pytest.mark.parametrize("shift", [0, 1e4])
@pytest.mark.parametrize(
    ("kind", "limit", "expected"),
    [(State, 0.05, 0.1), (State, 1, 0.004), (Action, 1, 2), (Action, 100, 0.004)],
)
def test_the_scale_is_the_span_of_the_limits_unless_it_is_far_wider_than_the_log(
    kind, limit, expected, shift, scale
):
    variable = kind(min=(shift - limit) * scale, max=(shift + limit) * scale)
    samples = (shift + np.array([[-0.001], [0.001]])) * scale
    assert typical(variable, samples).scale == pytest.approx([expected * scale], rel=1e-6, abs=0)
