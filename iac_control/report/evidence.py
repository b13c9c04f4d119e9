"""What training saw, beyond what a run keeps. The report is drawn from it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from iac_control.logs.log import Log
from iac_control.plant.design import Design


@dataclass(frozen=True)
class Trajectories:
    """The kept parameters on held-out rows of the log, replayed with the best-fitting model."""

    rows: np.ndarray
    states: np.ndarray
    """The states that follow each row."""
    moves: np.ndarray


@dataclass(frozen=True)
class Evidence:
    log: Log
    parts: Sequence[np.ndarray]
    """The rows for learning, for choosing and for judging."""
    start: Design
    """The starting point: the plant file's parameters, with the model fitted."""
    replayed: Trajectories | None
    """None for a plant whose cost is a logged column."""
