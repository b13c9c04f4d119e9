"""The lowered MPC: families of variables, rows and costs that repeat along the horizon."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from iac_control.plant.algebra import Poly, Symbol
from iac_control.plant.functions import Range


class Bounds(NamedTuple):
    lower: float
    upper: float
    scale: float
    nominal: float = 0.0

    @property
    def offset(self) -> float:
        """The solvers work on (value - offset) / scale.

        A variable within one scale of zero is not shifted, so that a constraint such as
        `move <= helper` keeps the zero right-hand side that variable splitting requires.
        """
        return self.nominal if abs(self.nominal) > self.scale else 0.0


class Row(NamedTuple):
    """`body == 0` or `body <= 0`, with `body` affine in the variables."""

    body: Poly
    equality: bool
    scale: float
    rule: str = ""
    """The hard rule that the row belongs to, if any."""


@dataclass(frozen=True)
class Variables:
    name: str
    steps: range
    entries: list[Bounds] = field(default_factory=list)
    excess_of: str = ""
    """The rule or limit whose violation these variables measure, if any."""


@dataclass(frozen=True)
class Rows:
    name: str
    steps: range
    entries: list[Row] = field(default_factory=list)


@dataclass(frozen=True)
class Costs:
    """The sum over `steps` of discount ** step * body."""

    name: str
    steps: range
    body: Poly
    discount: float = 1.0


@dataclass(frozen=True)
class Unrolled:
    """The whole horizon written out. Symbols that are not variables are data."""

    variables: dict[Symbol, Bounds]
    rows: list[tuple[int, Row]]
    """Each row with its horizon step."""
    costs: list[Poly]
    cost_scale: float
    get_data_range: Callable[[Symbol], Range]


@dataclass(frozen=True)
class Problem:
    """Symbols' steps count from the step at which a row or cost applies."""

    variables: list[Variables]
    rows: list[Rows]
    costs: list[Costs]
    cost_scale: float
    get_data_range: Callable[[Symbol], Range]
    """Returns the range of a signal or parameter in ordinary operation, for scaling."""

    def unknowns(self) -> dict[Symbol, Bounds]:
        """Every variable of the horizon, in the order of time."""
        found = {
            Symbol(family.name, entry, step): bounds
            for family in self.variables
            for step in family.steps
            for entry, bounds in enumerate(family.entries)
        }
        return dict(sorted(found.items(), key=lambda item: item[0].step or 0))

    def unroll(self, number: Callable[[Symbol], float | None] = lambda _: None) -> Unrolled:
        """Write out the horizon, with the symbols that `number` knows replaced by their values."""

        def at_step(poly: Poly, step: int) -> Poly:
            def place(symbol: Symbol) -> Symbol | float:
                value = number(symbol := symbol.shifted(step))
                return symbol if value is None else value

            return poly.substitute(place)

        rows = [
            (step, row._replace(body=at_step(row.body, step)))
            for family in self.rows
            for step in family.steps
            for row in family.entries
        ]
        costs = [
            at_step(family.body, step) * family.discount**step
            for family in self.costs
            for step in family.steps
        ]
        return Unrolled(self.unknowns(), rows, costs, self.cost_scale, self.get_data_range)
