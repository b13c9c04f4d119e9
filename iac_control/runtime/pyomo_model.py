"""The MPC as a Pyomo model, in which measurements and forecasts are mutable `Param`s."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import pyomo.core as pyo

from iac_control.plant.algebra import Factor, Poly, Symbol
from iac_control.runtime import pyomo_functions
from iac_control.runtime.pyomo_parts import Parts, component_data

_OPERATORS: dict[str, Callable[..., Any]] = {
    "group": lambda a: a,
    "abs": abs,
    "square": lambda a: a**2,
    "reciprocal": lambda a: 1 / a,
    "power": operator.pow,
}


def build_model(parts: Parts) -> pyo.ConcreteModel:
    model, problem = pyo.ConcreteModel(name=parts.design.plant.name), parts.problem
    leaves: dict[Symbol, Any] = {}
    for part in [*parts.known, *parts.variables]:
        if part.values is None:
            setattr(model, part.attribute, pyo.Var(*part.axes))
            bounds = parts.bounds(part)
        else:
            setattr(model, part.attribute, pyo.Param(*part.axes, mutable=True, default=0.0))
        data: dict[Symbol, Any] = component_data(model, part)
        for place, (symbol, entry) in enumerate(data.items()):
            if part.values is None:
                entry.bounds = bounds[symbol.entry]
            else:
                entry.value = float(part.values[place])
        leaves |= data

    def expression(poly: Poly, step: int) -> Any:
        def factor(one: Factor) -> Any:
            if isinstance(one, Symbol):
                return leaves[one.shifted(step)]
            name = one.function
            call = (
                _OPERATORS.get(name) or getattr(pyomo_functions, name, None) or getattr(pyo, name)
            )
            return call(*(expression(argument, step) for argument in one.arguments))

        return sum(reduce(operator.mul, map(factor, m), c) for m, c in poly.terms.items())

    for family in problem.rows:
        setattr(model, parts.names[family.name], constraint := pyo.Constraint(pyo.Any))
        for step in family.steps:
            for place, row in enumerate(family.entries):
                body = expression(row.body, step)
                constraint[step, place] = body == 0 if row.equality else body <= 0
    model.objective = pyo.Objective(
        expr=sum(
            cost.discount**step * expression(cost.body, step)
            for cost in problem.costs
            for step in cost.steps
        )
    )
    return model
