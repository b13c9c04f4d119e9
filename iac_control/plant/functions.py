"""The elementary functions that expressions reduce to: their values and their ranges."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

Range = tuple[float, float]
ANY: Range = (-math.inf, math.inf)


@dataclass(frozen=True)
class Function:
    value: Callable[..., np.ndarray]
    """Elementwise, on NumPy arrays."""
    range: Callable[..., Range]
    """Bounds on the value, from bounds on the arguments."""


def product_range(a: Range, b: Range) -> Range:
    corners = [x * y if x and y else 0.0 for x in a for y in b]
    return min(corners), max(corners)


def _abs_range(a: Range) -> Range:
    return max(a[0], -a[1], 0.0), max(-a[0], a[1])


def _square_range(a: Range) -> Range:
    return product_range(_abs_range(a), _abs_range(a))


def _reciprocal_range(a: Range) -> Range:
    if a[0] < 0 < a[1]:
        return ANY
    return (1 / a[1] if a[1] else -math.inf), (1 / a[0] if a[0] else math.inf)


def _power_range(base: Range, exponent: Range) -> Range:
    if exponent[0] == exponent[1] and exponent[0] % 2 == 0:
        base = _abs_range(base)
    if base[0] < 0:
        return ANY
    with np.errstate(all="ignore"):
        corners = np.power.outer(base, exponent)
    return float(corners.min()), float(corners.max())


def _rising(value: Callable[..., np.ndarray], domain: float = -math.inf) -> Function:
    def bounds(*arguments: Range) -> Range:
        with np.errstate(all="ignore"):
            lower, upper = value(*np.maximum(arguments, domain))
        return float(lower), float(upper)

    return Function(value, bounds)


def _test(compare: np.ufunc) -> Function:
    return Function(lambda a, b: compare(a, b) * 1.0, lambda a, b: (0.0, 1.0))


TESTS = ("less", "less_equal", "equal")
FUNCTIONS = {
    "group": _rising(np.asarray),  # brackets, which keep a product of sums from multiplying out
    "abs": Function(np.abs, _abs_range),
    "square": Function(np.square, _square_range),
    "maximum": _rising(np.maximum),
    "minimum": _rising(np.minimum),
    "exp": _rising(np.exp),
    "log": _rising(np.log, domain=0.0),
    "sqrt": _rising(np.sqrt, domain=0.0),
    "tanh": _rising(np.tanh),
    "floor": _rising(np.floor),
    "sin": Function(np.sin, lambda a: (-1.0, 1.0)),
    "cos": Function(np.cos, lambda a: (-1.0, 1.0)),
    "reciprocal": Function(np.reciprocal, _reciprocal_range),
    "power": Function(np.power, _power_range),
    "where": Function(np.where, lambda _, a, b: (min(a[0], b[0]), max(a[1], b[1]))),
    **{name: _test(getattr(np, name)) for name in TESTS},
}
