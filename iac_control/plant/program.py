"""Polynomials compiled to a few array operations, for any backend and any batch size."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from iac_control.plant.algebra import Atom, Factor, Monomial, Poly, symbols_of
from iac_control.plant.backend import NUMPY, Array, Backend
from iac_control.plant.layout import Layout, Situation


class Program:
    """Evaluates `outputs` in a situation.

    The working row starts as a one and the symbols. Atoms are appended level by level, each
    function once a level, so the number of operations does not grow with the horizon.
    """

    def __init__(self, outputs: Sequence[Poly], layout: Layout) -> None:
        self.symbols = symbols_of(outputs)
        self.vanishes = np.array([not poly.terms for poly in outputs], dtype=bool)
        """The outputs that are zero in every situation."""
        groups = layout.readers(self.symbols)
        self._readers = [reader for _, reader in groups]
        factors: list[Factor] = [symbol for group, _ in groups for symbol in group]
        column = {factor: place for place, factor in enumerate(factors, start=1)}
        self._levels = []
        for level in _levels(outputs):
            arguments: list[Poly] = []
            calls = []
            for function, atoms in level.items():
                places = []
                for same_position in zip(*(atom.arguments for atom in atoms), strict=True):
                    places.append(len(arguments) + np.arange(len(atoms)))
                    arguments += same_position
                calls.append((function, places))
            self._levels.append((_Sums.of(arguments, column), calls))
            for atom in (atom for atoms in level.values() for atom in atoms):
                column[atom] = len(column) + 1
        self._outputs = _Sums.of(outputs, column)

    def __call__(self, situation: Situation, parameters: Array, xp: Backend = NUMPY) -> Array:
        """The outputs, (batch, outputs), given a parameter vector for each sample."""
        inputs = [read(xp, situation, parameters) for read in self._readers]
        row = xp.concat([xp.ones(situation.states), *inputs])
        for sums, calls in self._levels:
            arguments = sums(row, xp)
            results = [
                xp.call(function, *(xp.take(arguments, place) for place in places))
                for function, places in calls
            ]
            row = xp.concat([row, *results])
        return self._outputs(row, xp)


@dataclass(frozen=True)
class _Sums:
    factors: np.ndarray
    """The columns that each monomial multiplies, padded with the column of ones."""
    coefficients: sparse.csr_array

    @staticmethod
    def of(polys: Sequence[Poly], column: dict[Factor, int]) -> _Sums:
        monomials: dict[Monomial, int] = {(): 0}
        places = [monomials.setdefault(m, len(monomials)) for poly in polys for m in poly.terms]
        values = [value for poly in polys for value in poly.terms.values()]
        starts = np.cumsum([0, *(len(poly.terms) for poly in polys)])
        factors = np.zeros((max(1, *map(len, monomials)), len(monomials)), dtype=np.int64)
        for place, monomial in enumerate(monomials):
            factors[: len(monomial), place] = [column[factor] for factor in monomial]
        shape = (len(polys), len(monomials))
        return _Sums(factors, sparse.csr_array((values, places, starts), shape, dtype=float))

    def __call__(self, row: Array, xp: Backend) -> Array:
        monomials = xp.take(row, self.factors[0])
        for columns in self.factors[1:]:
            monomials = xp.multiply(monomials, xp.take(row, columns))
        return xp.linear(monomials, self.coefficients)


def _levels(outputs: Sequence[Poly]) -> list[dict[str, list[Atom]]]:
    """Every atom once, by depth and then by function."""
    seen: dict[Atom, None] = {}
    waiting = [atom for poly in outputs for atom in poly.atoms()]
    while waiting:
        if (atom := waiting.pop()) not in seen:
            seen[atom] = None
            waiting += [inner for argument in atom.arguments for inner in argument.atoms()]
    levels: dict[int, dict[str, list[Atom]]] = {}
    for atom in seen:
        levels.setdefault(atom.depth, {}).setdefault(atom.function, []).append(atom)
    return [levels[depth] for depth in sorted(levels)]
