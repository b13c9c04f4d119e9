"""The expression language's functions of known values, in Pyomo. `model.py` carries a copy."""

from typing import Any

# pyo.Expr_if takes a comparison of Params for a variable, and the solvers' writers then fail on it.
from pyomo.core.expr import NPV_Expr_ifExpression


def where(condition: Any, then: Any, otherwise: Any) -> Any:
    return NPV_Expr_ifExpression((condition == 0, otherwise, then))


def less(a: Any, b: Any) -> Any:
    return NPV_Expr_ifExpression((a < b, 1, 0))


def less_equal(a: Any, b: Any) -> Any:
    return NPV_Expr_ifExpression((a <= b, 1, 0))


def equal(a: Any, b: Any) -> Any:
    return NPV_Expr_ifExpression((a == b, 1, 0))


def maximum(a: Any, b: Any) -> Any:
    return NPV_Expr_ifExpression((a < b, b, a))


def minimum(a: Any, b: Any) -> Any:
    return NPV_Expr_ifExpression((a < b, a, b))
