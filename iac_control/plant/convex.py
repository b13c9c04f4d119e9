"""Rewriting a convex polynomial for a QP: abs, pos, maximum and minimum become bounded helpers."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from scipy.sparse.csgraph import connected_components

from iac_control.errors import InputError
from iac_control.plant.algebra import Atom, Factor, Monomial, Poly, Symbol, apply, total
from iac_control.plant.design import Design

_KINKED = ("abs", "maximum", "minimum")


class NotConvexError(InputError):
    """A term that does not give a convex QP for every parameter value within bounds."""


class Rewriter:
    """`above(pieces, floor)` must return a new variable, held at or above all its arguments.

    `get_offset(symbol)` returns the value about which products of that variable are expanded.
    """

    def __init__(
        self,
        design: Design,
        above: Callable[[list[Poly], float], Poly],
        get_offset: Callable[[Symbol], float],
    ) -> None:
        self._design, self._above, self._get_offset = design, above, get_offset
        self._helpers: dict[Atom, Poly] = {}

    def affine(self, poly: Poly) -> Poly:
        """`poly` as known weights on single planned variables."""
        parts = self._parts(poly)
        for monomial in parts:
            if len(monomial) > 1 or (monomial and isinstance(monomial[0], Atom)):
                raise NotConvexError(f"{_describe(monomial)} is not linear")
        return total(_weighted(weight, monomial) for monomial, weight in parts.items())

    def piecewise(self, poly: Poly) -> Poly:
        """An affine upper bound on convex, piecewise-linear `poly`, which can be made tight."""
        return total(
            self._linear(monomial, weight) for monomial, weight in self._parts(poly).items()
        )

    def cost(self, poly: Poly) -> Poly:
        """The same for a cost, which may also hold squares and products of variables."""
        terms: list[Poly] = []
        forms: dict[Monomial, dict[tuple[Factor, ...], float]] = {}
        parts = self._parts(poly)
        paired = {factor for monomial in parts if len(monomial) == 2 for factor in monomial}
        for monomial, weight in parts.items():
            match monomial:
                case [Atom(function="square", arguments=[inner])]:
                    if (alone := _lone_symbol(inner)) not in paired:
                        self._need_sign(1, weight, "a square")
                        terms.append(weight * apply("square", self._squarable(inner)))
                        continue
                    monomial = (alone, alone)
                case [Symbol(), Symbol()]:
                    pass
                case _:
                    terms.append(self._linear(monomial, weight))
                    continue
            for known, coefficient in weight.terms.items():
                form = forms.setdefault(known, {})
                form[monomial] = form.get(monomial, 0.0) + coefficient
        return total([*terms, *(self._quadratic(known, form) for known, form in forms.items())])

    def _parts(self, poly: Poly) -> dict[Monomial, Poly]:
        """Split by planned factors, after multiplying out the brackets that hold any."""
        planned, opened, changed = self._design.planned, [], False
        parts = poly.split(planned)
        for monomial, weight in parts.items():
            for place, factor in enumerate(monomial if len(monomial) <= 2 else ()):
                if (inner := self._opened(factor)) is not None:
                    rest = monomial[:place] + monomial[place + 1 :]
                    opened += [
                        _weighted(weight * inner_weight, rest + inner_monomial)
                        for inner_monomial, inner_weight in inner.split(planned).items()
                    ]
                    changed = True
                    break
            else:
                opened.append(_weighted(weight, monomial))
        return self._parts(total(opened)) if changed else parts

    def _opened(self, factor: Factor) -> Poly | None:
        match factor:
            case Atom(function="group", arguments=[inner]):
                return inner
            case Atom(function="where", arguments=[condition, then, otherwise]):
                if set(condition.split(planned := self._design.planned)) == {()}:
                    negation = apply("equal", condition, 0)
                    return then.apply_mask(condition, planned) + otherwise.apply_mask(
                        negation, planned
                    )
        return None

    def _linear(self, monomial: Monomial, weight: Poly) -> Poly:
        match monomial:
            case [] | [Symbol()]:
                return _weighted(weight, monomial)
            case [Atom() as atom] if atom.function in _KINKED:
                sign = -1 if atom.function == "minimum" else 1
                self._need_sign(sign, weight, _describe(monomial))
                if atom not in self._helpers:
                    self._helpers[atom] = self._helper(atom, sign)
                return weight * self._helpers[atom] * sign
        raise NotConvexError(f"{_describe(monomial)} has no place here in a quadratic program")

    def _helper(self, atom: Atom, sign: int) -> Poly:
        pieces = [argument * sign for argument in _flattened(atom)]
        if atom.function == "abs":
            pieces.append(-pieces[0])
        numbers = [piece.number for piece in pieces if piece.number is not None]
        rows = [self.piecewise(piece) for piece in pieces if piece.number is None]
        return self._above(rows, max(numbers, default=-math.inf))

    def _squarable(self, inner: Poly) -> Poly:
        try:
            return self.affine(inner)
        except NotConvexError:
            self._need_sign(1, inner, "what is squared", subject="it")
            return self.piecewise(inner)

    def _need_sign(self, sign: int, poly: Poly, what: str, subject: str = "its weight") -> None:
        if not (poly * sign).range(self._design.allowed)[0] >= 0:
            wrong, key = ("negative", "min = 0") if sign > 0 else ("positive", "max = 0")
            advice = "" if poly.number is not None else f" (a parameter or signal may need {key})"
            raise NotConvexError(f"for {what}, {subject} can be {wrong}{advice}")

    def _quadratic(self, known: Monomial, form: dict[tuple[Factor, ...], float]) -> Poly:
        """A quadratic form times a known factor. With such a factor it becomes a sum of squares.

        So it does if a variable has an offset o: x'Mx = (x - o)'M(x - o) + 2 o'Mx - o'Mo. The
        linear part then cancels the large linear terms of a form such as `quad_form(x - r, M)`.
        """
        variables = list(dict.fromkeys(factor for pair in form for factor in pair))
        place = {variable: index for index, variable in enumerate(variables)}
        matrix = np.zeros((len(variables),) * 2)
        for (a, b), coefficient in form.items():
            matrix[place[a], place[b]] += coefficient / 2
            matrix[place[b], place[a]] += coefficient / 2
        weight, squares = Poly([(known, 1.0)]), []
        offsets = np.array([self._get_offset(v) for v in variables if isinstance(v, Symbol)])
        count, labels = connected_components(matrix != 0)
        for block in (np.flatnonzero(labels == label) for label in range(count)):
            size = np.sqrt(np.abs(matrix.diagonal()[block]))
            size[size == 0] = 1.0
            values, vectors = np.linalg.eigh(matrix[np.ix_(block, block)] / np.outer(size, size))
            if values[0] < -1e-9 < 1e-9 < values[-1]:
                names = ", ".join(dict.fromkeys(_describe((variables[i],)) for i in block))
                raise NotConvexError(
                    f"the products of {names} do not form a positive semidefinite matrix "
                    "(for a learned matrix, write sum_squares(L @ x))"
                )
            for value, vector in zip(values, vectors.T * size, strict=True):
                if abs(value) > 1e-9:
                    self._need_sign(1, weight * value, "a square")
                    along = Poly(((variables[i],), c) for i, c in zip(block, vector, strict=True))
                    along -= float(vector @ offsets[block])
                    squares.append(weight * value * apply("square", along))
        if not known and not offsets.any():
            return Poly(form.items())
        gradient = 2 * matrix @ offsets
        linear = Poly(((v,), c) for v, c in zip(variables, gradient.tolist(), strict=True))
        return total([*squares, weight * (linear - float(gradient @ offsets) / 2)])


def _weighted(weight: Poly, monomial: Monomial) -> Poly:
    return Poly((known + monomial, coefficient) for known, coefficient in weight.terms.items())


def _flattened(atom: Atom) -> Iterator[Poly]:
    """The arguments, with a maximum of maxima read as one maximum, which needs one helper."""
    for argument in atom.arguments:
        match list(argument.terms.items()):
            case [((Atom() as inner,), 1.0)] if inner.function == atom.function:
                yield from _flattened(inner)
            case _:
                yield argument


def _lone_symbol(poly: Poly) -> Factor | None:
    match list(poly.terms.items()):
        case [((Symbol() as symbol,), 1.0)]:
            return symbol
    return None


def _describe(monomial: Monomial) -> str:
    words = {"reciprocal": "a division by", "maximum": "pos or maximum of"}
    return " times ".join(
        factor.name
        if isinstance(factor, Symbol)
        else f"{words.get(factor.function, f'{factor.function} of')} "
        + ", ".join(dict.fromkeys(symbol.name for symbol in factor.symbols))
        for factor in monomial
    )
