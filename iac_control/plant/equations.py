"""A plant's formulas as polynomials in its variables, at the present step."""

import ast
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

import numpy as np

from iac_control.errors import InputError, at, suggest
from iac_control.plant import arrays
from iac_control.plant.algebra import Poly, Symbol, symbols_of, total
from iac_control.plant.continuous import discretise
from iac_control.plant.expression import Comparison, comparisons, evaluate, parse
from iac_control.plant.fit import MAX_LAG, Arx
from iac_control.plant.spec import CLOCK_NAMES, Plant
from iac_control.plant.transfer import given_model


def model_name(state: str) -> str:
    """The hidden parameter that holds an identified state's offsets and coefficients."""
    return f"{state}.model"


def bias_name(state: str) -> str:
    """The hidden quantity that holds the estimated error of a state's dynamics."""
    return f"{state}.bias"


@dataclass(frozen=True)
class Equations:
    dynamics: dict[str, list[Poly]]
    """Each state's next value, as the MPC predicts it."""
    replay: dict[str, list[Poly]]
    """Each state's next value, as replay steps it."""
    rules: dict[str, list[Comparison]]
    stage: Poly
    terminal: Poly
    cost: Poly | None
    """The true cost, unless it is a logged column."""
    lookup: Callable[[str], np.ndarray]
    """The value of any name of the plant file."""

    def everything(self) -> list[Poly]:
        return [
            *(
                poly
                for table in (self.dynamics, self.replay)
                for row in table.values()
                for poly in row
            ),
            *(poly for rule in self.rules.values() for part in rule for poly in part.entries),
            self.stage,
            self.terminal,
            self.cost or Poly(),
        ]


def read_equations(plant: Plant, models: Mapping[str, list[Arx]]) -> Equations:
    """Evaluate every formula. A state that awaits identification stays where it is."""
    reader = _Reader(plant)
    dynamics, replay = discretise(reader.derivatives()), {}
    for name, entry in plant.dynamics.items():
        with at(f"dynamics.{name}"):
            if entry.next:
                dynamics[name] = reader.next_value(name, entry.next)
            elif name in models:
                dynamics[name] = _identified(name, models[name])
            elif entry.response:
                dynamics[name] = [_written_out(model) for model in given_model(plant, name)]
            elif entry.identify is not None:
                dynamics[name] = list(reader.lookup(name).flat)
            replay[name] = reader.next_value(name, entry.replay) if entry.replay else dynamics[name]
            reader.refuse(
                replay[name],
                lambda symbol: symbol.name in plant.auxiliary,
                "is auxiliary, so logs do not hold it. Add `replay`, the next value in terms of "
                "states, actions and signals.",
            )
    rules = {}
    for name, constraint in plant.constraints.items():
        with at(f"constraints.{name}"):
            rules[name] = comparisons(parse(constraint.rule), reader.lookup)
            reader.check_steps([poly for part in rules[name] for poly in part.entries])
    with at("mpc.stage"):
        stage = reader.scalar(plant.mpc.stage)
    with at("mpc.terminal"):
        terminal = reader.terminal(plant.mpc.terminal or "0")
    with at("cost.formula"):
        cost = reader.true_cost(plant.cost.formula) if plant.cost.formula else None
    return Equations(
        dynamics={name: dynamics[name] for name in plant.states},
        replay={name: replay[name] for name in plant.states},
        rules=rules,
        stage=stage,
        terminal=terminal,
        cost=cost,
        lookup=reader.lookup,
    )


def _sources(model: Arx) -> list[Poly]:
    return [Poly.of(1), *(Poly.of(Symbol(r.name, r.entry, -r.lag)) for r in model.regressors)]


def _written_out(model: Arx) -> Poly:
    weights = [model.offset, *model.coefficients]
    return total(source * w for w, source in zip(weights, _sources(model), strict=True))


def _identified(state: str, models: list[Arx]) -> list[Poly]:
    rows, position = [], 0
    for model in models:
        sources = _sources(model)
        weights = [Poly.of(Symbol(model_name(state), position + i)) for i in range(len(sources))]
        rows.append(total(w * source for w, source in zip(weights, sources, strict=True)))
        position += len(sources)
    return rows


