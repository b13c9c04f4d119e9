import numpy as np
import pytest

from iac_control.plant.design import Design
from iac_control.plant.file import check_plant
from iac_control.plant.inputs import blank
from iac_control.plant.lowering import lower
from iac_control.qp.assembly import assemble
from iac_control.qp.matrices import Solution
from iac_control.qp.optimality import Verifier
from iac_control.qp.piqp_solver import Piqp
from iac_control.qp.presolve import Presolve

HORIZON, COUNT = 6, 24
# Each move is given by its store's equation, has rules beside its bounds, and a varying weight.
STORES = {
    "format": 1,
    "name": "stores",
    "sample_time": "1h",
    "states": {"x": {"size": 2}, "bought": {}},
    "actions": {"u": {"size": 2, "min": -0.3, "max": 0.3}},
    "signals": {name: {"forecast": "given"} for name in ("demand", "draw")},
    "dynamics": {"x": "0.99 * x + u - 0.05 * draw", "bought": "demand + 3 * draw * u[0] + u[1]"},
    "constraints": {"held": "0 <= next(x) <= 1", "supply": "-2 * u[0] <= demand"},
    "mpc": {"horizon": HORIZON, "stage": "abs(next(bought) - bought) + sum_squares(u) + u[0]"},
    "cost": {"formula": "bought"},
}
DESIGN = Design.initial(check_plant(STORES))
QP = assemble(lower(DESIGN).unroll(), DESIGN.layout)


def random_data(lowest=0.0):
    situations, rng = blank(DESIGN, COUNT), np.random.default_rng(0)
    situations.signals[:] = rng.uniform(0, 1, situations.signals.shape)
    situations.states[:] = rng.uniform(lowest, 1, situations.states.shape)
    return QP.data(situations, np.empty((COUNT, 0))), situations.states[:, -1, :2]


def test_moves_are_substituted_and_their_limits_share_a_row():
    small = Presolve(QP)
    assert (small.size, small.equalities.height) == (4 * HORIZON, HORIZON)
    # A row for abs and one for each move, but the first moves' limits are now bounds.
    assert small.rows.height == 3 * HORIZON - 2


def test_restored_solutions_meet_the_whole_problems_optimality_conditions():
    data, _ = random_data()
    batch, verifier = Piqp(QP).solve_batch(data), Verifier(QP)
    for row, x, y in zip(data, batch.x, batch.multipliers, strict=True):
        assert verifier.residual(row, Solution(x, y, True), QP.lower, QP.upper) < 1e-8


def test_limits_that_cross_leave_no_solution():
    data, states = random_data(lowest=-1.0)
    solved = Piqp(QP).solve_batch(data).solved
    assert solved[states.min(axis=1) > -0.25].all()
    assert not solved[states.min(axis=1) < -0.31].any()
    assert 0 < solved.sum() < COUNT


@pytest.mark.parametrize("part", [QP.linear, QP.rhs, QP.rows.part])
def test_gradients_match_finite_differences(part):
    (data, _), rng, solver = random_data(), np.random.default_rng(1), Piqp(QP, derivatives=True)
    by_x, direction = rng.normal(size=(COUNT, QP.size)), np.zeros_like(data)
    direction[:, part] = 1e-5 * rng.normal(size=direction[:, part].shape)
    gradient = solver.differentiate(data, solver.solve_batch(data, keep=True), by_x)
    ahead, behind = (solver.solve_batch(data + sign * direction).x for sign in (1, -1))
    expected = ((ahead - behind) * by_x).sum(axis=1) / 2
    assert (gradient * direction).sum(axis=1) == pytest.approx(expected, rel=1e-2, abs=1e-8)
