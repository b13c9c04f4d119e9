"""What a paired replay's steps support: when they have settled, and the interval of their mean."""

import numpy as np
from scipy import special

_SHORTEST_BLOCK = 5
_MOST_BLOCKS = 20  # fast noise can hide a slow cycle from the autocorrelation, but not from these
_RESAMPLES = 4_000
_SETTLED = 0.05  # of the final gap


def settling(gaps: np.ndarray, ages: np.ndarray) -> np.ndarray:
    """For each state, the age at which the gap between two replays has reached its level.

    `gaps` is (models, steps, states), and `ages` counts each step from the start of its span. A
    gap that grows to the end, as while a store is being emptied, reaches it only near there.
    """
    counts = np.bincount(ages)
    length = int(np.sum(counts >= counts[0] / 2))
    if length < 4:
        return np.full(gaps.shape[2], length)
    sums = np.zeros((len(counts), 2, gaps.shape[2]))
    np.add.at(sums, ages, np.stack([gaps.mean(axis=0), np.abs(gaps).mean(axis=0)], axis=1))
    course = (sums / counts[:, None, None])[:length].reshape(length, -1)
    late = course[length // 2 :]
    line = np.vander(np.arange(len(late)), 2)
    scatter = np.std(late - line @ np.linalg.lstsq(line, late)[0], axis=0)
    final = course[3 * length // 4 :].mean(axis=0)
    band = 2 * scatter + _SETTLED * np.abs(final) + 1e-5
    return np.argmax(np.abs(course - final) <= band, axis=0).reshape(2, -1).max(axis=0)


def blocks(series: np.ndarray, rows: np.ndarray, shortest: float) -> np.ndarray:
    """A number for each of the log's `rows`, equal within nearly independent blocks."""
    length = max(_SHORTEST_BLOCK, shortest, len(rows) / _MOST_BLOCKS, 2 * _correlation_time(series))
    numbers = np.unique((rows - rows[0]) // round(length), return_inverse=True)[1]
    if numbers[-1] and np.sum(numbers == numbers[-1]) < np.bincount(numbers).max() / 2:
        numbers[numbers == numbers[-1]] -= 1  # a stub at the end joins the block before it
    return numbers


def deviations(values: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """How far the mean of `values`, (models, steps), may be off: resampled by block and model."""
    sums, sizes = np.array([np.bincount(numbers, row) for row in values]), np.bincount(numbers)
    rng, count = np.random.default_rng(0), len(sizes)
    picked = rng.integers(count, size=(_RESAMPLES, count))
    models = rng.integers(len(sums), size=(_RESAMPLES, 1))
    means = sums[models, picked].sum(axis=1) / sizes[picked].sum(axis=1)
    # The bootstrap alone is too sure of itself on few blocks: widen it as Student's t does.
    widen = special.stdtrit(count - 1, 0.975) / 1.96 * np.sqrt(count / (count - 1))
    return (means - values.mean()) * widen


def _correlation_time(series: np.ndarray) -> float:
    """In samples: one plus twice the autocorrelations, up to the first that is not positive."""
    centred = series - series.mean()
    covariances = np.correlate(centred, centred, "full")[len(centred) - 1 :]
    if not covariances[0] > 0:
        return 1.0
    positive = covariances[: np.argmax(np.r_[covariances, 0] <= 0)]
    return float(2 * positive.sum() / covariances[0] - 1)
