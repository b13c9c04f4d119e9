"""The MPC on batches: as a policy, and as a value with or without its first action pinned."""

from collections.abc import Collection
from functools import cached_property
from typing import Any

import numpy as np
import torch

from iac_control.learn.chunks import in_chunks
from iac_control.learn.layer import QpLayer
from iac_control.learn.tensors import TORCH
from iac_control.plant.algebra import Symbol
from iac_control.plant.backend import NUMPY, Array, Backend
from iac_control.plant.design import Design
from iac_control.plant.layout import Layout, Situation
from iac_control.plant.lowering import lower
from iac_control.plant.problem import Unrolled
from iac_control.plant.spec import stacked, width
from iac_control.qp.assembly import assemble
from iac_control.qp.batches import Batches
from iac_control.qp.matrices import QP
from iac_control.qp.piqp_solver import EXACT


def unrolled(design: Design, free: Collection[str], *, elastic: bool = False) -> Unrolled:
    """The horizon, with all parameters but the `free` ones fixed at their values."""
    problem = lower(design, elastic=elastic)
    return problem.unroll(lambda symbol: None if symbol.name in free else design.number(symbol))


def first_actions(design: Design) -> set[Symbol]:
    actions = design.plant.actions.items()
    return {Symbol(name, entry, 0) for name, action in actions for entry in range(action.width)}


class Policy:
    """First moves, as the deployed controller would make them. With torch, differentiable."""

    def __init__(
        self,
        design: Design,
        free: Collection[str] = (),
        tolerance: float = EXACT,
        *,
        layout: Layout | None = None,
        elastic: bool = False,
        holds: bool = True,
    ) -> None:
        """Without a solution, a policy that `holds` keeps its last move; others give NaN."""
        self._holds = holds
        self.design, self.free, self.tolerance = design, free, tolerance
        self._layout = layout or design.layout
        self.smoothing = 0.0
        """Gradients are taken as if limits were barriers of this weight, not walls."""
        plant = design.plant
        self._can_relax = not elastic and any(c.penalty is None for c in plant.constraints.values())
        self.problem = unrolled(design, free, elastic=elastic)
        self.qp = assemble(self.problem, self._layout)
        self._first = self.qp.locate({n: v.width for n, v in plant.moves.items()}, range(1))[0]
        self._limits = stacked(plant.moves, "min"), stacked(plant.moves, "max")
        self.attempts = self.failures = 0

    def __call__(
        self,
        situation: Situation,
        parameters: Array,
        xp: Backend = NUMPY,
        nudge: np.ndarray | None = None,
    ) -> Array:
        """`nudge` is a further price on each first move, in cost units per working range."""
        data = self.qp.data(situation, parameters, xp)
        if nudge is not None:
            data[:, self.qp.linear.start + self._first] += nudge / self.qp.cost_scale
        x: Array
        if xp is TORCH:
            x, solved = self._layer(data, self.smoothing)
        else:
            batch = self._solver.solve(data)
            x, solved = batch.x, batch.solved
        offset, scale = self.qp.offset[self._first], self.qp.scale[self._first]
        moves = xp.take(x, self._first) * xp.constant(scale) + xp.constant(offset)
        self.attempts += len(solved)
        if len(rest := np.flatnonzero(~solved)):
            if self._can_relax:
                before, self._relaxed.smoothing = self._relaxed.failures, self.smoothing
                moves[rest] = self._relaxed(situation[rest], parameters[rest], xp)
                self.failures += self._relaxed.failures - before
            else:
                moves[rest] = situation.moves[rest, -1].clip(*map(xp.constant, self._limits))
                moves[rest] *= 1.0 if self._holds else np.nan
                self.failures += len(rest)
        return moves

    def act(self, situation: Situation, vector: np.ndarray, nudge: Any = None) -> np.ndarray:
        """The same with one parameter vector for the whole batch, and no gradient."""
        parameters = np.broadcast_to(vector, (len(situation), len(vector)))

        def moves(part: slice) -> tuple[np.ndarray]:
            push = None if nudge is None else nudge[part]
            return (self(situation[part], parameters[part], nudge=push),)

        return in_chunks(moves, len(situation), self.qp.width)[0]

    def actions(self, moves: Array) -> Array:
        return moves[:, : width(self.design.plant.actions)]

    @cached_property
    def _solver(self) -> Batches:
        return Batches(self.qp, self.tolerance)

    @cached_property
    def _layer(self) -> QpLayer:
        return QpLayer(self.qp, self.tolerance)

    @cached_property
    def _relaxed(self) -> Policy:
        return Policy(
            self.design,
            self.free,
            self.tolerance,
            layout=self._layout,
            elastic=True,
            holds=self._holds,
        )


class OptimalValue:
    """A QP's optimal value in plant units. Its gradient needs no second solve."""

    def __init__(self, qp: QP, tolerance: float = EXACT) -> None:
        self.qp, self._solver = qp, Batches(qp, tolerance)

    def __call__(
        self, situation: Situation, parameters: Array, xp: Backend = NUMPY
    ) -> tuple[Array, np.ndarray]:
        """The values, and which samples have one. The others are zero, with no gradient."""
        if xp is TORCH:
            return self._values(situation, parameters, xp)
        values, solved = in_chunks(
            lambda part: self._values(situation[part], parameters[part], xp),
            len(situation),
            self.qp.width,
        )
        return values, solved

    def _values(
        self, situation: Situation, parameters: Array, xp: Backend
    ) -> tuple[Array, np.ndarray]:
        qp, data = self.qp, self.qp.data(situation, parameters, xp)
        numbers = data.detach().numpy() if xp is TORCH else data
        batch = self._solver.solve(numbers)
        value = np.where(batch.solved, qp.objective(numbers, batch.x), 0.0) * qp.cost_scale
        if xp is not TORCH:
            return value, batch.solved
        slope = qp.envelope(batch.x, batch.multipliers) * (batch.solved * qp.cost_scale)[:, None]
        change = torch.nan_to_num(data - data.detach())  # zero, but it carries the gradient
        return torch.from_numpy(value) + (change * torch.from_numpy(slope)).sum(1), batch.solved
