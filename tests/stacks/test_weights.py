"""The documented formula, with the exported weights, is the problem that the controller solves."""

import cvxpy as cp
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from iac_control import Controller
from iac_control.plant.design import Design
from iac_control.plant.file import check_plant
from iac_control.plant.lowering import weights_for
from iac_control.stacks.parameters import Parameters
from iac_control.store.design_files import parameter_file
from support import tank


@settings(max_examples=15)
@given(st.sampled_from([(0, 2), (-1, 2), (-3, -0.5)]), st.floats(-2, 12), st.floats(0.5, 5))
@example((-1, 2), -1.0, 20.0)
@example((0, 2), 12.0, 1.0)
def test_the_ridge_and_the_limit_price_give_the_controllers_move(limits, level, ridge):
    # The ridge is large and the limits are cheap, so that both shape the move.
    mpc = {"horizon": 3, "stage": "square(level - target)", "discount": 0.8, "ridge": ridge}
    plant = tank(actions={"inflow": {"min": limits[0], "max": limits[1]}}, mpc=mpc)
    design = Design.initial(check_plant(plant))
    design = design.with_fit(
        weights=weights_for(design).model_copy(update={"limit_price": 15.0}),
    )
    learned, inflow, state, cost = Parameters(parameter_file(design)), cp.Variable(3), level, 0
    for k in range(3):
        pull = learned["inflow_ridge"] * cp.square(inflow[k] - learned["inflow_ridge_centre"])
        cost += learned.discount**k * (cp.square(state - learned["target"]) + pull)
        state = 0.95 * state + inflow[k] - 0.5
        cost += learned["level_limit_price"] * (cp.pos(-state) + cp.pos(state - 10))
    problem = cp.Problem(cp.Minimize(cost), [inflow >= limits[0], inflow <= limits[1]])
    problem.solve(cp.CLARABEL, tol_gap_abs=1e-11, tol_gap_rel=1e-12)
    move = Controller(design).step({"level": level, "draw": 0.5})
    assert move.actions["inflow"] == pytest.approx(inflow.value[0], abs=1e-4)
