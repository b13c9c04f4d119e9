import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from iac_control.plant.design import Design
from iac_control.plant.file import check_plant
from iac_control.plant.inputs import blank
from iac_control.plant.lowering import lower
from iac_control.qp.assembly import assemble
from iac_control.qp.condensed import Outline
from iac_control.qp.daqp_solver import Daqp
from iac_control.qp.piqp_solver import Piqp

COUNT = 16
KINKS = ("0", "0.3 * sum(abs(u))", "sum(abs(u - prev(u)))", "2 * pos(x[0] - u[1])")


def problem(seed=0, kink=KINKS[1], growth=1.1, **tables):
    """Three states with soft limits, the first of which no move reaches in one step."""
    rng = np.random.default_rng(seed)
    A, B = rng.normal(size=(3, 3)), rng.normal(size=(3, 2)) * [[0], [1], [1]]
    A *= growth / np.abs(np.linalg.eigvals(A)).max()
    plant = {
        "format": 1,
        "name": "random",
        "sample_time": "1s",
        "states": {"x": {"size": 3}},
        "actions": {"u": {"size": 2, "min": -1, "max": 1, "rate": 0.8}},
        "constants": {"A": A.tolist(), "B": B.tolist()},
        "parameters": {"gain": {"init": 0.7}, "weight": {"init": 0.5, "min": 0}},
        "dynamics": {"x": "A @ x + gain * (B @ u)"},
        "constraints": {"band": {"rule": "-1 <= next(x) <= 1", "penalty": 3}},
        "mpc": {"horizon": 6, "stage": f"weight * sum_squares(x) + sum_squares(u) + {kink}"},
        "cost": {"formula": "sum_squares(x)"},
    }
    design = Design.initial(check_plant(plant | tables))
    qp, situations = assemble(lower(design).unroll(), design.layout), blank(design, COUNT)
    situations.states[:] = rng.normal(size=situations.states.shape)
    situations.moves[:] = rng.uniform(-1, 1, situations.moves.shape)
    return qp, qp.data(situations, np.tile(design.vector, (COUNT, 1)))


def solve(qp, data):
    return Daqp.if_small(qp, 1e6).solve_batch(data)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 1_000), st.sampled_from(KINKS), st.floats(0.3, 1.5))
def test_solutions_are_those_of_an_interior_point_solver(seed, kink, growth):
    qp, data = problem(seed, kink, growth)
    found, expected = solve(qp, data), Piqp(qp).solve_batch(data)
    assert found.solved.mean() > 0.8
    assert found.x[found.solved] == pytest.approx(expected.x[found.solved], abs=1e-5)


@pytest.mark.parametrize("part", ["linear", "rhs", "matrix_part"])
@pytest.mark.parametrize("limit", [1.3, 9.0])
def test_gradients_match_finite_differences(part, limit):
    qp, data = problem(states={"x": {"size": 3, "min": -limit, "max": limit}})
    rng, direction, solver = np.random.default_rng(1), np.zeros(qp.width), Daqp.if_small(qp, 1e6)
    direction[getattr(qp, part)] = 1e-6 * rng.normal(size=qp.width)[getattr(qp, part)]
    found, by_x = solver.solve_batch(data), rng.normal(size=(COUNT, qp.size))
    by_linear, forces = solver.form.adjoint(data, found.x, found.multipliers, by_x, 0.0)
    gradient = qp.pull_back(found.x, found.multipliers, by_linear, -forces)
    ahead, behind = (
        ((solve(qp, data + sign * direction).x - found.x) * by_x).sum(axis=1) * sign
        for sign in (1, -1)
    )
    smooth = np.isclose(ahead, behind, 1e-3, 1e-9)  # not where a bound and a rate limit tie
    assert found.solved.all()
    assert smooth.mean() > 0.8
    assert (gradient @ direction)[smooth] == pytest.approx(ahead[smooth], rel=2e-3, abs=1e-9)


def test_a_hard_rule_that_cannot_be_kept_leaves_only_its_own_sample_unsolved():
    qp, data = problem(constraints={"band": "-1.5 <= next(x) <= 1.5"})
    solved = solve(qp, data).solved
    assert 0 < solved.sum() < COUNT
    assert np.array_equal(solved, Piqp(qp).solve_batch(data).solved)


def test_limits_that_no_move_reaches_are_priced_all_the_same():
    apart = {"dynamics": {"x": "0.9 * x"}, "mpc": {"horizon": 3, "stage": "sum_squares(u - x[0])"}}
    qp, data = problem(actions={"u": {"size": 2, "max": 0.5}}, **apart)
    found = solve(qp, data)
    assert found.solved.all()
    assert found.multipliers == pytest.approx(Piqp(qp).solve_batch(data).multipliers, abs=1e-5)
    assert solve(*problem(actions={"u": {"size": 2}}, **apart)) is None


def test_a_cost_with_no_curvature_is_left_to_other_solvers():
    assert solve(*problem(mpc={"horizon": 6, "stage": "sum(abs(x))", "ridge": 0})) is None


def test_matrices_that_follow_a_signal_are_left_to_other_solvers():
    qp, _ = problem(signals={"wind": {}}, dynamics={"x": "A @ x + wind * (B @ u)"})
    assert Daqp.if_small(qp, 1e6) is None


def test_a_batch_that_takes_too_long_is_given_up():
    qp, data = problem(growth=1.5)
    assert solve(qp, data).solved.all()
    hurried = Daqp(Outline(qp), allowed=20_000).solve_batch(data)
    assert not hurried.solved.any()
    assert np.isfinite(hurried.x).all()
