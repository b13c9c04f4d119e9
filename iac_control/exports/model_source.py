"""`model.py`: the MPC as readable Pyomo source, under the plant file's own names.

Only validated names and numbers are written as code. Free text goes in through `repr`.
"""

import inspect
from pprint import pformat
from types import SimpleNamespace

import numpy as np

from iac_control.exports import standalone
from iac_control.exports.printer import Printer, number
from iac_control.plant.algebra import Symbol
from iac_control.plant.equations import bias_name
from iac_control.plant.inputs import inputs_of
from iac_control.plant.layout import CLOCK
from iac_control.runtime import pyomo_functions
from iac_control.runtime.pyomo_parts import Part, Parts

_HEADER = '''"""An MPC exported by iac-control. It needs Pyomo and, to solve, the ipopt executable.

    m = build_model()
    set_inputs(m, {name: value, ...}, time)
    actions = solve(m)

Step k = 0 is now, and entries of vectors count from 0. Unlike iac_control.Controller, this model
keeps no history, makes no forecasts and does not relax its hard rules.
"""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from itertools import product
from typing import Any
from zoneinfo import ZoneInfo

import pyomo.environ as pyo
from pyomo.core.expr import NPV_Expr_ifExpression, replace_expressions
'''
_ABOUT_COSTS = {
    "stage.cost": "The stage cost and soft rules' penalties. Helpers bound abs, pos and maximum.",
    "terminal.cost": "The terminal cost.",
    "ridge.cost": "A small ridge, which makes the optimum unique.",
    "limit.cost": "The price of passing a state's limit.",
    "rule.cost": "The price of breaking a hard rule, where none can be kept.",
}


def model_source(parts: Parts) -> str:
    body = "\n".join(_Builder(parts).lines())
    called = [
        f
        for name, f in inspect.getmembers(pyomo_functions, inspect.isfunction)
        if f"{name}(" in body
    ]
    own = sorted(
        inspect.getmembers(standalone, lambda member: inspect.getmodule(member) is standalone),
        key=lambda f: f[1].__code__.co_firstlineno,
    )
    functions = [inspect.getsource(function) for function in [*(f for _, f in own), *called]]
    return "\n\n".join([_HEADER + "\n" + _tables(parts), body + "\n", *functions])


def run_source(source: str) -> SimpleNamespace:
    """The functions of source that `model_source` has just written. Never give it a file's."""
    names: dict[str, object] = {}
    exec(compile(source, "model.py", "exec"), names)
    return SimpleNamespace(**names)


def _tables(parts: Parts) -> str:
    design, plant = parts.design, parts.design.plant
    attributes = {part.name: part.attribute for part in parts.known}
    inputs = {
        entry.name: (attributes[name], entry.role, *((1, *entry.shape)[-2:]))
        for entry in inputs_of(design)
        if (name := bias_name(entry.variable) if entry.role == "bias" else entry.variable)
        in attributes
        and entry.role != "clock"
    }
    clock: dict[str, object] = {n: (unit, range(count)) for n, (unit, count) in CLOCK.items()}
    for name, parameter in plant.parameters.items():
        if parameter.period:
            clock[name] = (plant.sample_time, design.values[name].tolist())
    clock_input = next((entry.name for entry in inputs_of(design) if entry.role == "clock"), None)
    followed = {attributes[name]: slots for name, slots in clock.items() if name in attributes}
    variable_scaling = {
        parts.names[family.name]: [(bounds.offset, bounds.scale) for bounds in family.entries]
        for family in parts.problem.variables
    }
    constraint_scales = {
        parts.names[family.name]: [row.scale for row in family.entries]
        for family in parts.problem.rows
    }
    return "\n".join(
        [
            f"PLANT = {plant.name!r}",
            f"SAMPLE_TIME = {number(plant.sample_time)}  # seconds",
            f"TIMEZONE = {plant.timezone!r}",
            f"CLOCK_INPUT = {clock_input!r}",
            f"STEPS = {range(-design.layout.lags, plant.mpc.horizon + 1)}",
            f"ACTIONS = {[parts.names[name] for name in plant.actions]!r}",
            "# Each input's Param, its role, and its rows and their size.",
            f"INPUTS = {_literal(inputs)}",
            "# Params that follow the clock: the seconds in a slot, and the value in each slot.",
            f"CLOCK = {_literal(followed)}",
            "# The model is in plant units. `solve` passes (variable - offset) / scale to Ipopt,",
            "# and divides the constraints and the cost by their scales. Lists go by entry.",
            f"VARIABLE_SCALING = {_literal(variable_scaling)}",
            f"CONSTRAINT_SCALES = {_literal(constraint_scales)}",
            f"COST_SCALE = {number(parts.problem.cost_scale)}\n",
        ]
    )


