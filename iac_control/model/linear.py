"""The plant's model as a linear system, split into blocks of states that act on each other."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg
from scipy.sparse.csgraph import connected_components

from iac_control.model.estimator import get_plant_equations
from iac_control.plant.algebra import Poly, symbols_of
from iac_control.plant.design import Design
from iac_control.plant.inputs import blank
from iac_control.plant.layout import Situation
from iac_control.plant.program import Program
from iac_control.plant.spec import spans, width

_NUDGE = 1e-2  # of a state's range


@dataclass(frozen=True)
class Block:
    columns: np.ndarray
    """Its entries of the state."""
    slots: list[tuple[int, int]]
    """The (column, lag) of each value that it remembers. The present values come first."""


def usual_situation(design: Design, count: int) -> Situation:
    """So many copies of the situation in which everything, moves included, is at its mean."""
    plant, empty = design.plant, blank(design, count)
    return replace(
        empty,
        states=empty.states + design.means(plant.states),
        moves=np.tile(design.means(plant.moves), (count, design.layout.lags + 1, 1)),
        signals=empty.signals + design.means(plant.signals),
    )


class Linearisation:
    """Slopes in working ranges, averaged over situations that hold their present moves."""

    def __init__(
        self, design: Design, acted: Situation | None = None, equations: list[Poly] | None = None
    ) -> None:
        """The default `equations` are those of the plant model."""
        plant, equations = design.plant, equations or get_plant_equations(design)
        self._model, self._scale = Program(equations, design.layout), design.scales(plant.states)
        self._acted = usual_situation(design, 1) if acted is None else acted
        places, size = spans(plant.states), width(plant.states)
        uses, depth = np.eye(size), np.zeros(size, dtype=int)
        for row, poly in enumerate(equations):
            for name, entry, step in symbols_of([poly]):
                if name in places:
                    uses[row, column := places[name].start + entry] = 1
                    depth[column] = max(depth[column], -(step or 0))
        count, labels = connected_components(uses)
        self.blocks = []
        for columns in (np.flatnonzero(labels == label) for label in range(count)):
            slots = [(c, lag) for c in columns.tolist() for lag in range(depth[c] + 1)]
            self.blocks.append(Block(columns, sorted(slots, key=lambda slot: slot[1])))

    def transition(self, block: Block, vector: np.ndarray) -> np.ndarray:
        """The matrix that takes the block's slots to their values one sample later."""
        size, points = len(block.slots), len(self._acted)
        acted = self._acted[np.tile(np.arange(points), size + 1)]
        states = acted.states.copy().reshape(size + 1, points, *acted.states.shape[1:])
        matrix = np.zeros((size, size))
        for place, (column, lag) in enumerate(block.slots):
            states[place, :, -1 - lag, column] += _NUDGE * self._scale[column]
            if lag:
                matrix[place, block.slots.index((column, lag - 1))] = 1
        nudged = replace(acted, states=states.reshape(acted.states.shape))
        following = self._model(nudged, np.broadcast_to(vector, (len(acted), len(vector))))
        means = (following / self._scale).reshape(size + 1, points, -1).mean(axis=1)
        matrix[: len(block.columns)] = (means[:-1] - means[-1]).T[block.columns] / _NUDGE
        return np.nan_to_num(matrix, posinf=0, neginf=0)


def spectral_radius(matrix: np.ndarray) -> float:
    return float(np.abs(np.linalg.eigvals(matrix)).max())


def powers(matrix: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    """These rows of the first `count` powers of `matrix`, from the zeroth."""
    found = np.eye(len(matrix))[None, rows]
    while len(found) < count:
        later = (found.reshape(-1, len(matrix)) @ matrix).reshape(found.shape)
        found, matrix = np.concatenate([found, later]), matrix @ matrix
    return found[:count]


def unobservable(transition: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """For each entry, whether it stays unknown however long the `measured` ones are watched."""
    seen = np.eye(len(transition))[:, measured]
    new, least = seen, 1e-9 * max(np.abs(transition).max(), 1)
    while new.size and seen.shape[1] < len(transition):
        reached = transition.T @ new
        for _ in range(2):  # twice, to remove the first pass's rounding
            reached -= seen @ (seen.T @ reached)
        directions, sizes, _ = linalg.svd(reached, full_matrices=False)
        seen = np.hstack([seen, new := directions[:, sizes > least]])
    hidden = linalg.null_space(seen.T) if seen.size else np.eye(len(transition))
    for _ in range(hidden.shape[1]):  # what is forgotten within a few samples does not count
        directions, sizes, _ = linalg.svd(transition @ hidden, full_matrices=False)
        hidden = directions[:, sizes > least]
    return np.linalg.norm(hidden, axis=1) > 1e-6
