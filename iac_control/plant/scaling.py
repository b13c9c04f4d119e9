"""The nominal value and scale of each decision variable, from which the solvers' units follow."""

import math
from collections.abc import Callable, Iterable, Iterator

from iac_control.plant.algebra import Poly, Symbol
from iac_control.plant.design import MAX_MOVE_SPAN_RATIO, Design
from iac_control.plant.functions import Range
from iac_control.plant.problem import Bounds

EntryKey = tuple[str, int]
"""A variable's name and the index of one of its entries."""


def estimate_magnitude(poly: Poly, get_range: Callable[[Symbol], Range]) -> float:
    """Bound the absolute value of `poly` over its symbols' ranges. Return 1 if it is unbounded."""
    magnitude = max(map(abs, poly.range(get_range)))
    return magnitude if math.isfinite(magnitude) else 1.0


def evaluate_at_nominal(poly: Poly, get_nominal: Callable[[Symbol], float]) -> float:
    """Evaluate `poly` at its symbols' nominal values. Return 0 if the result is not finite."""
    value = sum(poly.range(lambda symbol: (get_nominal(symbol),) * 2)) / 2
    return value if math.isfinite(value) else 0.0


def compute_variable_bounds(design: Design) -> dict[str, list[Bounds]]:
    """Compute the bounds, scale and nominal value of each entry of each move and state.

    States are unbounded here, because their limits are soft constraints.
    """
    plant, bounds = design.plant, {}
    for name, variable in {**plant.moves, **plant.states}.items():
        lower, upper = (limit.tolist() for limit in variable.limits((variable.width,)))
        if name in plant.states:
            lower, upper = [-math.inf] * variable.width, [math.inf] * variable.width
        statistics = design.fit.typical[name]
        bounds[name] = list(
            map(Bounds, lower, upper, statistics.scale, statistics.mean, strict=True)
        )
    if plant.auxiliary:
        _AuxiliaryScaling(design, bounds).update_bounds()
    return bounds


class _AuxiliaryScaling:
    """No log holds an auxiliary variable, so its scale comes from the sums that contain it."""

    def __init__(self, design: Design, bounds: dict[str, list[Bounds]]) -> None:
        self._design, self._bounds = design, bounds
        self._pending = {
            (name, index) for name in design.plant.auxiliary for index in range(len(bounds[name]))
        }

    def update_bounds(self) -> None:
        """Propagate scales from the logged variables, through one more sum in each pass."""
        sums = self._list_sums()
        while sums := [poly for poly in sums if self._get_pending_weights(poly)]:
            estimates: dict[EntryKey, list[tuple[float, float]]] = {}
            for poly in sums:
                for key, scale, nominal in self._estimate_from_sum(poly):
                    estimates.setdefault(key, []).append((scale, nominal))
            if not estimates:
                return
            for key, candidates in estimates.items():
                self._update_entry(key, *min(candidates, key=lambda candidate: candidate[0]))
            self._pending -= estimates.keys()

    def _update_entry(self, key: EntryKey, scale: float, nominal: float) -> None:
        name, index = key
        lower, upper, *_ = entry = self._bounds[name][index]
        if 0 < upper - lower <= MAX_MOVE_SPAN_RATIO * scale:
            entry = entry._replace(scale=upper - lower)
        else:
            entry = entry._replace(scale=scale, nominal=min(max(nominal, lower), upper))
        self._bounds[name][index] = entry

    def _list_sums(self) -> list[Poly]:
        """List the dynamics, the constraints, and the function arguments in these and the cost."""
        equations = self._design.equations
        sums = [
            Poly.of(Symbol(name, index, 1)) - poly
            for name, polys in equations.dynamics.items()
            for index, poly in enumerate(polys)
        ]
        sums += [poly for rule in equations.rules.values() for p in rule for poly in p.entries]
        return [*sums, *_iterate_arguments([*sums, equations.stage, equations.terminal])]

    def _get_pending_weights(self, poly: Poly) -> dict[EntryKey, Poly]:
        parts = poly.split(lambda symbol: symbol[:2] in self._pending)
        return {
            monomial[0][:2]: weight
            for monomial, weight in parts.items()
            if len(monomial) == 1 and isinstance(monomial[0], Symbol)
        }

    def _estimate_from_sum(self, poly: Poly) -> Iterator[tuple[EntryKey, float, float]]:
        """Yield the scale and nominal value at which each pending entry balances `poly`."""
        remainder = poly.split(lambda symbol: symbol[:2] in self._pending).get((), Poly())
        lower, upper = remainder.range(self._get_range)
        if not 0 < upper - lower < math.inf:
            return
        weights = self._get_pending_weights(poly)
        imbalance = evaluate_at_nominal(poly, self._get_nominal)
        for (name, index), weight in weights.items():
            if magnitude := estimate_magnitude(weight, self._get_range):
                nominal = self._bounds[name][index].nominal
                if len(weights) == 1 and (slope := evaluate_at_nominal(weight, self._get_nominal)):
                    nominal -= imbalance / slope
                yield (name, index), (upper - lower) / magnitude, nominal

    def _get_range(self, symbol: Symbol) -> Range:
        if symbol.name not in self._bounds:
            return self._design.usual(symbol)
        entry = self._bounds[symbol.name][symbol.entry]
        return entry.nominal - entry.scale / 2, entry.nominal + entry.scale / 2

    def _get_nominal(self, symbol: Symbol) -> float:
        return sum(self._get_range(symbol)) / 2


def _iterate_arguments(polys: Iterable[Poly]) -> Iterator[Poly]:
    """Yield the arguments of the functions in `polys`, at every depth."""
    for atom in dict.fromkeys(atom for poly in polys for atom in poly.atoms()):
        yield from atom.arguments
        if atom.function in ("maximum", "minimum"):
            yield atom.arguments[0] - atom.arguments[1]
        yield from _iterate_arguments(atom.arguments)
