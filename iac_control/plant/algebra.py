"""Scalar algebra. Every expression of a plant file becomes an array of polynomials.

A polynomial's factors are symbols (one entry of a named quantity at one step) and atoms (an
elementary function of further polynomials). Training, replay, Pyomo and ONNX all read this form.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from iac_control.errors import InputError
from iac_control.plant.functions import FUNCTIONS, Range, product_range

MAX_DEPTH = 60
MAX_ATOM_SIZE = 200_000
_LONGEST_PRODUCT = 4
_SINGULAR = ("reciprocal", "log", "sqrt", "power", "exp")


class Symbol(NamedTuple):
    name: str
    entry: int = 0
    step: int | None = None
    """Samples from now, or None for what does not change along the horizon."""

    def shifted(self, steps: int) -> Symbol:
        return self if self.step is None else Symbol(self.name, self.entry, self.step + steps)


class Atom:
    """A function of polynomials. Equal atoms are one object, so comparing them is free."""

    __slots__ = ("__weakref__", "arguments", "depth", "function", "is_singular", "size", "symbols")

    def __init__(self, function: str, arguments: tuple[Poly, ...]) -> None:
        self.function, self.arguments = function, arguments
        inner = [atom for argument in arguments for atom in argument.atoms()]
        self.depth: int = 1 + max((atom.depth for atom in inner), default=0)
        self.size: int = sum(len(a.terms) for a in arguments) + sum(atom.size for atom in inner)
        if self.depth > MAX_DEPTH or self.size > MAX_ATOM_SIZE:
            raise InputError(
                f"written out, a function here is over {MAX_DEPTH} calls deep or holds over "
                f"{MAX_ATOM_SIZE:,} terms. Simplify it."
            )
        self.is_singular: bool = function in _SINGULAR or any(atom.is_singular for atom in inner)
        """Whether it can fail to be finite for finite symbols."""
        self.symbols: tuple[Symbol, ...] = tuple(symbols_of(arguments))


Factor = Symbol | Atom
Monomial = tuple[Factor, ...]
_ATOMS: WeakValueDictionary[object, Atom] = WeakValueDictionary()


class Poly:
    """A sum of products of factors, each with a numeric coefficient."""

    __slots__ = ("terms",)

    def __init__(self, terms: Iterable[tuple[Monomial, float]] = ()) -> None:
        summed: dict[Monomial, float] = {}
        for monomial, coefficient in terms:
            summed[monomial] = summed.get(monomial, 0.0) + coefficient
        self.terms = summed if all(summed.values()) else {m: c for m, c in summed.items() if c}

    @staticmethod
    def of(value: Poly | Factor | float) -> Poly:
        if isinstance(value, Poly):
            return value
        if isinstance(value, (Symbol, Atom)):
            return Poly([((value,), 1.0)])
        return Poly([((), float(value))])

    @property
    def number(self) -> float | None:
        """The value, if it is a constant."""
        if len(self.terms) > (() in self.terms):
            return None
        return self.terms.get((), 0.0)

    def __add__(self, other: Poly | float) -> Poly:
        return total([self, Poly.of(other)])

    def __sub__(self, other: Poly | float) -> Poly:
        return self + -other

    def __neg__(self) -> Poly:
        return self * -1.0

    def __mul__(self, other: Poly | float) -> Poly:
        if not isinstance(other, Poly):
            return self._scaled(float(other))
        if (number := self.number) is not None:
            return other._scaled(number)
        if (number := other.number) is not None:
            return self._scaled(number)
        if self.terms == other.terms:
            return apply("square", self)
        sums = len(self.terms) > 1 and len(other.terms) > 1
        a, b = (
            apply("group", side) if sums or max(map(len, side.terms)) >= _LONGEST_PRODUCT else side
            for side in (self, other)
        )
        return Poly((m + n, c * d) for m, c in a.terms.items() for n, d in b.terms.items())

    __rmul__ = __mul__

    def _scaled(self, factor: float) -> Poly:
        """The commonest product by far, and one in which no terms merge."""
        scaled = Poly.__new__(Poly)
        terms = self.terms.items() if factor else ()
        scaled.terms = {monomial: value for monomial, c in terms if (value := c * factor)}
        return scaled

    def atoms(self) -> Iterator[Atom]:
        """The outermost atoms."""
        return (f for monomial in self.terms for f in monomial if isinstance(f, Atom))

    def substitute(self, replace: Callable[[Symbol], Symbol | float]) -> Poly:
        """The polynomial with each symbol replaced by another symbol or by a number."""
        return self._map_factors(
            lambda factor: (
                replace(factor)
                if isinstance(factor, Symbol)
                else _atom(factor.function, [a.substitute(replace) for a in factor.arguments])
            )
        )

    def _map_factors(self, replace: Callable[[Factor], Factor | float]) -> Poly:
        terms = []
        for monomial, coefficient in self.terms.items():
            kept = []
            for factor in monomial:
                if isinstance(new := replace(factor), float):
                    coefficient *= new
                else:
                    kept.append(new)
            terms.append((tuple(kept), coefficient))
        return Poly(terms)

    def shifted(self, steps: int) -> Poly:
        return self.substitute(lambda symbol: symbol.shifted(steps))

    def split(self, planned: Callable[[Symbol], bool]) -> dict[Monomial, Poly]:
        """For each product of factors that hold a planned symbol, the known weight on it."""
        parts: dict[Monomial, list[tuple[Monomial, float]]] = {}
        for monomial, coefficient in self.terms.items():
            unknown: list[Factor] = []
            known: list[Factor] = []
            for f in monomial:
                holds = planned(f) if isinstance(f, Symbol) else any(map(planned, f.symbols))
                (unknown if holds else known).append(f)
            parts.setdefault(tuple(unknown), []).append((tuple(known), coefficient))
        return {monomial: Poly(weight) for monomial, weight in parts.items()}

    def apply_mask(self, condition: Poly, planned: Callable[[Symbol], bool]) -> Poly:
        """Return `condition` times this polynomial, and zero even where this one is not finite.

        `condition` is 0 or 1 and holds no planned symbol. The result is as convex as this one.
        """

        def guard_factor(factor: Factor) -> Factor | float:
            if isinstance(factor, Symbol):
                return factor
            if any(map(planned, factor.symbols)):
                return _atom(factor.function, [guard_poly(inner) for inner in factor.arguments])
            return (
                _atom("where", [condition, Poly.of(factor), Poly()])
                if factor.is_singular
                else factor
            )

        def guard_poly(poly: Poly) -> Poly:
            return poly._map_factors(guard_factor)

        return condition * guard_poly(self)

    def range(self, bounds: Callable[[Symbol], Range]) -> Range:
        """Bounds on the value while each symbol stays within its own."""
        lower = upper = 0.0
        for monomial, coefficient in self.terms.items():
            term = (coefficient, coefficient)
            for f in monomial:
                term = product_range(
                    term,
                    bounds(f)
                    if isinstance(f, Symbol)
                    else FUNCTIONS[f.function].range(*(a.range(bounds) for a in f.arguments)),
                )
            lower, upper = lower + term[0], upper + term[1]
        return lower, upper


def total(polys: Iterable[Poly]) -> Poly:
    return Poly(term for poly in polys for term in poly.terms.items())


def apply(function: str, *arguments: Poly | float) -> Poly:
    """An elementary function of polynomials."""
    return Poly.of(_atom(function, [Poly.of(argument) for argument in arguments]))


def _atom(function: str, arguments: list[Poly]) -> Atom | float:
    numbers = [argument.number for argument in arguments]
    if None not in numbers:
        with np.errstate(all="ignore"):
            value = float(FUNCTIONS[function].value(*numbers))
        if not math.isfinite(value):
            listed = ", ".join(f"{number:g}" for number in numbers)
            raise InputError(f"{function}({listed}) is not a finite number. Change its argument.")
        return value
    key = (function, *(tuple(argument.terms.items()) for argument in arguments))
    if (atom := _ATOMS.get(key)) is None:
        atom = _ATOMS[key] = Atom(function, tuple(arguments))
    return atom


def symbols_of(polys: Iterable[Poly]) -> list[Symbol]:
    """Each symbol that `polys` depend on, once, in order of appearance."""
    found: dict[Symbol, None] = {}
    for poly in polys:
        for monomial in poly.terms:
            for factor in monomial:
                if isinstance(factor, Symbol):
                    found[factor] = None
                else:
                    found.update(dict.fromkeys(factor.symbols))
    return list(found)
