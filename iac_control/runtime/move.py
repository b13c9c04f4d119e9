"""What a step of the controller returns."""

from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

import numpy as np

from iac_control.plant.design import Design
from iac_control.plant.inputs import named
from iac_control.plant.layout import Situation


class Status(StrEnum):
    OPTIMAL = "optimal"
    """A verified optimum that keeps every hard rule and every limit."""
    RELAXED = "relaxed"
    """A verified plan that breaks a rule or state limit, though they are priced above all else."""
    BAD_INPUT = "bad_input"
    """A value is not finite or not plausible, or the step came too early. The last move is held."""
    FAILED = "failed"
    """No solver gave a plan that passed the check. The last move is held."""
    LATE = "late"
    """No solver finished before the deadline. The last move is held."""


class Solver(StrEnum):
    IPOPT = "ipopt"
    PIQP = "piqp"


@dataclass(frozen=True)
class Violation:
    """The worst miss of one rule, or of one state's limits, in the plan."""

    rule: str
    step: int
    amount: float

    def __str__(self) -> str:
        return f"{self.rule} missed by {self.amount:.3g} at step {self.step}"


@dataclass(frozen=True)
class Move:
    actions: dict[str, float | np.ndarray]
    """In plant units: always finite, and within limits and rates."""
    status: Status
    solver: Solver | None
    """The solver whose plan this is. None if the last move is held."""
    detail: str
    """Faults, violations and warnings, separated by semicolons. Empty after a plain optimum."""
    violations: tuple[Violation, ...]
    plan: dict[str, np.ndarray]
    """Actions and auxiliary variables at steps 0 to N-1, states at 1 to N. Empty if held."""
    _design: Design = field(repr=False, compare=False)
    situation: Situation = field(repr=False, compare=False)
    """The controller's beliefs and forecasts as arrays; `inputs` has them by name."""

    @cached_property
    def inputs(self) -> dict[str, np.ndarray]:
        """All that the move was computed from, as `critic.onnx` and `model.py` take it."""
        return {name: batch[0] for name, batch in named(self._design, self.situation).items()}
