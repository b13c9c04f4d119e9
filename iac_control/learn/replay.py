"""Trying other actions on the past: the fitted model, with the log's signals and residuals."""

from dataclasses import dataclass, replace

import numpy as np

from iac_control.errors import InputError
from iac_control.model.estimator import Estimator, plant_model
from iac_control.model.parameters import Ensemble
from iac_control.model.tape import Tape
from iac_control.plant.algebra import Poly, Symbol, symbols_of
from iac_control.plant.backend import NUMPY, Array, Backend
from iac_control.plant.design import Design
from iac_control.plant.layout import Situation
from iac_control.plant.program import Program
from iac_control.plant.spec import label, labels, stacked

_GRACE = 1e-3  # of a range: a limit missed by less counts as kept
_SAMPLE = 2_000


def thinned(rows: np.ndarray) -> np.ndarray:
    """Enough of `rows`, evenly spread, for any statistic."""
    return rows[:: -(-len(rows) // _SAMPLE)]


@dataclass(frozen=True)
class Rollouts:
    """A batch of replays in progress."""

    known: Situation
    """What the controller knows."""
    actual: Array
    """The plant's states with their lags."""
    rows: np.ndarray
    """The log's row that supplies each one's signals and residuals."""
    members: np.ndarray
    """The model of the ensemble that each one runs on."""

    def __getitem__(self, picked: np.ndarray) -> Rollouts:
        return type(self)(*(part[picked] for part in vars(self).values()))


@dataclass(frozen=True)
class Step:
    after: Rollouts
    cost: Array
    excess: Array
    """For each limit and hard rule, by how many working ranges it is broken."""


class Replay:
    def __init__(self, tape: Tape, ensemble: Ensemble) -> None:
        self.tape, self.ensemble, design = tape, ensemble, tape.design
        self._model, self._estimator = plant_model(design), Estimator(design)
        excesses = _excesses(design)
        self.limits = [name for name, _ in excesses]
        bounds = [stacked(design.plant.states, key) for key in ("min", "max")]
        self.state_limit_count = int(np.isfinite(bounds).sum())
        """The states' limits come first among `limits`, before the hard rules."""
        self._outcome = Program(
            [design.equations.cost or Poly(), *(poly for _, poly in excesses)], design.layout
        )

    def residuals(self, rows: np.ndarray, members: np.ndarray | int = 0) -> np.ndarray:
        parameters = self.ensemble.vectors[np.broadcast_to(members, rows.shape)]
        predicted = self._model(self.tape.acted(rows), parameters)
        return (self.tape.states[rows + 1] - predicted) * self.tape.is_inexact

    def start(self, rows: np.ndarray, members: np.ndarray | int = 0) -> Rollouts:
        actual = self.tape.history(rows).states
        return Rollouts(self.tape.situations(rows), actual, rows, members + np.zeros_like(rows))

    def logged(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cost and the excess of logged transitions."""
        tape = self.tape
        acted = tape.acted(rows)
        states = NUMPY.concat([acted.states, tape.states[rows + 1, None]])
        cost, excess = self._charge(replace(acted, states=states), NUMPY)
        if len(wrong := rows[~np.isfinite(cost)]):
            columns = [*labels(tape.design.plant.states), *labels(tape.design.plant.actions)]
            values = np.r_[tape.states[wrong[0]], tape.log.actions[wrong[0]]]
            row = ", ".join(map("{} = {:g}".format, columns[:8], values, strict=True))
            raise InputError(
                f"cost.formula: it is not finite in the logged row with {row}. Guard its "
                "divisions, roots and logarithms with maximum() or where()."
            )
        return (cost if tape.log.cost is None else tape.log.cost[rows]), excess

    def step(
        self, now: Rollouts, moves: Array, rows: np.ndarray | None = None, xp: Backend = NUMPY
    ) -> Step:
        """Apply `moves`, then face the signals of `rows`: by default, the log's next."""
        rows = now.rows + 1 if rows is None else rows
        signals, clock = map(xp.constant, self.tape.outlook(rows))
        acted = now.known.facing(xp, signals[:, self.tape.design.layout.lags]).after(xp, moves)
        state = self.compute_next_state(now, acted, xp)
        actual = xp.concat([now.actual, state[:, None]])
        cost, excess = self._charge(replace(acted, states=actual), xp)
        states, bias = actual[:, 1:], acted.bias
        if self._estimator.filters:
            predicted = self._estimator.predict(acted, xp)
            states, bias = self._estimator.correct(acted, predicted, state, xp)
        known = Situation(states, acted.moves[:, 1:], signals, clock, bias)
        return Step(Rollouts(known, actual[:, 1:], rows, now.members), cost, excess)

    def compute_next_state(self, now: Rollouts, acted: Situation, xp: Backend) -> Array:
        """Return the plant's next state. `acted` holds the moves and the signals."""
        plant = replace(acted, states=now.actual)
        state = self._model(plant, xp.constant(self.ensemble.vectors[now.members]), xp)
        if self.tape.is_inexact.any():
            state = state + xp.constant(self.residuals(now.rows, now.members))
        return state

    def _charge(self, happened: Situation, xp: Backend) -> tuple[Array, Array]:
        outcome = self._outcome(happened, None, xp)
        return outcome[:, 0], (outcome[:, 1:] - _GRACE).clip(0)


def _excesses(design: Design) -> list[tuple[str, Poly]]:
    """How far a transition passes each state's limits and each hard rule, in working ranges."""
    plant, found = design.plant, []
    for name, state in plant.states.items():
        for entry, limits in enumerate(zip(*state.limits((state.width,)), strict=True)):
            value, scale = Poly.of(Symbol(name, entry, 1)), design.fit.typical[name].scale[entry]
            found += [
                (f"the {side} of {label(name, state, entry)}", (value - limit) * (sign / scale))
                for side, sign, limit in zip(("min", "max"), (-1, 1), limits, strict=True)
                if np.isfinite(limit)
            ]
    for name, rule in design.equations.rules.items():
        for part in rule if plant.constraints[name].penalty is None else ():
            for poly in part.entries:
                used = symbols_of([poly])
                if not any(s.name in plant.parameters or s.name in plant.auxiliary for s in used):
                    lowest, highest = poly.range(design.usual)
                    size = highest - lowest if 0 < highest - lowest < np.inf else 1.0
                    signs = (1, -1)[: 1 + part.equality]
                    found += [(f"the rule {name}", poly * (sign / size)) for sign in signs]
    return found
