"""Taking a Pyomo model's matrices, and their dependence on its `Param`s, once."""

import math
from typing import Any

import pyomo.core as pyo
from pyomo.core import expr as nodes

from iac_control.plant.algebra import Poly, Symbol, apply, total
from iac_control.plant.problem import Row, Unrolled
from iac_control.qp.assembly import assemble
from iac_control.qp.matrices import QP
from iac_control.runtime.pyomo_parts import Parts, component_data


def read_model(model: pyo.ConcreteModel, parts: Parts) -> QP:
    """The QP that `model` states. `parts` supplies only names and scales, never a coefficient."""
    design, problem = parts.design, parts.problem
    leaves: dict[int, Poly] = {}
    objects: dict[Symbol, Any] = {}
    for part in [*parts.known, *parts.variables]:
        objects |= component_data(model, part)
    for symbol, entry in objects.items():
        learned = symbol.name in design.values and design.number(symbol) is not None
        leaves[id(entry)] = Poly.of(entry.value if learned else symbol)
    variables = {}
    for symbol, bounds in problem.unknowns().items():
        lower, upper = objects[symbol].bounds
        variables[symbol] = bounds._replace(
            lower=-math.inf if lower is None else lower, upper=math.inf if upper is None else upper
        )
    rows = []
    for family in problem.rows:
        for (step, place), constraint in getattr(model, parts.names[family.name]).items():
            left, right = (_read(side, leaves) for side in constraint.expr.args)
            equality = isinstance(constraint.expr, nodes.EqualityExpression)
            rows.append((step, Row(left - right, equality, family.entries[place].scale)))
    cost = _read(model.objective.expr, leaves) * int(model.objective.sense)
    reported = {*design.plant.variables, *(f.name for f in problem.variables if f.excess_of)}
    unrolled = Unrolled(variables, rows, [cost], problem.cost_scale, problem.get_data_range)
    return assemble(unrolled, design.layout, wanted=reported)


def _read(node: Any, leaves: dict[int, Poly]) -> Poly:
    if id(node) in leaves:
        return leaves[id(node)]
    if isinstance(node, int | float):
        return Poly.of(node)
    if type(node) is nodes.MonomialTermExpression and type(node.args[0]) is float:
        return leaves[id(node.args[1])] * node.args[0]  # nearly every term of a large model
    if node.is_named_expression_type():
        return _read(node.expr, leaves)
    if not node.is_expression_type():
        return Poly.of(node.value)
    arguments = [_read(argument, leaves) for argument in node.args]
    match node:
        case nodes.SumExpression() | nodes.NPV_SumExpression():
            return total(arguments)
        case nodes.ProductExpression():
            return arguments[0] * arguments[1]
        case nodes.NegationExpression():
            return -arguments[0]
        case nodes.DivisionExpression():
            return arguments[0] * apply("reciprocal", arguments[1])
        case nodes.PowExpression() if arguments[1].number == 2:
            return apply("square", arguments[0])
        case nodes.PowExpression():
            return apply("power", *arguments)
        case nodes.InequalityExpression():
            return apply("less" if node.strict else "less_equal", *arguments)
        case nodes.EqualityExpression():
            return apply("equal", *arguments)
        case nodes.Expr_ifExpression():
            return apply("where", *arguments)
    return apply(node.getname(), *arguments)
