"""How large the problem's terms are, and the ridge, limit price and scales that follow."""

import math
from collections.abc import Mapping
from dataclasses import replace
from statistics import median

import numpy as np

from iac_control.plant.algebra import Atom, Factor, Poly, Symbol
from iac_control.plant.design import Design
from iac_control.plant.fit import Weights
from iac_control.plant.problem import Bounds, Variables
from iac_control.plant.scaling import estimate_magnitude, evaluate_at_nominal

_RIDGE_SHARE = 1e-3  # of the smallest cost that a move has anyway
_CURVED_RIDGE_SHARE = 1e-6  # of a move's own square, which makes its optimum unique already
_MAX_RIDGE_SCALE_RATIO = 10.0  # times a state's logged range
_LIMIT_MARGIN = 30.0  # times what all other terms can swing over the horizon
_SLOW_MARGIN = 3.0  # the same, for the small share of its range that a move can shift a state


class Magnitudes:
    """Estimates how much a term changes as the variables cross their working ranges."""

    def __init__(self, design: Design, variables: Mapping[str, Variables]) -> None:
        self.design, self.variables = design, variables

    def swings(self, poly: Poly) -> dict[tuple[Factor, ...], float]:
        """The swing of each term that has one."""
        found = {}
        for monomial, weight in poly.split(lambda symbol: symbol.name in self.variables).items():
            size = estimate_magnitude(weight, self.design.usual)
            swing = size * math.prod(map(self._of, monomial))
            if monomial and swing:
                found[monomial] = swing
        return found

    def of_affine(self, poly: Poly) -> float:
        return max(self.swings(poly).values(), default=1.0)

    def compute_nominal(self, poly: Poly) -> float:
        """Evaluate `poly` at the nominal values of its variables, signals and parameters."""
        return evaluate_at_nominal(poly, self._get_nominal)

    def estimate_total_change(self, cost: Poly) -> float:
        """Estimate the change of `cost` as the variables move by one scale from nominal.

        Unlike `swings`, this includes the steeper gradient of a square far from its minimum.
        """
        change = 0.0
        for monomial, swing in self.swings(cost).items():
            match monomial:
                case [Atom(function="square", arguments=[inner])]:
                    swing *= max(1.0, abs(self.compute_nominal(inner)) / self.of_affine(inner))
            change += swing
        return change

    def _get_nominal(self, symbol: Symbol) -> float:
        if symbol.name in self.variables:
            return self.variables[symbol.name].entries[symbol.entry].nominal
        return sum(self.design.usual(symbol)) / 2

    def _of(self, factor: Factor) -> float:
        if isinstance(factor, Symbol):
            return self.variables[factor.name].entries[factor.entry].scale
        power = 2 if factor.function == "square" else 1
        return max(self.swings(factor.arguments[0]).values(), default=0.0) ** power


def choose_weights(sizes: Magnitudes, stage: Poly, terminal: Poly) -> Weights:
    plant = sizes.design.plant
    every = [*sizes.swings(stage).values(), *sizes.swings(terminal).values()] or [1.0]
    capped = _cap_state_scales(sizes)
    running = capped.swings(stage)
    min_swing = min([*running.values(), *capped.swings(terminal).values()], default=1.0)
    direct: dict[Symbol, list[float]] = {}
    curved: dict[Symbol, float] = {}
    for monomial, swing in running.items():
        match monomial:
            case [Symbol() as symbol]:
                direct.setdefault(symbol, []).append(swing)
            case [Atom(symbols=[symbol])] if _surely_weighted(sizes.design, stage, monomial[0]):
                curved[symbol] = swing

    def ridge(move: Symbol, bounds: Bounds) -> float:
        if plant.mpc.ridge is not None:
            return plant.mpc.ridge
        span, scale = bounds.upper - bounds.lower, bounds.scale
        room = min(max(span / scale, 1.0), 1e3) if math.isfinite(span) else 1.0
        wanted = _RIDGE_SHARE * min(direct.get(move, [min_swing])) / room
        own = curved.get(move, 0.0)
        return max(wanted - own, _CURVED_RIDGE_SHARE * min(own, min_swing)) / scale**2

    stage_change, terminal_change = map(sizes.estimate_total_change, (stage, terminal))
    return Weights(
        ridge={
            name: [
                ridge(Symbol(name, entry, 0), bounds)
                for entry, bounds in enumerate(sizes.variables[name].entries)
            ]
            for name in plant.moves
        },
        centre={name: list(map(_centre, sizes.variables[name].entries)) for name in plant.moves},
        limit_price=max(_LIMIT_MARGIN, _SLOW_MARGIN / _least_reach(sizes))
        * max(plant.mpc.horizon * stage_change + terminal_change, max(every)),
        cost_scale=median(every),
    )


def _cap_state_scales(sizes: Magnitudes) -> Magnitudes:
    """Cap each state's scale by its logged range, so that wide limits do not inflate the ridge."""
    variables = dict(sizes.variables)
    for name in sizes.design.plant.states:
        statistics, family = sizes.design.fit.typical[name], variables[name]
        if statistics.minimum is None or statistics.maximum is None:
            continue
        caps = _MAX_RIDGE_SCALE_RATIO * np.subtract(statistics.maximum, statistics.minimum)
        # A state that is constant in the log keeps its scale.
        entries = [
            entry._replace(scale=cap) if 0.01 * entry.scale < cap < entry.scale else entry
            for entry, cap in zip(family.entries, caps.tolist(), strict=True)
        ]
        variables[name] = replace(family, entries=entries)
    return Magnitudes(sizes.design, variables)


def _centre(bounds: Bounds) -> float:
    """Zero, or else just past the nearest limit; the logged mean if that is far from either.

    A pull that ended on the limit would vanish there, and solvers would stop short of it.
    """
    centre = 0.0
    if bounds.lower >= 0:
        centre = bounds.lower - bounds.scale / 4
    elif bounds.upper <= 0:
        centre = bounds.upper + bounds.scale / 4
    return centre if abs(bounds.nominal - centre) < 2 * bounds.scale else bounds.nominal


def _least_reach(sizes: Magnitudes) -> float:
    """The least share of its range by which a full move shifts any limited state in a step."""
    design, plant = sizes.design, sizes.design.plant
    reach: dict[tuple[str, int], float] = {}
    links = {
        (name, entry): [
            (factor[:2], swing / design.fit.typical[name].scale[entry])
            for (factor, *_), swing in sizes.swings(poly).items()
            if isinstance(factor, Symbol)
        ]
        for name, polys in design.equations.dynamics.items()
        for entry, poly in enumerate(polys)
    }
    for _ in links:  # each pass reaches the states that are one more link away from a move
        found = {
            state: max(
                (share * reach.get(by, by[0] in plant.moves) for by, share in sources), default=0
            )
            for state, sources in links.items()
            if state not in reach
        }
        if not any(found.values()):
            break
        reach |= {state: share for state, share in found.items() if share}
    limited = {
        name
        for name, state in plant.states.items()
        if np.isfinite(np.r_[state.min, state.max]).any()
    }
    return max(
        min((share for (name, _), share in reach.items() if name in limited), default=1.0), 1e-6
    )


def _surely_weighted(design: Design, cost: Poly, square: Factor) -> bool:
    """Whether no parameter value within bounds can take `square` out of `cost`."""
    weight = Poly(
        (tuple(factor for factor in monomial if factor is not square), coefficient)
        for monomial, coefficient in cost.terms.items()
        if any(factor is square for factor in monomial)
    )
    return weight.range(design.allowed)[0] > 0
