"""The MPC in one situation, as files that any solver reads: AMPL's .nl and CPLEX's .lp."""

import io
import re
from typing import Any

import pyomo.environ as pyo
from pyomo.repn.plugins.lp_writer import LPWriter
from pyomo.repn.plugins.nl_writer import NLWriter

from iac_control.exports.model_source import model_source, run_source
from iac_control.exports.parameter_formats import ascii_names
from iac_control.plant.design import Design
from iac_control.plant.inputs import named
from iac_control.plant.layout import Situation
from iac_control.plant.lowering import lower
from iac_control.runtime.planner import Planner, solver_order
from iac_control.runtime.pyomo_parts import Parts


def solver_files(design: Design, situation: Situation) -> dict[str, bytes]:
    """The problem that the controller solves in one `situation`."""
    model = _model(design, situation)
    files = {suffix: io.StringIO() for suffix in ("nl", "row", "col", "lp")}
    NLWriter().write(
        model,
        *(files[suffix] for suffix in ("nl", "row", "col")),
        symbolic_solver_labels=True,
        linear_presolve=False,
        export_defined_variables=False,
    )
    names = ascii_names(component.name for component in model.component_objects())

    def label(entry: Any) -> str:
        # LP readers take the start of "inflow" or "e1" for a number, so each name has a prefix.
        index = "" if entry.index() is None else re.sub(r"[() ]", "", str(entry.index()))
        name = names.get(entry.parent_component().local_name, "constant")
        return f"m.{name}({index})" if index else f"m.{name}"

    LPWriter().write(model, files["lp"], labeler=label, skip_trivial_constraints=True)
    return {f"mpc.{suffix}": file.getvalue().encode() for suffix, file in files.items()}


def _model(design: Design, situation: Situation) -> pyo.ConcreteModel:
    relaxed = False
    if design.plant.constraints and (plan := Planner(design, solver_order(None)).plan(situation)):
        relaxed = any(violation.rule in design.plant.constraints for violation in plan.violations)
    module = run_source(model_source(Parts(design, lower(design, elastic=relaxed))))
    model = module.build_model()
    module.set_inputs(model, {name: rows[0] for name, rows in named(design, situation).items()})
    model.name = "mpc"  # both formats copy it into a comment, which a line break would end
    for row in model.component_data_objects(pyo.Constraint):
        if not row.expr.is_potentially_variable():
            row.deactivate()  # it holds but for rounding, which the writers would not allow
    return model
