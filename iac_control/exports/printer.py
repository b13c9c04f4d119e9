"""Polynomials as Pyomo source."""

from collections.abc import Callable

from iac_control.plant.algebra import Factor, Poly, Symbol
from iac_control.plant.problem import Row

_WIDTH = 100
_LONGEST_CHAIN = 100  # Python's compiler recurses on each + of a sum


class Printer:
    def __init__(self, symbol: Callable[[Symbol], str]) -> None:
        self._symbol = symbol

    def assignment(self, target: str, value: Poly | Row, indent: str) -> list[str]:
        """`target = value`, on one line if it fits and otherwise with a term on each."""
        pieces = self._comparison(value) if isinstance(value, Row) else self._terms(value)
        if len(line := f"{indent}{target} = {' '.join(pieces)}") <= _WIDTH:
            return [line]
        return [
            f"{indent}{target} = (",
            *(f"{indent}    {piece}" for piece in pieces),
            f"{indent})",
        ]

    def _comparison(self, row: Row) -> list[str]:
        """An equality gives its first term's value; an inequality has no minus signs."""
        terms = list(row.body.terms.items())
        left = Poly(terms[:1] if row.equality else [term for term in terms if term[1] > 0])
        first, *rest = self._terms(left - row.body)
        return [*self._terms(left), f"{'==' if row.equality else '<='} {first}", *rest]

    def _terms(self, poly: Poly) -> list[str]:
        terms = []
        for monomial, coefficient in poly.terms.items():
            factors = [self._factor(factor) for factor in monomial]
            if abs(coefficient) != 1 or not factors:
                factors.insert(0, number(abs(coefficient)))
            terms.append(("-" if coefficient < 0 else "+", " * ".join(factors)))
        if len(terms) > _LONGEST_CHAIN:
            return ["sum([", *(f"    {sign}{term}," for sign, term in terms), "])"]
        signed = [f"{sign} {term}" for sign, term in terms] or ["+ 0"]
        return [signed[0].removeprefix("+ ").replace("- ", "-", signed[0][0] == "-"), *signed[1:]]

    def _factor(self, factor: Factor) -> str:
        if isinstance(factor, Symbol):
            return self._symbol(factor)
        plain = [" ".join(self._terms(argument)) for argument in factor.arguments]
        tight = [
            text if _is_one_symbol(argument) else f"({text})"
            for argument, text in zip(factor.arguments, plain, strict=True)
        ]
        match factor.function:
            case "group":
                return tight[0]
            case "square":
                return f"{tight[0]} ** 2"
            case "power":
                return f"{tight[0]} ** {tight[1]}"
            case "reciprocal":
                return f"(1 / {tight[0]})"
            case "exp" | "log" | "sqrt" | "sin" | "cos" | "tanh" | "floor":
                return f"pyo.{factor.function}({plain[0]})"
        return f"{factor.function}({', '.join(plain)})"


def number(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def _is_one_symbol(poly: Poly) -> bool:
    match list(poly.terms.items()):
        case [([Symbol()], 1.0)]:
            return True
    return False
