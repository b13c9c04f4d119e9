"""Export's tests of its own output, against the problem that was trained."""

from collections.abc import Callable

import numpy as np

from iac_control.errors import ExportError
from iac_control.exports.model_source import run_source
from iac_control.learn.policy import Policy
from iac_control.learn.space import tuned_names
from iac_control.learn.tensors import TORCH, tensors
from iac_control.plant.algebra import Poly
from iac_control.plant.design import Design
from iac_control.plant.inputs import named
from iac_control.plant.layout import Situation
from iac_control.plant.program import Program
from iac_control.qp.piqp_solver import Piqp
from iac_control.runtime.planner import Planner, solver_order
from iac_control.runtime.pyomo_parts import Parts, component_data
from iac_control.runtime.pyomo_reader import read_model
from iac_control.store.bundle import Check

ACTION_LIMIT = 1e-4  # of an action's range
_RIDGE_REMEDY = "If several plans cost almost the same, raise `mpc.ridge` and train again."


def trained_actions(design: Design, situations: Situation) -> np.ndarray:
    """First actions from the training layer; NaN where it has no solution."""
    policy = Policy(design, tuned_names(design), holds=False)
    parameters = TORCH.constant(np.tile(design.vector, (len(situations), 1)))
    return policy.actions(policy(tensors(situations), parameters, TORCH)).numpy()


def check_controller(
    design: Design, situations: Situation, expected: np.ndarray, report: Callable[[float], None]
) -> Check:
    """Compare the controller's actions with `expected`. `report` takes the fraction done."""
    planner, actions = Planner(design, solver_order(None)), np.full_like(expected, np.nan)
    for row in range(len(situations)):
        report(row / len(situations))
        if plan := planner.plan(situations[row : row + 1]):
            actions[row] = plan.moves[0, : actions.shape[1]]
    misses = (actions - expected) / design.scales(design.plant.actions)
    return _check("the controller's Pyomo model", misses, ACTION_LIMIT, _RIDGE_REMEDY)


def check_source(source: str, parts: Parts, situations: Situation, expected: np.ndarray) -> Check:
    """Run the source just written, and solve the QP that its model states."""
    design, module = parts.design, run_source(source)
    model = module.build_model()
    qp = read_model(model, parts)
    parameters = np.tile(design.vector, (len(situations), 1))
    batch = Piqp(qp).solve_batch(qp.data(situations, parameters))
    first = qp.locate({n: action.width for n, action in design.plant.actions.items()}, range(1))[0]
    actions = qp.convert_to_plant_units(batch.x)[:, first]
    misses = (actions - expected) / design.scales(design.plant.actions)
    if any(rule.penalty is None for rule in design.plant.constraints.values()):
        misses = misses[batch.solved]  # the others were relaxed, which model.py does not do

    params = {s: p for part in parts.known for s, p in component_data(model, part).items()}
    used = [symbol for symbol in qp.data.symbols if symbol in params]
    wanted = Program([Poly.of(symbol) for symbol in used], design.layout)(situations, parameters)
    inputs = named(design, situations)
    for row in range(0, len(situations), 20):
        module.set_inputs(model, {name: values[row] for name, values in inputs.items()})
        if not np.allclose([params[symbol].value for symbol in used], wanted[row], 1e-12, 0):
            raise ExportError("model.py sets its Params wrongly. Please report this plant file.")
    return _check("model.py", misses, ACTION_LIMIT, _RIDGE_REMEDY)


def _check(what: str, misses: np.ndarray, limit: float, remedy: str) -> Check:
    error = float(np.abs(misses).max()) if misses.size else np.nan
    if not error <= limit:
        found = "has no solution" if np.isnan(error) else f"is off by {error:.2g} of the range"
        raise ExportError(
            f"{what} {found} where training had one, and {limit:g} is allowed. "
            f"Nothing was written. {remedy}"
        )
    return Check(error=error, limit=limit, samples=len(misses))
