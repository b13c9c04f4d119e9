import numpy as np
import pytest
from scipy import sparse, stats

from iac_control.plant.design import Design
from iac_control.plant.file import check_plant
from iac_control.plant.inputs import blank
from iac_control.plant.lowering import lower
from iac_control.qp import piqp_solver
from iac_control.qp.assembly import assemble
from iac_control.qp.batches import Batches
from iac_control.qp.daqp_solver import Daqp
from iac_control.qp.fill import suits_stages
from iac_control.qp.matrices import Solution
from iac_control.qp.optimality import Verifier
from support import tank

STATES, COUNT = 10, 12
# Densely coupled states with soft limits, and parameters in the Hessian and the rows.
PLANT = {
    "format": 1,
    "name": "coupled",
    "sample_time": "1s",
    "states": {"x": {"size": STATES, "min": -1, "max": 1}},
    "actions": {"u": {"min": -0.2, "max": 0.2}},
    "constants": {"A": (0.99 * stats.ortho_group.rvs(STATES, random_state=0)).tolist()},
    "parameters": {"gain": {"init": 0.3}, "weight": {"init": 0.5, "min": 0}},
    "dynamics": {"x": "A @ x + gain * u"},
    "mpc": {"horizon": 8, "stage": "weight * sum_squares(x) + 5 * square(u)"},
    "cost": {"formula": "sum_squares(x)"},
}
DESIGN = Design.initial(check_plant(PLANT))
QP = assemble(lower(DESIGN).unroll(), DESIGN.layout)


@pytest.fixture
def data():
    """Calm states, but for three that break a limit and one that is not a number."""
    situations = blank(DESIGN, COUNT)
    situations.states[:] = np.random.default_rng(0).normal(0, 0.1, situations.states.shape)
    situations.states[[1, 6, 7]] *= 8
    situations.states[9] = np.nan
    return QP.data(situations, np.tile(DESIGN.vector, (COUNT, 1)))


@pytest.fixture
def sparse_only(monkeypatch):
    monkeypatch.setattr(Daqp, "if_small", lambda *_: None)


def assert_optimal(data, found):
    assert np.flatnonzero(~found.solved).tolist() == [9]
    for i in np.flatnonzero(found.solved):
        solution = Solution(found.x[i], found.multipliers[i], True)
        assert Verifier(QP).residual(data[i], solution, QP.lower, QP.upper) < 1e-7


def test_a_small_problem_needs_no_second_solver(data):
    found = Batches(QP).solve(data)
    assert [len(samples) for samples, _ in found.shares] == [COUNT - 1, 1]
    assert_optimal(data, found)


def test_samples_with_matrices_of_their_own_are_optimal(data):
    data[3, QP.hessian.part] *= 3
    assert_optimal(data, Batches(QP).solve(data))


def test_a_wrong_answer_from_daqp_is_solved_again(data, monkeypatch):
    solve = Daqp.solve

    def wrong(self, data):
        answers = solve(self, data)
        answers.x[2, 0] += 1e-4
        return answers

    monkeypatch.setattr(Daqp, "solve", wrong)
    found = Batches(QP).solve(data)
    assert found.shares[-1][0].tolist() == [2, 9]
    assert_optimal(data, found)


def test_a_batch_does_not_depend_on_those_before_it(data):
    used = Batches(QP)
    used.solve(data[::-1])
    assert np.array_equal(used.solve(data).x, Batches(QP).solve(data).x)


@pytest.mark.usefixtures("sparse_only")
def test_only_samples_near_a_limit_need_the_whole_problem_and_all_are_optimal(data):
    found = Batches(QP).solve(data)
    assert found.shares[-1][0].tolist() == [1, 6, 7, 9]
    assert_optimal(data, found)


@pytest.mark.parametrize("dense", [True, False])
@pytest.mark.parametrize("smoothing", [0.0, 1e-6])
def test_gradients_are_those_of_the_whole_problem(data, smoothing, dense, monkeypatch, request):
    if not dense:
        request.getfixturevalue("sparse_only")
    by_x = np.zeros((COUNT, QP.size))
    by_x[:, 0] = 1.0
    batches = Batches(QP, derivatives=True)
    gradient = batches.differentiate(batches.solve(data, smoothing), by_x)
    monkeypatch.setattr(piqp_solver, "suits_stages", lambda *_: False)
    whole = piqp_solver.Piqp(QP, derivatives=True)
    expected = whole.differentiate(data, whole.solve_batch(data, keep=True), by_x, smoothing)
    assert gradient == pytest.approx(expected, abs=1e-3 * np.abs(expected).max())


@pytest.mark.parametrize(("coupling", "staged"), [(np.ones((20, 20)), True), (np.eye(20), False)])
def test_dense_blocks_are_chosen_only_for_coupled_states(coupling, staged):
    rows = sparse.eye(200) - sparse.kron(sparse.eye(10, k=-1), coupling, "csc")
    assert suits_stages(sparse.eye(200, format="csc"), rows.tocsc()) == staged


def test_a_corner_at_which_a_limit_has_no_force_is_differentiated_by_piqp():
    """An empty store: the rule and the bound both keep the outflow at zero."""
    store = tank(
        actions={"outflow": {"min": 0, "max": 2}},
        dynamics={"level": "level - outflow + draw"},
        constraints={"held": "outflow <= level"},
        mpc={"horizon": 1, "stage": "square(outflow - 1)"},
        parameters={},
        cost={"formula": "outflow"},
    )
    design = Design.initial(check_plant(store))
    qp, situations = assemble(lower(design).unroll(), design.layout), blank(design, 3)
    situations.states[:], situations.signals[:] = [[[0.5]], [[0.0]], [[3.0]]], 0.2
    data = qp.data(situations, np.empty((3, 0)))
    for derivatives, shares in ((False, [[0, 1, 2]]), (True, [[0, 2], [1]])):
        found = Batches(qp, derivatives=derivatives).solve(data)
        assert [samples.tolist() for samples, _ in found.shares] == shares
