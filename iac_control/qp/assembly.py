"""From a horizon written out as polynomials to a centred, scaled, parametric QP."""

from collections import defaultdict
from collections.abc import Callable, Collection
from itertools import accumulate, pairwise, product
from math import inf

import numpy as np

from iac_control.plant.algebra import Atom, Poly, Symbol, symbols_of, total
from iac_control.plant.functions import Range
from iac_control.plant.layout import Layout
from iac_control.plant.problem import Bounds, Row, Unrolled
from iac_control.plant.program import Program
from iac_control.plant.scaling import estimate_magnitude
from iac_control.qp.matrices import QP, Entries, Matrix

_WIDEST_EXPANDED_SQUARE = 12

Affine = tuple[dict[int, Poly], Poly]
"""A weight on each of some scaled variables, and the rest."""


def assemble(
    problem: Unrolled,
    layout: Layout,
    pinned: Collection[Symbol] = (),
    wanted: Collection[str] | None = None,
) -> QP:
    """The QP of `problem`. Pinned variables become data, read from the situation.

    If only some variables are `wanted`, and not the optimal value, what none of them depends on
    is left out.
    """
    variables = {s: b for s, b in problem.variables.items() if s not in pinned}
    assembly = _Assembly(variables, layout.plant.variables, problem.get_data_range)
    for _, row in problem.rows:
        assembly.add_row(row)
    for cost in problem.costs:
        assembly.add_cost(cost * (1 / problem.cost_scale))
    if wanted is not None:
        assembly.leave_out_all_but(wanted)
    return assembly.finish(layout, problem.cost_scale)


