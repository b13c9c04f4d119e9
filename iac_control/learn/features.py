"""The critic's state-only terms, written in the plant file's own language."""

import math
from collections.abc import Iterable
from itertools import combinations_with_replacement

from iac_control.plant.algebra import Poly, Symbol
from iac_control.plant.design import Design
from iac_control.plant.expression import evaluate, parse
from iac_control.plant.program import Program
from iac_control.plant.spec import label

STATE_COST = "the true cost's terms that hold no move"
_MOST_CROSSED = 10  # with more inputs than this, only squares are added, not all products


def state_terms(design: Design) -> list[str]:
    plant, inputs, lagged = design.plant, [], []
    for name, variable in {**plant.states, **plant.signals, **plant.actions}.items():
        typical = design.fit.typical[name]
        for entry, (mean, scale) in enumerate(zip(typical.mean, typical.scale, strict=True)):
            standard = f"({label(name, variable, entry)} - {mean:.6g}) / {scale / 4:.6g}"
            if name not in plant.actions:
                inputs.append(standard)
            if design.depth.get(name):
                lagged.append(f"prev({standard})")
    crossed = len(inputs) <= _MOST_CROSSED
    pairs = (
        combinations_with_replacement(inputs, 2) if crossed else zip(inputs, inputs, strict=True)
    )
    terms = ["1", STATE_COST, *inputs, *lagged, *(f"({a}) * ({b})" for a, b in pairs)]
    if design.uses_clock:
        for angle in [
            f"{math.tau / 24:.9f} * (hour + minute / 60)",
            f"{math.tau / 168:.9f} * (24 * weekday + hour)",
        ]:
            terms += [f"{wave}({n} * {angle})" for n in (1, 2, 3) for wave in ("sin", "cos")]
    return terms


def term_program(design: Design, terms: Iterable[str]) -> Program:
    def is_move(symbol: Symbol) -> bool:
        return symbol.step == 1 or (symbol.step == 0 and symbol.name in design.plant.moves)

    equations = design.equations
    state_cost = (equations.cost or Poly()).split(is_move).get((), Poly())
    polys = [
        state_cost if term == STATE_COST else evaluate(parse(term), equations.lookup).item()
        for term in terms
    ]
    return Program(polys, design.layout)
