"""Whether the plant, as its `replay` equations describe it, can carry out a planned move."""

import numpy as np

from iac_control.plant.algebra import Symbol, symbols_of
from iac_control.plant.backend import NUMPY
from iac_control.plant.design import Design
from iac_control.plant.layout import Situation
from iac_control.plant.program import Program
from iac_control.plant.spec import labels, stacked

_TOLERANCE = 0.01  # of a state's or an action's working range
_ROUNDING_ERROR = 1e-10  # of a state's working range


class ReplayCheck:
    """Compares `next` with `replay` for the first move of a plan.

    The two can give the same state for a move that the plant cannot carry out. A plan may charge
    and discharge a full battery at once, while `replay` clips the stored energy. So a state whose
    `next` has auxiliary variables must also respond in `replay` to a slightly smaller action.
    """

    def __init__(self, design: Design) -> None:
        plant, equations = design.plant, design.equations
        has_replay = [
            bool(plant.dynamics[name].replay)
            for name, state in plant.states.items()
            for _ in range(state.width)
        ]
        self._indices = np.flatnonzero(has_replay)
        planned, replayed = (
            [poly for name in plant.states if plant.dynamics[name].replay for poly in table[name]]
            for table in (equations.dynamics, equations.replay)
        )
        self._program = Program([*planned, *replayed], design.layout)
        self._state_names, self._action_names = labels(plant.states), labels(plant.actions)
        self._state_scale = design.scales(plant.states)[self._indices]
        actions = [
            Symbol(name, index, 0)
            for name, action in plant.actions.items()
            for index in range(action.width)
        ]
        drives = np.zeros((len(actions), len(replayed)), dtype=bool)
        for column, (next_poly, replay_poly) in enumerate(zip(planned, replayed, strict=True)):
            if any(symbol.name in plant.auxiliary for symbol in symbols_of([next_poly])):
                symbols = set(symbols_of([replay_poly]))
                drives[:, column] = [action in symbols for action in actions]
        self._probed = np.flatnonzero(drives.any(axis=1))
        self._drives = drives[self._probed]
        self._decrement = _TOLERANCE * design.scales(plant.actions)[self._probed]
        idle = np.clip(0.0, stacked(plant.actions, "min"), stacked(plant.actions, "max"))
        self._idle = idle[self._probed]
        # Row 0 of a batch has the move itself, and each further row has one action reduced.
        self._rows = np.zeros(1 + len(self._probed), dtype=np.int64)
        self._parameters = design.model_vector[None][self._rows]

    def check_move(self, situation: Situation, move: np.ndarray, states: np.ndarray) -> list[str]:
        """Return a warning for each disagreement. `states` are those planned for step 1."""
        if not len(self._indices):
            return []
        probed, decrement = self._probed, self._decrement
        offset, moves = move[probed] - self._idle, move[None].repeat(len(self._rows), axis=0)
        moves[1:][np.arange(len(probed)), probed] -= np.copysign(decrement, offset)
        batch = situation.map(lambda array: array.take(self._rows, axis=0)).after(NUMPY, moves)
        outputs, count = self._program(batch, self._parameters), len(self._indices)
        modelled, replayed, reduced = outputs[0, :count], outputs[0, count:], outputs[1:, count:]
        planned = states[self._indices]
        # The plan differs from `next` by the estimated bias, which may make up for the difference.
        error = np.minimum(np.abs(modelled - replayed), np.abs(planned - replayed))
        responds = self._drives & (np.abs(reduced - replayed) > _ROUNDING_ERROR * self._state_scale)
        is_saturated = (np.abs(offset) > decrement) & ~responds.any(axis=1)
        prefix = "`next` and `replay` disagree for this move:"
        return [
            f"{prefix} the plan has {self._state_names[self._indices[index]]} = "
            f"{planned[index]:.4g} at step 1, and `replay` gives {replayed[index]:.4g}"
            for index in (~(error <= _TOLERANCE * self._state_scale)).nonzero()[0]
        ] + [
            f"{prefix} `replay` is saturated at {self._action_names[index]} = {move[index]:.4g}, "
            "so the plant cannot carry out all of it"
            for index in probed[is_saturated]
        ]
