"""The one lowering of a plant to a parametric QP. Training, Pyomo and ONNX are views of it."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from iac_control.errors import InputError
from iac_control.plant.algebra import Poly, Symbol, apply, total
from iac_control.plant.convex import NotConvexError, Rewriter
from iac_control.plant.design import Design
from iac_control.plant.equations import bias_name
from iac_control.plant.expression import evaluate, parse, quote, summands
from iac_control.plant.fit import Weights
from iac_control.plant.problem import Bounds, Costs, Problem, Row, Rows, Variables
from iac_control.plant.scaling import compute_variable_bounds
from iac_control.plant.spec import spans
from iac_control.plant.weights import Magnitudes, choose_weights

MAX_NONZEROS = 5_000_000
_RULES_OUTRANK_LIMITS = 10.0


def lower(design: Design, *, elastic: bool = False) -> Problem:
    """The MPC of `design`. In the elastic form, hard rules may be broken at a very high price."""
    return _Lowering(design).finish(elastic)


def weights_for(design: Design) -> Weights:
    """The ridge, the price of state limits and the cost scale that suit `design`."""
    return _Lowering(design).weights


class _Lowering:
    def __init__(self, design: Design) -> None:
        self.design, self.plant = design, design.plant
        self.steps = range(self.plant.mpc.horizon)
        self.ahead = range(1, self.plant.mpc.horizon + 1)
        self.variables: dict[str, Variables] = {}
        self.rows: dict[str, Rows] = {}
        self.hard: dict[str, list[tuple[Poly, bool]]] = {}
        self.sizes = Magnitudes(design, self.variables)
        self._need_room(poly for state in design.equations.dynamics.values() for poly in state)
        self._declare()
        self._dynamics()
        self._rates()
        equations, end = design.equations, range(len(self.steps), len(self.steps) + 1)
        self.stage = self._cost("stage", self.steps, equations.stage) + self._rules()
        self.terminal = self._cost("terminal", end, equations.terminal)
        bodies = [row.body for rows in self.rows.values() for row in rows.entries]
        self._need_room([*bodies, self.stage])
        self.weights = design.fit.weights or choose_weights(self.sizes, self.stage, self.terminal)

    def finish(self, elastic: bool) -> Problem:
        mpc, weights = self.plant.mpc, self.weights
        costs = [
            Costs("stage.cost", self.steps, self.stage, mpc.discount),
            Costs("terminal.cost", range(mpc.horizon, mpc.horizon + 1), self.terminal),
            Costs("ridge.cost", self.steps, self._ridge(), mpc.discount),
            Costs("limit.cost", self.ahead, self._state_limits() * weights.limit_price),
            Costs("rule.cost", self.steps, self._hard_rules(elastic) * weights.limit_price),
        ]
        return Problem(
            variables=list(self.variables.values()),
            rows=list(self.rows.values()),
            costs=[cost for cost in costs if cost.body.terms],
            cost_scale=weights.cost_scale,
            get_data_range=self.design.usual,
        )

    def _need_room(self, each_step: Iterable[Poly]) -> None:
        if sum(len(poly.terms) for poly in each_step) * len(self.steps) > MAX_NONZEROS:
            raise InputError(
                f"mpc.horizon: the problem would hold over {MAX_NONZEROS:,} coefficients. "
                "Shorten the horizon or split the plant."
            )

    def _declare(self) -> None:
        for name, entries in compute_variable_bounds(self.design).items():
            steps = self.ahead if name in self.plant.states else self.steps
            self.variables[name] = Variables(name, steps, entries)

    def _row(
        self, name: str, steps: range, body: Poly, equality: bool = False, rule: str = ""
    ) -> None:
        row = Row(body, equality, self.sizes.of_affine(body), rule)
        self.rows.setdefault(name, Rows(name, steps)).entries.append(row)

    def _above(
        self, name: str, steps: range, pieces: list[Poly], floor: float = 0.0, excess_of: str = ""
    ) -> Poly:
        """A new variable of the family `name`, at or above `floor` and each of `pieces`."""
        family = self.variables.setdefault(name, Variables(name, steps, excess_of=excess_of))
        helper = Poly.of(Symbol(name, len(family.entries), 0))
        scale = max(map(self.sizes.of_affine, pieces))
        nominal = floor if excess_of else max(floor, *map(self.sizes.compute_nominal, pieces))
        family.entries.append(Bounds(floor, math.inf, scale, nominal))
        for piece in pieces:
            self._row(f"{name}.rows", steps, piece - helper)
        return helper

    def _rewriter(self, owner: str, steps: range) -> Rewriter:
        return Rewriter(
            self.design,
            lambda *bound: self._above(f"{owner}.helper", steps, *bound),
            lambda symbol: self.variables[symbol.name].entries[symbol.entry].offset,
        )

    def _dynamics(self) -> None:
        design, biased = self.design, set(self.design.fit.observer.biased())

        def identified(symbol: Symbol) -> Symbol | float:
            value = None if symbol.name in self.plant.parameters else design.number(symbol)
            return symbol if value is None else value

        for name, span in spans(self.plant.states).items():
            remedy = "Keep it linear in planned variables; a nonlinear form may go in `replay`."
            with _explained(f"dynamics.{name}", remedy):
                for entry, value in enumerate(design.equations.dynamics[name]):
                    value = self._rewriter(name, self.steps).affine(value.substitute(identified))
                    if span.start + entry in biased:
                        value += Poly.of(Symbol(bias_name(name), entry))
                    body = Poly.of(Symbol(name, entry, 1)) - value
                    self._row(f"{name}.dynamics", self.steps, body, equality=True)

    def _rates(self) -> None:
        for name, action in self.plant.actions.items():
            rates = np.broadcast_to(action.rate, action.width)
            for entry in np.flatnonzero(np.isfinite(rates)).tolist():
                now, before = (Poly.of(Symbol(name, entry, step)) for step in (0, -1))
                # A read-back value outside the limits must not put rate and limits at odds.
                lower, upper, *_ = self.variables[name].entries[entry]
                first = apply("maximum", before, lower) if lower > -math.inf else before
                first = apply("minimum", first, upper) if upper < math.inf else first
                for sign in (1, -1):
                    self._row(f"{name}.first_rate", range(1), (now - first) * sign - rates[entry])
                    self._row(f"{name}.rate", self.steps[1:], (now - before) * sign - rates[entry])

    def _cost(self, key: str, steps: range, cost: Poly) -> Poly:
        remedy = "The MPC must be a convex QP; only the formula under [cost] may take any form."
        with _explained(f"mpc.{key}", remedy):
            try:
                return self._rewriter(key, steps).cost(cost)
            except NotConvexError:
                for term in summands(parse(getattr(self.plant.mpc, key))):
                    value = total(evaluate(term, self.design.equations.lookup).flat)
                    try:
                        self._rewriter(key, steps).cost(value)
                    except NotConvexError as error:
                        raise NotConvexError(
                            f"the term {quote(term)} is not convex: {error}"
                        ) from None
                raise

    def _rules(self) -> Poly:
        """Lower the constraints, and return the soft ones' penalties."""
        penalties = []
        for name, constraint in self.plant.constraints.items():
            rewriter, entries = self._rewriter(name, self.steps), []
            place = f"constraints.{name}: the rule {quote(parse(constraint.rule))} is not convex"
            with _explained(place, "Write it with linear terms, abs, pos and maximum."):
                for part in self.design.equations.rules[name]:
                    rewrite = rewriter.affine if part.equality else rewriter.piecewise
                    entries += [(rewrite(entry), part.equality) for entry in part.entries]
            if any(b.number and (equality or b.number > 0) for b, equality in entries):
                raise InputError(f"constraints.{name}: its constants alone break it. Mend them.")
            entries = [(body, equality) for body, equality in entries if body.number is None]
            if constraint.penalty is None:
                self.hard[name] = entries
            else:
                excess = [self._above(f"{name}.excess", self.steps, _sides(*e)) for e in entries]
                penalties.append(total(excess) * constraint.penalty)
        return total(penalties)

    def _hard_rules(self, elastic: bool) -> Poly:
        """Add the hard rules, and return how far the elastic form breaks them."""
        excesses = []
        for name, entries in self.hard.items():
            for body, equality in entries:
                if elastic:
                    excesses.append(
                        self._excess(f"{name}.excess", self.steps, _sides(body, equality), name)
                    )
                else:
                    self._row(f"{name}.rule", self.steps, body, equality, rule=name)
        return total(excesses) * _RULES_OUTRANK_LIMITS

    def _state_limits(self) -> Poly:
        excesses = []
        for name, state in self.plant.states.items():
            for entry, (lower, upper) in enumerate(zip(*state.limits((state.width,)), strict=True)):
                value = Poly.of(Symbol(name, entry, 0))
                sides = [-value + lower] * bool(lower > -math.inf) + [value - upper] * bool(
                    upper < math.inf
                )
                if sides:
                    excesses.append(
                        self._excess(f"{name}.overrun", self.ahead, sides, f"{name} limits")
                    )
        return total(excesses)

    def _excess(self, name: str, steps: range, sides: list[Poly], of: str) -> Poly:
        """How far `sides` rise above zero, in working ranges."""
        excess = self._above(name, steps, sides, excess_of=of)
        return excess * (1 / self.sizes.of_affine(excess))

    def _ridge(self) -> Poly:
        return total(
            apply("square", Poly.of(Symbol(name, entry, 0)) - centre) * weights[entry]
            for name, weights in self.weights.ridge.items()
            for entry, centre in enumerate(self.weights.centre[name])
        )


def _sides(body: Poly, equality: bool) -> list[Poly]:
    return [body, -body] if equality else [body]


@contextmanager
def _explained(place: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except NotConvexError as error:
        raise InputError(f"{place}: {error}. {remedy}") from None
