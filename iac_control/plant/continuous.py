"""Continuous state-space models, discretised exactly for inputs that are held over a sample."""

from collections.abc import Mapping

import numpy as np
from scipy import linalg

from iac_control.errors import InputError
from iac_control.plant.algebra import Poly, Symbol, total


def discretise(derivatives: Mapping[str, list[Poly]]) -> dict[str, list[Poly]]:
    """The next values of states whose rates of change, per sample, are dx/dt = A x + held."""
    states = [Symbol(n, entry, 0) for n, rows in derivatives.items() for entry in range(len(rows))]
    places, size = {state: place for place, state in enumerate(states)}, len(states)
    if not size:
        return {}
    generator, held = np.eye(2 * size, k=size), []
    for row, (name, entry, _) in enumerate(states):
        parts = derivatives[name][entry].split(places.__contains__)
        held.append(parts.pop((), Poly()))
        for (factor, *others), weight in parts.items():
            if others or not isinstance(factor, Symbol) or weight.number is None:
                raise InputError(
                    f"dynamics.{name}: in `derivative`, a state may only be multiplied by numbers "
                    "and constants. Write a model with parameters or other products in `next`."
                )
            generator[row, places[factor]] = weight.number
    with np.errstate(all="ignore"):
        steps = linalg.expm(generator)[:size]
    sources = [*map(Poly.of, states), *held]
    following: dict[str, list[Poly]] = {name: [] for name in derivatives}
    for state, weights in zip(states, steps, strict=True):
        if not np.all(np.abs(weights) < 1e12):
            raise InputError(
                f"dynamics.{state.name}: `derivative` grows without bound within one sample. "
                "Check its signs, and the unit of time in `per`."
            )
        terms = zip(sources, weights.tolist(), strict=True)
        following[state.name].append(total(source * weight for source, weight in terms))
    return following