class _Reader:
    """Holds the plant's names, and knows which of them each kind of formula may use."""

    def __init__(self, plant: Plant) -> None:
        self.plant = plant
        self.names = {name: arrays.symbols(name, (), 0) for name in CLOCK_NAMES}
        for name, variable in plant.variables.items():
            self.names[name] = arrays.symbols(name, variable.shape, 0)
        for name, value in plant.constants.items():
            self.names[name] = arrays.array(value)
        for name in plant.parameters:
            varies = len(plant.slots(name))
            shape = plant.initial(name).shape[varies:]
            self.names[name] = arrays.symbols(name, shape, 0 if varies else None)
        self._define()

    def _define(self) -> None:
        trees = {}
        for name, text in self.plant.define.items():
            with at(f"define.{name}"):
                trees[name] = parse(text)
        needs = {name: [n for n in _names_in(tree) if n in trees] for name, tree in trees.items()}
        try:
            order = list(TopologicalSorter(needs).static_order())
        except CycleError as error:
            cycle = error.args[1][::-1]
            raise InputError(
                f"define.{cycle[0]}: it needs itself ({' -> '.join(cycle)}). Break the circle."
            ) from None
        for name in order:
            with at(f"define.{name}"):
                self.names[name] = evaluate(trees[name], self.lookup)

    def lookup(self, name: str) -> np.ndarray:
        if name not in self.names:
            known = [*self.names, *self.plant.define]
            raise InputError(f"this name is not declared. {suggest(name, known)}")
        return self.names[name]

    def refuse(self, polys: Iterable[Poly], wrong: Callable[[Symbol], bool], cause: str) -> None:
        for symbol in symbols_of(polys):
            if wrong(symbol):
                raise InputError(f"{symbol.name!r} {cause}")

    def check_steps(self, polys: list[Poly]) -> None:
        self.refuse(
            polys,
            lambda s: (s.step or 0) > (s.name in self.plant.states or s.name in self.plant.signals),
            "is used ahead of time. next() takes a state or a signal, one sample ahead.",
        )
        self.refuse(
            polys, lambda s: (s.step or 0) < -MAX_LAG, f"is used over {MAX_LAG:,} samples back."
        )
        self.refuse(
            polys,
            lambda s: self._per_stage(s) and s.step != 0,
            "has one value for each horizon step, so it has no past. Take it out of prev().",
        )

    def _per_stage(self, symbol: Symbol) -> bool:
        parameter = self.plant.parameters.get(symbol.name)
        return parameter is not None and parameter.vary == "stage"

    def scalar(self, text: str) -> Poly:
        value = evaluate(parse(text), self.lookup)
        if value.size != 1:
            raise InputError(f"a cost is one number, not shape {list(value.shape)}. Use sum().")
        self.check_steps([value.item()])
        return value.item()

    def next_value(self, state: str, text: str) -> list[Poly]:
        value, size = evaluate(parse(text), self.lookup), self.plant.states[state].width
        if value.size != size or value.ndim > 1:
            raise InputError(
                f"the expression has shape {list(value.shape)} and the state has size {size}. "
                "Make them equal."
            )
        self.refuse(
            value.flat,
            lambda s: s.step == 1 and s.name in self.plant.states,
            "is in next(). Write its value out.",
        )
        self.check_steps(list(value.flat))
        return list(value.flat)

    def derivatives(self) -> dict[str, list[Poly]]:
        """The rate of change per sample of each state that has one."""
        found = {}
        for name, entry in self.plant.dynamics.items():
            if entry.derivative and entry.per:
                with at(f"dynamics.{name}"):
                    rates = self.next_value(name, entry.derivative)
                found[name] = [rate * (self.plant.sample_time / entry.per) for rate in rates]
        return found

    def terminal(self, text: str) -> Poly:
        cost = self.scalar(text)
        self.refuse(
            [cost],
            lambda s: (
                s.step == 1 or self._per_stage(s) or (s.name in self.plant.moves and not s.step)
            ),
            "has no value at the horizon's end. Use states, signals or prev().",
        )
        return cost

    def true_cost(self, text: str) -> Poly:
        cost = self.scalar(text)
        self.refuse(
            [cost],
            lambda s: s.name in self.plant.parameters or s.name in self.plant.auxiliary,
            "is learned or planned, so it cannot be part of what the plant really pays. "
            "Use states, actions, signals and constants.",
        )
        return cost


def _names_in(tree: ast.expr) -> list[str]:
    called = {id(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)}
    return [n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and id(n) not in called]
