"""A log, once read: the plant's variables on its sample grid."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Log:
    """Row t holds the state and signals at `time[t]`, and the action applied from then on.

    Columns follow the plant file's order, with vectors laid side by side. States and signals are
    finite in every row, except for states that are not measured, which are NaN throughout.
    Actions and cost may be NaN in a row that no other follows.
    """

    time: np.ndarray
    """Seconds since 1970 in UTC, or the log's own numbers of seconds."""
    states: np.ndarray
    actions: np.ndarray
    signals: np.ndarray
    linked: np.ndarray
    """Whether the next row is one sample later in the same trajectory. The last row never is."""
    cost: np.ndarray | None = None
    """The logged cost, where the plant file names a column for it."""
    notes: dict[str, int] = field(default_factory=dict)
    """How many rows or values were dropped or filled in reading, by cause."""
    filled: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    """Whether a measured state in the row was held across a gap in its samples, and so is no
    evidence from the plant. The default is False in every row."""

    def __post_init__(self) -> None:
        if not len(self.filled):
            object.__setattr__(self, "filled", np.zeros(len(self.time), bool))

    def __len__(self) -> int:
        return len(self.time)

    @property
    def transitions(self) -> np.ndarray:
        """The rows that have a next row."""
        return np.flatnonzero(self.linked)

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """For each row, the first and the last row of its trajectory."""
        lasts = np.flatnonzero(~self.linked)
        lengths = np.diff(lasts, prepend=-1)
        return np.repeat(lasts - lengths + 1, lengths), np.repeat(lasts, lengths)

    def take(self, rows: np.ndarray) -> Log:
        """The given rows, in ascending order, cut wherever one is left out."""
        return Log(
            time=self.time[rows],
            states=self.states[rows],
            actions=self.actions[rows],
            signals=self.signals[rows],
            linked=self.linked[rows] & (np.diff(rows, append=-1) == 1),
            cost=None if self.cost is None else self.cost[rows],
            notes=self.notes,
            filled=self.filled[rows],
        )
