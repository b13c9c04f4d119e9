"""Limits as barriers, not walls, so that a derivative feels those that nearly bind."""

import numpy as np

_WALL = 1e-20  # a weight too small to tell from none


def on_barrier(gaps: np.ndarray, weight: float) -> tuple[np.ndarray, np.ndarray]:
    """The slacks and multipliers whose differences are `gaps` and whose products are `weight`."""
    larger = np.abs(gaps) / 2 + np.sqrt(gaps**2 / 4 + weight)
    slacks = np.where(gaps > 0, larger, weight / larger)
    return slacks, weight / slacks


def stiffness(gaps: np.ndarray, weight: float) -> np.ndarray:
    """The barrier's curvature there."""
    slacks, multipliers = on_barrier(gaps, max(weight, _WALL))
    return multipliers / slacks
