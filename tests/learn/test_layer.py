import numpy as np
import pytest
import torch

from iac_control.learn.layer import CvxpyView, QpLayer
from iac_control.learn.policy import OptimalValue, Policy, first_actions
from iac_control.learn.tensors import TORCH, tensors
from iac_control.plant.backend import NUMPY
from iac_control.plant.design import Design
from iac_control.plant.file import check_plant
from iac_control.plant.inputs import blank, from_named
from iac_control.qp.assembly import assemble
from iac_control.store.run import read_run
from support import tank

STEP = 1e-6
# Parameters in the matrices, the Hessian, the linear cost and the right side.
WEIGHTED = tank(
    parameters={"target": {"init": 6}, "gain": {"init": 0.9}, "weight": {"init": 0.7, "min": 0}},
    dynamics={"level": "0.95 * level + gain * inflow - draw"},
    constraints={"supply": "gain * inflow <= level - 1"},
    mpc={"horizon": 4, "stage": "square(level - target) + weight * square(inflow - draw)"},
)


@pytest.fixture(params=["weighted", "supply_chain", "unstable_lti", "building"])
def case(request):
    """A design, some situations, and moves in them."""
    if request.param == "weighted":
        design, rng = Design.initial(check_plant(WEIGHTED)), np.random.default_rng(0)
        situations = blank(design, 20)
        situations.states[:], situations.signals[:] = rng.uniform(2, 8, (20, 1, 1)), 0.5
        return design, situations, rng.uniform(0, 1, (20, 1))
    run = read_run(request.getfixturevalue(request.param).run)
    return (
        run.design,
        from_named(run.design, run.samples.inputs)[::5],
        np.array(run.samples.actions)[::5],
    )


def compare_with_differences(function, design, count):
    """Each sample's derivative along a random direction, by autograd and by central differences."""
    direction = np.random.default_rng(1).normal(size=len(design.vector))
    start = np.tile(design.vector, (count, 1))
    parameters = torch.tensor(start, requires_grad=True)
    function(parameters, TORCH).sum().backward()
    ahead, behind = (function(start + sign * STEP * direction, NUMPY) for sign in (1, -1))
    expected = (ahead - behind) / (2 * STEP)
    assert np.abs(expected).max() > 1e-3
    return np.abs(parameters.grad.numpy() @ direction - expected) / np.abs(expected).max()


def test_the_actors_gradient_matches_finite_differences(case):
    design, situations, moves = case
    policy = Policy(design, list(design.values))
    weights = np.random.default_rng(2).normal(size=moves.shape)

    def along(parameters, xp):
        return (policy(situations.map(xp.constant), parameters, xp) * xp.constant(weights)).sum(1)

    # A sample that sits on a kink, where a limit begins to bind, has no derivative to match.
    assert np.quantile(compare_with_differences(along, design, len(moves)), 0.9) < 1e-3


def test_the_critics_envelope_gradient_matches_finite_differences(case):
    design, situations, moves = case
    problem = Policy(design, list(design.values)).problem
    value = OptimalValue(assemble(problem, design.layout, first_actions(design)))
    # The policy's own move lands exactly on a soft rule, where the value has a kink.
    acted = situations.after(NUMPY, 0.93 * moves)

    def pinned(parameters, xp):
        return value(acted.map(xp.constant), parameters, xp)[0]

    assert np.quantile(compare_with_differences(pinned, design, len(moves)), 0.9) < 1e-4


def weighted_data(levels):
    design = Design.initial(check_plant(WEIGHTED))
    qp, situations = Policy(design, list(design.values)).qp, blank(design, len(levels))
    situations.states[:, -1, 0], situations.signals[:] = levels, 0.5
    parameters = torch.tensor(np.tile(design.vector, (len(levels), 1)), requires_grad=True)
    return qp, parameters, qp.data(tensors(situations), parameters, TORCH)


@pytest.mark.filterwarnings("ignore:solver='auto'")
def test_the_layer_agrees_with_cvxpylayers_own_solver():
    qp, _, data = weighted_data([2.0, 5.0, 7.0])
    view = CvxpyView.of(qp)
    exact = {"ipm_settings": dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), 1e-12)}
    ours, theirs = QpLayer(qp)(data)[0], view.layer(**exact)(*view.arguments(data))[0]
    assert ours.detach().numpy() == pytest.approx(theirs.detach().numpy(), abs=1e-5)


def test_an_infeasible_sample_is_flagged_and_leaves_the_others_alone():
    qp, parameters, data = weighted_data([5.0, 0.5, np.nan, 5.0])
    x, solved = QpLayer(qp)(data)
    x.sum().backward()
    assert solved.tolist() == [True, False, False, True]
    assert not parameters.grad[1].any()
    assert parameters.grad[0].any()
    assert torch.allclose(x[0], x[3], atol=1e-10)
