"""The expression language: Python's syntax, read with `ast` against an allow-list, never run."""

import ast
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise

import numpy as np

from iac_control.errors import InputError, suggest
from iac_control.plant import arrays
from iac_control.plant.algebra import Poly

MAX_LENGTH = 20_000
MAX_NESTING = 60
Lookup = Callable[[str], np.ndarray]


class TermError(InputError):
    """A fault whose message already names its term."""


@dataclass(frozen=True)
class Comparison:
    """Entries that a rule holds at zero, or at or below it."""

    entries: list[Poly]
    equality: bool


def parse(text: str) -> ast.expr:
    """The syntax tree of an expression, which may span lines and hold comments."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"it is over {MAX_LENGTH:,} characters long. Move parts to [define].")
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(f"({text}\n)", mode="eval").body
    except (SyntaxError, ValueError) as error:
        cause = getattr(error, "msg", error)
        raise InputError(f"{text!r:.120} is not an expression ({cause}). Mend it.") from None
    except RecursionError, MemoryError:
        raise InputError("it is nested too deeply. Move parts to [define].") from None


def quote(node: ast.expr) -> str:
    try:
        text = ast.unparse(node)
    except RecursionError, ValueError:
        text = "..."
    return f'"{text:.120}"'


def summands(node: ast.expr) -> list[ast.expr]:
    """The terms of a sum, each with its sign."""
    terms = []
    while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        plus = isinstance(node.op, ast.Add)
        terms.append(node.right if plus else ast.UnaryOp(ast.USub(), node.right))
        node = node.left
    return [node, *reversed(terms)]


def evaluate(node: ast.expr, lookup: Lookup, depth: int = 0) -> np.ndarray:
    """The value of an expression, as an array of polynomials."""
    if depth > MAX_NESTING:
        raise TermError(f"it is nested over {MAX_NESTING} deep. Move parts to [define].")
    try:
        value = _evaluate(node, lookup, lambda child: evaluate(child, lookup, depth + 1))
        if not all(math.isfinite(c) for poly in value.flat for c in poly.terms.values()):
            raise InputError("a number is not finite. Use a smaller one.")
        return value
    except TermError:
        raise
    except InputError as error:
        raise TermError(f"in {quote(node)}: {error}") from None


def _evaluate(
    node: ast.expr, lookup: Lookup, value: Callable[[ast.expr], np.ndarray]
) -> np.ndarray:
    match node:
        case ast.Constant(int() | float() as number):
            return arrays.array(number if abs(number) < 1e300 else math.inf)
        case ast.Name(name):
            return lookup(name)
        case ast.List(entries) if entries:
            parts = [value(entry) for entry in entries]
            if len({part.shape for part in parts}) > 1 or parts[0].ndim > 1:
                raise InputError("a list needs scalars, or vectors of one length.")
            return np.stack(parts)
        case ast.BinOp(op=ast.Add() | ast.Sub()):
            terms = [value(term) for term in summands(node)]
            while len(terms) > 1:  # NumPy takes a limited number of operands at once
                terms = [arrays.add_all(*terms[:16]), *terms[16:]]
            return terms[0]
        case ast.BinOp(left, operator, right) if type(operator) in arrays.OPERATORS:
            return arrays.OPERATORS[type(operator)](value(left), value(right))
        case ast.BinOp(op=ast.BitXor()):
            raise InputError("^ is not a power. Write ** or square().")
        case ast.UnaryOp(ast.UAdd(), operand):
            return value(operand)
        case ast.UnaryOp(ast.USub(), operand):
            return arrays.negate(value(operand))
        case ast.UnaryOp(ast.Not(), operand):
            return arrays.negation(value(operand))
        case ast.BoolOp(operator, operands):
            join = arrays.both if isinstance(operator, ast.And) else arrays.either
            return reduce(join, map(value, operands))
        case ast.Compare(left, tests, rights) if all(type(t) in arrays.OPERATORS for t in tests):
            sides = pairwise(map(value, [left, *rights]))
            links = [arrays.OPERATORS[type(t)](*ab) for t, ab in zip(tests, sides, strict=True)]
            return reduce(arrays.both, links)
        case ast.IfExp(condition, then, otherwise):
            return arrays.where(value(condition), value(then), value(otherwise))
        case ast.Subscript(whole, index):
            return _select(value(whole), index, value)
        case ast.Call(ast.Name(name), arguments, []):
            if name not in arrays.CALLS:
                hint = suggest({"max": "maximum", "min": "minimum"}.get(name, name), arrays.CALLS)
                raise InputError(f"{name!r} is not one of the language's functions. {hint}")
            function, count = arrays.CALLS[name]
            if len(arguments) != (count or max(len(arguments), 1)):
                raise InputError(f"{name} takes {count or '1 or more'} argument(s).")
            return function(*map(value, arguments))
    raise InputError(
        "this is not allowed in an expression. Use numbers, names, arithmetic, comparisons, "
        "indexing and the language's functions."
    )


def _select(
    whole: np.ndarray, index: ast.expr, value: Callable[[ast.expr], np.ndarray]
) -> np.ndarray:
    def integer(node: ast.expr) -> int:
        entries = value(node)
        number = None if entries.ndim else entries.item().number
        if number is None or number != int(number):
            raise InputError("an index must be a whole, constant number.")
        return int(number)

    def axis(node: ast.expr, length: int) -> int | slice:
        if not isinstance(node, ast.Slice):
            return integer(node)
        ends = [end and integer(end) for end in (node.lower, node.upper, node.step)]
        if any(isinstance(end, int) and abs(end) > length for end in ends):
            raise IndexError
        return slice(*ends)

    parts = index.elts if isinstance(index, ast.Tuple) else [index]
    try:
        picked = arrays.array(whole[tuple(axis(p, whole.shape[i]) for i, p in enumerate(parts))])
        if not picked.size:
            raise IndexError
        return picked
    except InputError:
        raise
    except IndexError, ValueError, OverflowError:
        raise InputError(
            f"the index does not fit shape {list(whole.shape)}. Indices count from 0."
        ) from None


def comparisons(node: ast.expr, lookup: Lookup) -> list[Comparison]:
    """What a rule such as `low <= x <= high and y == z` demands."""
    if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And):
        return [part for operand in node.values for part in comparisons(operand, lookup)]
    allowed = ast.Lt | ast.LtE | ast.Gt | ast.GtE | ast.Eq
    if not isinstance(node, ast.Compare) or not all(isinstance(t, allowed) for t in node.ops):
        raise InputError(f"{quote(node)} is not a rule. Compare two sides with <=, >= or ==.")
    sides = pairwise(evaluate(side, lookup) for side in [node.left, *node.comparators])
    demands = []
    for test, (left, right) in zip(node.ops, sides, strict=True):
        small, large = (right, left) if isinstance(test, ast.Gt | ast.GtE) else (left, right)
        entries = list(arrays.subtract(small, large).flat)
        demands.append(Comparison(entries, equality=isinstance(test, ast.Eq)))
    return demands
