"""The operators and functions of the expression language, on arrays of polynomials."""

import ast
import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from iac_control.errors import InputError
from iac_control.plant.algebra import Poly, Symbol, apply, total
from iac_control.plant.functions import TESTS

Operation = Callable[..., np.ndarray]
MAX_TERMS = 2_000_000


def array(values: Any) -> np.ndarray:
    """An array of polynomials from numbers or polynomials."""
    return _each(Poly.of)(np.asarray(values, dtype=object))


def symbols(name: str, shape: tuple[int, ...], step: int | None) -> np.ndarray:
    """An array that holds the entries of one named quantity."""
    entries = [Poly.of(Symbol(name, entry, step)) for entry in range(math.prod(shape))]
    return array(entries).reshape(shape)


def shifted(values: np.ndarray, steps: int) -> np.ndarray:
    return _each(lambda poly: poly.shifted(steps))(values)


def _each(function: Callable[..., Poly]) -> Operation:
    """Lift a scalar function to arrays. Shapes must agree, except that a scalar fits any."""

    def operation(*operands: np.ndarray) -> np.ndarray:
        shapes = {operand.shape for operand in operands if operand.size > 1}
        if len(shapes) > 1:
            listed = " and ".join(str(list(operand.shape)) for operand in operands)
            raise InputError(f"shapes {listed} do not match. Make them equal, or one a scalar.")
        with np.errstate(all="ignore"):  # `expression.evaluate` refuses a non-finite coefficient
            return np.asarray(np.frompyfunc(function, len(operands), 1)(*operands), dtype=object)

    return operation


def _elementary(name: str) -> Operation:
    return _each(lambda *arguments: apply(name, *arguments))


def _truth(poly: Poly) -> Poly:
    """1 where `poly` is not zero, else 0."""
    if list(poly.terms.values()) == [1.0]:
        (monomial,) = poly.terms
        if all(getattr(factor, "function", None) in TESTS for factor in monomial):
            return poly
    return apply("less", 0, apply("abs", poly))


def _where(condition: Poly, then: Poly, otherwise: Poly) -> Poly:
    if condition.number is not None:
        return then if condition.number else otherwise
    return apply("where", _truth(condition), then, otherwise)


def _power(base: Poly, exponent: Poly) -> Poly:
    if exponent.number == 1:
        return base
    return apply("square", base) if exponent.number == 2 else apply("power", base, exponent)


def _divide(a: Poly, b: Poly) -> Poly:
    if b.number == 0:
        raise InputError("it divides by zero. Change the divisor.")
    return a * apply("reciprocal", b)


def _floor_divide(a: Poly, b: Poly) -> Poly:
    return apply("floor", _divide(a, b) + 1e-9)  # 49 * (1 / 49) is just under 1


def _matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.size == b.size == 1 and 0 in (a.ndim, b.ndim):
        return multiply(a, b).reshape(())
    if not (0 < a.ndim <= 2 and 0 < b.ndim <= 2 and a.shape[-1] == b.shape[0]):
        raise InputError(
            f"shapes {list(a.shape)} @ {list(b.shape)} do not match. The last size on the left "
            "must be the first on the right; for a scalar, use *."
        )
    rows, columns = a.reshape(-1, len(b)), b.reshape(len(b), -1).T
    if len(rows) * sum(max(len(poly.terms), 1) for poly in b.flat) > MAX_TERMS:
        raise InputError(f"the product has over {MAX_TERMS:,} terms. Make it smaller.")
    products = [
        total(x * y for x, y in zip(row, column, strict=True) if x.terms and y.terms)
        for row in rows
        for column in columns
    ]
    return array(products).reshape(a.shape[:-1] + b.shape[1:])


def _reduce(operation: Operation, operands: list[np.ndarray]) -> np.ndarray:
    """Combine by halves, so that depth grows with the logarithm of the count."""
    half = len(operands) // 2
    if not half:
        return operands[0]
    return operation(_reduce(operation, operands[:half]), _reduce(operation, operands[half:]))


def _extreme(name: str) -> Operation:
    """`maximum` or `minimum`: entry by entry of several arguments, or over the entries of one."""
    return lambda *operands: _reduce(
        _elementary(name), list(operands) if operands[1:] else [array(x) for x in operands[0].flat]
    )


def _interp(values: np.ndarray, knots: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Straight lines between the points of a curve, and level beyond its ends."""
    places = np.array([knot.number for knot in knots.flat], dtype=float)
    if knots.ndim != 1 or knots.shape != heights.shape or not np.all(np.diff(places) > 0):
        raise InputError("interp(x, xs, ys) needs constant, rising xs, and as many ys.")
    pieces = list(zip(pairwise(places.tolist()), pairwise(heights), strict=True))

    def curve(x: Poly) -> Poly:
        return heights[0] + total(
            (_clip(x, low, high) - low) * ((top - bottom) * (1 / (high - low)))
            for (low, high), (bottom, top) in pieces
        )

    return _each(curve)(values)


def _clip(value: Poly, low: Poly | float, high: Poly | float) -> Poly:
    return apply("minimum", apply("maximum", value, low), high)


def _sum(values: np.ndarray) -> np.ndarray:
    return array(total(values.flat))


add_all = _each(lambda *polys: total(polys))
multiply = _each(lambda a, b: a * b)
negate = _each(lambda a: -a)
subtract = _each(lambda a, b: a - b)
where = _each(_where)
both = _each(lambda a, b: _truth(a) * _truth(b))
either = _each(lambda a, b: apply("less", 0, _truth(a) + _truth(b)))
negation = _each(lambda a: apply("equal", a, 0))

OPERATORS: dict[type, Operation] = {
    ast.Mult: multiply,
    ast.Div: _each(_divide),
    ast.FloorDiv: _each(_floor_divide),
    ast.Mod: _each(lambda a, b: a - b * _floor_divide(a, b)),
    ast.Pow: _each(_power),
    ast.MatMult: _matmul,
    ast.Lt: _elementary("less"),
    ast.LtE: _elementary("less_equal"),
    ast.Gt: _each(lambda a, b: apply("less", b, a)),
    ast.GtE: _each(lambda a, b: apply("less_equal", b, a)),
    ast.Eq: _elementary("equal"),
    ast.NotEq: _each(lambda a, b: apply("equal", apply("equal", a, b), 0)),
}

_UNARY = ("abs", "square", "exp", "log", "sqrt", "sin", "cos", "tanh", "floor")
# Each function with its number of arguments; None is any number from one up.
CALLS: dict[str, tuple[Operation, int | None]] = {
    **{name: (_elementary(name), 1) for name in _UNARY},
    "sum": (_sum, 1),
    "pos": (_each(lambda a: apply("maximum", a, 0)), 1),
    "sum_squares": (lambda a: _sum(_elementary("square")(a)), 1),
    "quad_form": (lambda x, matrix: _matmul(x, _matmul(matrix, x)), 2),
    "maximum": (_extreme("maximum"), None),
    "minimum": (_extreme("minimum"), None),
    "clip": (_each(_clip), 3),
    "interp": (_interp, 3),
    "where": (where, 3),
    "next": (lambda a: shifted(a, 1), 1),
    "prev": (lambda a: shifted(a, -1), 1),
}