def _literal(value: object, indent: str = "    ") -> str:
    text = pformat(value, width=96 - len(indent), compact=True, sort_dicts=False)
    return text if len(text) < 60 else f"(\n{text}\n)".replace("\n", f"\n{indent}")[:-5] + ")"


class _Builder:
    def __init__(self, parts: Parts) -> None:
        self.parts, self.problem, self.plant = parts, parts.problem, parts.design.plant
        self.by_name = {part.name: part for part in [*parts.known, *parts.variables]}
        known = {part.name: part for part in parts.known}
        self.joined = {
            part.name: known[part.name] for part in parts.variables if part.name in known
        }
        self.printer = Printer(self._symbol)

    def lines(self) -> list[str]:
        lines = ["def build_model() -> pyo.ConcreteModel:", "    m = pyo.ConcreteModel(name=PLANT)"]
        learned = [part for part in self.parts.known if part.name in self.plant.parameters]
        sections = {
            "Learned parameters.": [self._param(part) for part in learned],
            "Measurements and forecasts, at their usual values.": [
                self._param(part)
                for part in self.parts.known
                if part.name not in self.plant.parameters
            ],
            "The plan.": [self._variable(part) for part in self.parts.variables],
            "What is known and what is planned, on one line of time.": [
                f"    {name} = {{**m.{known.attribute}, **m.{name}}}"
                for known in self.joined.values()
                for name in [self.parts.names[known.name]]
            ],
        }
        for title, section in sections.items():
            lines += ["", f"    # {title}", *section] if section else []
        return [*lines, *self._rows(), *self._objective(), "    return m"]

    def _unit(self, part: Part) -> str:
        entry = {**self.plant.variables, **self.plant.parameters}.get(part.name)
        return f"  # in {entry.unit!r}" if entry and entry.unit else ""

    def _param(self, part: Part) -> str:
        values = np.ravel(np.asarray(part.values))
        first = values[: int(np.prod(part.shape))].tolist()
        repeats = len(values) // len(first)
        listed = _literal(values.tolist(), " " * 8)
        if repeats > 1 and first * repeats == values.tolist():
            listed = f"{_literal(first, ' ' * 8)} * {repeats}"
        arguments = ", ".join([listed, *map(str, part.axes)])
        return f"    m.{part.attribute} = _param({arguments}){self._unit(part)}"

    def _variable(self, part: Part) -> str:
        arguments, bounds = list(map(str, part.axes)), self.parts.bounds(part)
        if len(set(bounds)) > 1:
            arguments.append(f"bounds=lambda m, k, i: {_literal(bounds, ' ' * 8)}[i]")
        elif bounds[0] != (None, None):
            arguments.append(f"bounds={bounds[0]}")
        return f"    m.{part.attribute} = pyo.Var({', '.join(arguments)}){self._unit(part)}"

    def _symbol(self, symbol: Symbol) -> str:
        part, step = self.by_name[symbol.name], symbol.step
        index = [str(place) for place in np.unravel_index(symbol.entry, part.shape)]
        if step is not None:
            index.insert(0, f"k {'+' if step > 0 else '-'} {abs(step)}" if step else "k")
        name = part.attribute if symbol.name in self.joined else f"m.{part.attribute}"
        return f"{name}[{', '.join(index)}]" if index else name

    def _rows(self) -> list[str]:
        lines = []
        for family in self.problem.rows:
            name = f"m.{self.parts.names[family.name]}"
            lines += ["", f"    {name} = pyo.Constraint(pyo.Any)", f"    for k in {family.steps}:"]
            for place, row in enumerate(family.entries):
                lines += self.printer.assignment(f"{name}[k, {place}]", row, " " * 8)
        return lines

    def _objective(self) -> list[str]:
        lines, sums = [], []
        for cost in self.problem.costs:
            name = f"m.{self.parts.names[cost.name]}"
            lines += [
                "",
                f"    # {_ABOUT_COSTS[cost.name]}",
                f"    {name} = pyo.Expression({cost.steps})",
            ]
            lines += [
                f"    for k in {cost.steps}:",
                *self.printer.assignment(f"{name}[k]", cost.body, " " * 8),
            ]
            weight = "" if cost.discount == 1 else f"{cost.discount!r}**k * "
            sums.append(f"sum({weight}{name}[k] for k in {name})")
        total = "\n        + ".join(sums) or "0"
        return [*lines, "", "    m.objective = pyo.Objective(", f"        expr={total}", "    )"]
