"""How much a group of regressors adds to a linear regression."""

from dataclasses import dataclass

import numpy as np
from scipy import special

_RANK_TOLERANCE = 1e-6  # of the largest singular value, on standardised columns


@dataclass(frozen=True)
class Contribution:
    """Each array has one entry, or one column, for each target."""

    share: np.ndarray
    """The fraction of the remaining variance that the added regressors explain."""
    p_value: np.ndarray
    """Of the F test that they explain nothing."""
    weights: np.ndarray
    """(added regressors, targets), on standardised columns."""


def standardize(columns: np.ndarray) -> np.ndarray:
    """Return `columns` with zero mean and unit variance. A constant column becomes zero."""
    mean, deviation = columns.mean(axis=0), columns.std(axis=0)
    return (columns - mean) / np.where(deviation > 1e-12 * np.abs(mean), deviation, np.inf)


def regress_out(regressors: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the residuals of `targets` on `regressors` and a constant, and the rank used."""
    inputs, centered = standardize(regressors), targets - targets.mean(axis=0)
    weights, _, rank, _ = np.linalg.lstsq(inputs, centered, rcond=_RANK_TOLERANCE)
    return centered - inputs @ weights, int(rank) + 1


def measure_contribution(base: np.ndarray, added: np.ndarray, targets: np.ndarray) -> Contribution:
    """Compare regressions of `targets` on `base`, with and without `added`. Rows are samples."""
    both, base_rank = regress_out(base, standardize(np.hstack([added, targets])))
    both[:, both.std(axis=0) < _RANK_TOLERANCE] = 0
    new, remaining = np.split(both, [added.shape[1]], axis=1)
    weights, _, rank, _ = np.linalg.lstsq(new, remaining, rcond=_RANK_TOLERANCE)
    total = np.maximum(np.sum(remaining**2, axis=0), 1e-300)
    share = np.clip(np.sum((new @ weights) ** 2, axis=0) / total, 0, 1 - 1e-12)
    freedom = len(base) - base_rank - rank
    if not rank or freedom < 5:
        return Contribution(share * 0, np.ones_like(share), weights)
    ratio = share / (1 - share) * freedom / rank
    return Contribution(share, special.fdtrc(rank, freedom, ratio), weights)
