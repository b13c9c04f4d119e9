"""The spread of a regularised least-squares fit, by resampling blocks of its errors."""

import numpy as np
from scipy import linalg


def shifts(
    errors: np.ndarray, slopes: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """How `count` other logs might have moved the fit: a Bayesian bootstrap, to first order.

    `errors` are (rows, equations) in units of their noise, and `slopes` their derivatives in units
    of the prior's width. Where the log says nothing, the prior's whole width remains.
    """
    rows, length = len(errors), max(1, round(len(errors) ** (1 / 3)))
    weights = np.repeat(rng.exponential(size=(count, -(-rows // length))), length, axis=1)[:, :rows]
    scores = (weights - 1) @ np.einsum("re,rep->rp", errors, slopes)
    pulls = scores + rng.normal(size=scores.shape)
    _, sizes, directions = linalg.svd(np.linalg.qr(slopes.reshape(errors.size, -1), mode="r"))
    firmness = np.r_[sizes, np.zeros(len(directions) - len(sizes))] ** 2 + 1
    return -(pulls @ directions.T / firmness) @ directions
