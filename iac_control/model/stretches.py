"""A bounded sample of a log's unbroken stretches, laid out so that filters run on all at once."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from iac_control.logs.log import Log
from iac_control.plant.spec import Plant, spans

_FEWEST_STRETCHES = 4  # taken from a log that is too long to be used whole


def columns_of(plant: Plant, log: Log, name: str) -> np.ndarray:
    """The logged values of a state, action or signal: (rows, entries)."""
    array = next(a for a in ("states", "actions", "signals") if name in getattr(plant, a))
    return getattr(log, array)[:, spans(getattr(plant, array))[name]]


def thinned(rows: np.ndarray, most: int) -> np.ndarray:
    """At most so many of `rows`, evenly spread."""
    return rows[:: max(1, -(-len(rows) // most))]


def horizons(farthest: int, run: int) -> np.ndarray:
    """A few distances ahead at which to score predictions, on runs of this length."""
    farthest = max(1, min(farthest, 60, run // 4))
    return np.unique(np.linspace(1, farthest, 3).round().astype(int))


def with_history(log: Log, depth: int) -> np.ndarray:
    """The transitions that have `depth` earlier rows in their trajectory."""
    return np.flatnonzero(log.linked & (np.arange(len(log)) - log.bounds()[0] >= depth))


def runs_of(rows: np.ndarray, most: int, longest: int) -> tuple[np.ndarray, np.ndarray]:
    """Runs of neighbouring `rows` from all over the log, about `most` rows in all.

    Returns a grid with a run in each line, padded with its last row, and where the grid is real.
    """
    runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
    length = min(longest, 2 * len(rows) // len(runs))
    if len(rows) > most:
        length = min(length, most // _FEWEST_STRETCHES)
    pieces = [piece for run in runs for piece in np.array_split(run, -(-len(run) // length))]
    kept = np.linspace(0, len(pieces) - 1, min(len(pieces), -(-len(pieces) * most // len(rows))))
    starts, sizes = np.array([(pieces[i][0], len(pieces[i])) for i in kept.astype(int)]).T
    steps = np.arange(sizes.max())
    return starts[:, None] + np.minimum(steps, sizes[:, None] - 1), steps < sizes[:, None]


@dataclass(frozen=True)
class Stretches:
    """Channels of a log, each less its mean and divided by its spread."""

    values: np.ndarray
    """(channels, stretches, steps): `depth` rows of history, the transitions, and one more row."""
    real: np.ndarray
    """Which of the (stretches, transitions) are not padding."""
    depth: int
    mean: np.ndarray
    spread: np.ndarray

    @staticmethod
    def of(series: list[np.ndarray], rows: np.ndarray, depth: int, most: int) -> Stretches:
        """From arrays of (rows, channels) and the transitions that may be used."""
        grid, real = runs_of(rows, most, longest=most)
        wanted = np.hstack([grid[:, :1] + np.arange(-depth, 0), grid, grid[:, -1:]])
        ends = depth + real.sum(axis=1)
        values = np.concatenate([part[wanted] for part in series], axis=-1)
        # The row after a stretch holds its last target, but may hold no action.
        after = np.concatenate([part[grid[:, -1] + 1] for part in series], axis=-1)
        values[np.arange(len(grid)), ends] = np.where(np.isnan(after), values[:, -1], after)
        seen = values[:, depth:-1][real]
        mean, spread = seen.mean(axis=0), seen.std(axis=0)
        still = spread <= 1e-9 * np.maximum(np.abs(mean), 1)
        spread = np.where(still, np.maximum(np.abs(mean), 1), spread)
        scaled = np.moveaxis((values - mean) / spread, -1, 0)
        return Stretches(np.ascontiguousarray(scaled), real, depth, mean, spread)

    @cached_property
    def count(self) -> int:
        return int(self.real.sum())

    def lagged(self, history: np.ndarray, lag: int) -> np.ndarray:
        """A series as long as `values`, `lag` samples before each transition; -1 is its end."""
        return history[..., self.depth - lag : self.depth - lag + self.real.shape[1]]

    def scaled_like(self, other: Stretches) -> Stretches:
        values = (self.values.T * self.spread + self.mean - other.mean) / other.spread
        return replace(other, values=np.ascontiguousarray(values.T), real=self.real)

    def early(self, share: float) -> Stretches:
        """The first `share` of the transitions. The rest become padding."""
        order = np.cumsum(self.real).reshape(self.real.shape)
        return replace(self, real=self.real & (order <= share * self.count))

    def trimmed(self) -> Stretches:
        """Without the stretches and steps that are all padding."""
        used, length = self.real.any(axis=1), self.real.sum(axis=1).max()
        values = self.values[:, used, : self.depth + length + 1]
        return replace(self, values=values, real=self.real[used, :length])