class _Assembly:
    def __init__(
        self,
        variables: dict[Symbol, Bounds],
        own: Collection[str],
        get_data_range: Callable[[Symbol], Range],
    ) -> None:
        self.get_data_range = get_data_range
        self.bounds = list(variables.values())
        self.columns = {symbol: column for column, symbol in enumerate(variables)}
        self.hessian: Entries = defaultdict(float)
        self.diagonal: dict[int, list[Poly]] = defaultdict(list)
        self.linear: dict[int, list[Poly]] = defaultdict(list)
        self.constant: list[Poly] = []
        self.rows: dict[bool, list[Affine]] = {True: [], False: []}
        self.settled: list[Poly] = []
        self.floorless = {
            column
            for symbol, column in self.columns.items()
            if symbol.name not in own and self.bounds[column].lower == -inf
        }
        """The helpers that have no bound, and are in no row so far."""
        self.floors: dict[int, Affine] = {}
        """What some helpers are counted from. That makes a bound of one of their rows."""

    def affine(self, poly: Poly, factor: float = 1.0) -> Affine:
        parts = poly.split(self.columns.__contains__)
        constants, weights = [parts.pop((), Poly())], {}
        for (symbol,), weight in parts.items():
            bounds = self.bounds[column := self.columns[symbol]]  # type: ignore[index]
            weights[column] = weight * (bounds.scale * factor)
            if bounds.offset:
                constants.append(weight * bounds.offset)
        return self.counted(weights, total(constants) * factor)

    def counted(self, weights: dict[int, Poly], rest: Poly) -> Affine:
        """The same, with each helper that has a floor counted from there."""
        for helper, weight in [(j, w) for j, w in weights.items() if j in self.floors]:
            slopes, offset = self.floors[helper]
            for column, slope in slopes.items():
                weights[column] = weights.get(column, Poly()) + weight * slope
            rest += weight * offset
        return weights, rest

    def add_row(self, row: Row) -> None:
        weights, rest = self.affine(row.body, 1 / row.scale)
        fresh = sorted(self.floorless.intersection(weights))
        self.floorless.difference_update(fresh)
        if fresh and not row.equality and (lift := -(weights[fresh[0]].number or 0)) > 0:
            slopes = {j: weight * (1 / lift) for j, weight in weights.items() if j != fresh[0]}
            self.floors[fresh[0]] = slopes, rest * (1 / lift)
            bounds = self.bounds[fresh[0]]
            self.bounds[fresh[0]] = bounds._replace(lower=bounds.offset)
        elif weights:
            self.rows[row.equality].append((weights, -rest))
        else:
            self.settled += [rest, -rest] if row.equality else [rest]

    def add_cost(self, cost: Poly) -> None:
        for monomial, weight in cost.split(self.columns.__contains__).items():
            match monomial:
                case []:
                    self.constant.append(weight)
                case [Symbol() as symbol]:
                    self.add_linear(symbol, weight)
                case [Symbol() as a, Symbol() as b]:
                    i, j = self.columns[a], self.columns[b]
                    assert not self.floors.keys() & {i, j}, "lowering multiplies no helper"
                    self.add_product(i, j, weight * (self.bounds[i].scale * self.bounds[j].scale))
                    if offset := self.bounds[j].offset:
                        self.add_linear(a, weight * offset)
                    if offset := self.bounds[i].offset:
                        self.linear[j].append(weight * (offset * self.bounds[j].scale))
                case [Atom(function="square", arguments=[inner])]:
                    self.add_square(weight, *self.affine(inner))
                case _:
                    raise AssertionError(f"not a lowered cost: {monomial}")

    def add_linear(self, symbol: Symbol, weight: Poly) -> None:
        """Add the cost `weight * symbol`, where `symbol` is in plant units."""
        bounds = self.bounds[column := self.columns[symbol]]
        slopes, rest = self.counted({column: weight * bounds.scale}, weight * bounds.offset)
        for column, slope in slopes.items():
            self.linear[column].append(slope)
        self.constant.append(rest)

    def add_product(self, i: int, j: int, weight: Poly) -> None:
        if weight.number is None:
            assert i == j, "lowering turns a varying quadratic form into squares"
            self.diagonal[i].append(weight * 2)
        else:
            self.hessian[i, j] += weight.number
            self.hessian[j, i] += weight.number

    def add_square(self, weight: Poly, slopes: dict[int, Poly], rest: Poly) -> None:
        fixed = all(poly.number is not None for poly in (weight, *slopes.values()))
        if len(slopes) > (_WIDEST_EXPANDED_SQUARE if fixed else 1):
            # A variable of its own keeps the Hessian sparse, and its varying part diagonal.
            size = max(estimate_magnitude(s, self.get_data_range) for s in slopes.values()) or 1.0
            column = len(self.bounds)
            self.bounds.append(Bounds(-inf, inf, size))
            row = {j: slope * (1 / size) for j, slope in slopes.items()} | {column: Poly.of(-1)}
            self.rows[True].append((row, rest * (-1 / size)))
            slopes, rest = {column: Poly.of(size)}, Poly()
        for (i, a), (j, b) in product(slopes.items(), repeat=2):
            self.add_product(i, j, weight * (a * b))
        for column, slope in slopes.items():
            self.linear[column].append(weight * (slope * rest) * 2)
        self.constant.append(weight * (rest * rest))

    def leave_out_all_but(self, wanted: Collection[str]) -> None:
        """The constant goes, and so do the floors of helpers that nothing else holds."""
        self.constant.clear()
        idle = {
            column
            for symbol, column in self.columns.items()
            if symbol.name not in wanted and self.bounds[column].lower > -inf
        }
        idle.difference_update(i for i, j in self.hessian if i != j)
        for equality, rows in self.rows.items():
            for slopes, _ in rows:
                floor = len(slopes) == 1 and all((w.number or 0) < 0 for w in slopes.values())
                if equality or not floor:  # a helper's ceiling is a rule, which data can break
                    idle.difference_update(slopes)
        self.rows[False] = [row for row in self.rows[False] if idle.isdisjoint(row[0])]

    def finish(self, layout: Layout, cost_scale: float) -> QP:
        size, rows = len(self.bounds), self.rows[True] + self.rows[False]
        fixed: Entries = {}
        varying: dict[tuple[int, int], Poly] = {}
        for i, (weights, _) in enumerate(rows):
            for j, weight in weights.items():
                if (number := weight.number) is None:
                    varying[i, j] = weight
                else:
                    fixed[i, j] = number
        parts = [
            [total(self.linear[column]) for column in range(size)],
            [rhs for _, rhs in rows],
            [total(weights) for weights in self.diagonal.values()],
            list(varying.values()),
            [total(self.constant)],
            self.settled,
        ]
        ends = pairwise(accumulate(map(len, parts), initial=0))
        linear, rhs, diagonal, entries, constant, settled = (slice(*pair) for pair in ends)
        lower, upper, scale, _ = np.array(self.bounds).T
        offset = np.array([bounds.offset for bounds in self.bounds])
        lasting = {name for name, p in layout.plant.parameters.items() if not p.period}
        return QP(
            hessian=Matrix.of(
                (size, size), self.hessian, [(j, j) for j in self.diagonal], diagonal
            ),
            rows=Matrix.of((len(rows), size), fixed, list(varying), entries),
            equalities=len(self.rows[True]),
            lower=(lower - offset) / scale,
            upper=(upper - offset) / scale,
            offset=offset,
            scale=scale,
            cost_scale=cost_scale,
            columns=self.columns,
            data=Program([poly for part in parts for poly in part], layout),
            linear=linear,
            rhs=rhs,
            width=settled.stop,
            constant=constant.start,
            settled=settled,
            steady=all(symbol.name in lasting for symbol in symbols_of(parts[2] + parts[3])),
        )
