"""The components of a plant's Pyomo model: their names, their indices and their first values.

The controller's model and the bundle's `model.py` are both written from this one description.
"""

import builtins
import math
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pyomo.core as pyo

from iac_control.plant.algebra import Symbol, symbols_of
from iac_control.plant.design import Design
from iac_control.plant.equations import bias_name
from iac_control.plant.functions import FUNCTIONS
from iac_control.plant.inputs import unused
from iac_control.plant.problem import Problem
from iac_control.plant.spec import CLOCK_NAMES

Index = tuple[int, ...]
_OWN_WORDS = ("m", "k", "pyo", "objective", "PLANT")


@dataclass(frozen=True)
class Part:
    """A `Var` or a mutable `Param`, indexed by the step, if it has steps, and then by `shape`."""

    name: str
    """The name that symbols carry."""
    attribute: str
    steps: range | None
    shape: tuple[int, ...]
    values: np.ndarray | None = None
    """A `Param`'s first values, steps first. A `Var` has none."""

    @property
    def axes(self) -> list[range]:
        return [*([] if self.steps is None else [self.steps]), *map(range, self.shape)]

    def entries(self) -> list[tuple[Index, Symbol]]:
        places = list(enumerate(product(*map(range, self.shape))))
        if self.steps is None:
            return [(index, Symbol(self.name, entry)) for entry, index in places]
        return [
            ((step, *index), Symbol(self.name, entry, step))
            for step in self.steps
            for entry, index in places
        ]


class Parts:
    def __init__(self, design: Design, problem: Problem) -> None:
        self.design, self.problem, plant = design, problem, design.plant
        taken = {*dir(pyo.ConcreteModel()), *dir(builtins), *FUNCTIONS, *_OWN_WORDS}
        families: list[Any] = [*problem.variables, *problem.rows, *problem.costs]
        own = [*plant.variables, *plant.parameters, *CLOCK_NAMES, *(f.name for f in families)]
        self.names = {name: unused(name.replace(".", "_"), taken) for name in dict.fromkeys(own)}
        self._taken = taken
        self.variables = [
            Part(f.name, self.names[f.name], f.steps, self._shape(f.name, len(f.entries)))
            for f in problem.variables
        ]
        self.known = self._known()

    def _shape(self, name: str, count: int) -> tuple[int, ...]:
        variable = self.design.plant.variables.get(name)
        return (count,) if variable is None else variable.shape

    def _known(self) -> list[Part]:
        design, plant, parts = self.design, self.design.plant, []
        reach = self._reach()
        for name, variable in plant.variables.items():
            first, last = reach.get(name, (0, 0))
            steps, attribute = range(first, last + 1), self.names[name]
            if name not in plant.signals:
                is_state = name in plant.states
                steps = range(first, int(is_state))
                role = "measured" if is_state else "applied"
                attribute = unused(f"{name}_{role}", self._taken)
            if steps:
                values = np.tile(design.means([name]), len(steps))
                parts.append(Part(name, attribute, steps, variable.shape, values))
            if bias_name(name) in reach:
                attribute = unused(f"{name}_bias", self._taken)
                zeros = np.zeros(variable.width)
                parts.append(Part(bias_name(name), attribute, None, variable.shape, zeros))
        for name in CLOCK_NAMES:
            if name in reach:
                steps = range(reach[name][0], reach[name][1] + 1)
                parts.append(Part(name, self.names[name], steps, (), np.zeros(len(steps))))
        for name, value in design.values.items():
            span, shape = None, value.shape
            if plant.slots(name):
                first, last = reach.get(name, (0, 0))
                span, shape = range(first, last + 1), shape[1:]
                value = value.take(span, axis=0, mode="wrap")
            parts.append(Part(name, self.names[name], span, shape, value.ravel()))
        return parts

    def _reach(self) -> dict[str, tuple[int, int]]:
        """The first and last step at which each name is used."""
        reach: dict[str, tuple[int, int]] = {}
        uses = [(rows.steps, [row.body for row in rows.entries]) for rows in self.problem.rows]
        for steps, polys in [*uses, *((cost.steps, [cost.body]) for cost in self.problem.costs)]:
            for name, _, step in symbols_of(polys) if steps else ():
                first, last = reach.get(name, (0, 0))
                reach[name] = min(first, steps[0] + (step or 0)), max(last, steps[-1] + (step or 0))
        return reach

    def bounds(self, part: Part) -> list[tuple[float | None, float | None]]:
        """For each entry of a `Var`, its bounds as Pyomo takes them."""
        (family,) = (family for family in self.problem.variables if family.name == part.name)
        return [
            (lower if lower > -math.inf else None, upper if upper < math.inf else None)
            for lower, upper, *_ in family.entries
        ]


def component_data(model: pyo.ConcreteModel, part: Part) -> dict[Symbol, Any]:
    """The model's own object for each of a part's symbols."""
    component = getattr(model, part.attribute)
    return {symbol: component[index] if index else component for index, symbol in part.entries()}
