"""Signals outside the plant file's limits, on which the convexity of the MPC may depend."""

from dataclasses import replace

import numpy as np

from iac_control.errors import InputError
from iac_control.plant.design import Design
from iac_control.plant.layout import Situation
from iac_control.plant.lowering import lower
from iac_control.plant.spec import labels, stacked
from iac_control.runtime.limits import within

_TOLERANCE = 1e-6  # of a working range: a smaller violation is rounding error
_NO_LIMIT = {"min": -np.inf, "max": np.inf}

Limit = tuple[str, str]
"""A signal's name, and "min" or "max"."""


class SignalLimits:
    """Reports each violated limit, and enforces only those that keep the MPC convex.

    Any other value is planned with as it is: to clip a load would hide an overload from the MPC.
    """

    def __init__(self, design: Design) -> None:
        signals = design.plant.signals
        self._names, self._lags = labels(signals), design.layout.lags
        self._limits = stacked(signals, "min"), stacked(signals, "max")
        self._has_limits = bool(np.isfinite(self._limits).any())
        self._tolerance = _TOLERANCE * design.scales(signals)
        required = _remove_optional_limits(design).plant.signals
        self._enforced = stacked(required, "min"), stacked(required, "max")

    def enforce_limits(self, situation: Situation) -> tuple[Situation, list[str]]:
        """Return `situation` as it can be planned with, and a warning for each violating entry."""
        if not self._has_limits:
            return situation, []
        low, high = self._limits
        values = situation.signals[0]
        violation = np.maximum(low - values, values - high)
        if not (violation > 0).any():
            return situation, []
        clipped = within(situation.signals, *self._enforced)
        is_violated, warnings = violation[self._lags :] > self._tolerance, []
        for index in np.flatnonzero(is_violated.any(axis=0)):
            steps = np.flatnonzero(is_violated[:, index])
            value, used = (array[self._lags + steps[0], index] for array in (values, clipped[0]))
            limit = f"below min = {low[index]:g}" if value < low[index] else ""
            warnings.append(
                f"{self._names[index]} = {value:g} at step {steps[0]} is "
                + (limit or f"above max = {high[index]:g}")
                + f" ({len(steps)} steps are outside the limits)" * (len(steps) > 1)
                + f", so the plan uses {used:g}" * bool(used != value)
            )
        return replace(situation, signals=clipped), warnings


def _remove_optional_limits(design: Design) -> Design:
    """Return `design` with only those limits of its signals that its convexity depends on."""
    limits = [
        (name, key)
        for name, signal in design.plant.signals.items()
        for key in _NO_LIMIT
        if np.isfinite(getattr(signal, key)).any()
    ]
    return _remove_limits(design, limits) if limits else design


def _remove_limits(design: Design, limits: list[Limit]) -> Design:
    """Remove as many of `limits` from `design` as leave it convex, by bisection."""
    signals = dict(design.plant.signals)
    for name, key in limits:
        signals[name] = signals[name].model_copy(update={key: _NO_LIMIT[key]})
    relaxed = replace(design, plant=design.plant.model_copy(update={"signals": signals}))
    try:
        lower(relaxed)
    except InputError:
        if not (middle := len(limits) // 2):
            return design
        return _remove_limits(_remove_limits(design, limits[:middle]), limits[middle:])
    return relaxed
