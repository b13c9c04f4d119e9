"""Default bounds that separate a plausible value from a sensor fault."""

from collections.abc import Mapping

import numpy as np

from iac_control.plant.design import Design
from iac_control.plant.spec import stacked
from iac_control.plant.variables import Variable

_MAX_DISTANCE = 20.0  # working ranges from the log's mean
_MARGIN_BEYOND_LIMIT = 0.5  # of the span of the limits and the log together
_MARGIN_BEYOND_LOG = 3.0  # of the span of the log
_RELATIVE_MARGIN_BEYOND_LIMIT = 0.25  # of the mean's magnitude, for a narrow band such as 20 to 22
_MAX_JUMP = 3.0  # working ranges
_JUMP_FACTOR = 4.0  # times the largest change in the log
_MIN_JUMP = 1 / 8  # of the plausible range, so that a true step is accepted within 8 samples


def compute_plausible_range(design: Design, variables: Mapping[str, Variable]) -> np.ndarray:
    """Return the lower and upper bound of each entry of `variables`, of shape (2, entry_count).

    The range holds the logged values and the plant file's limits, with a margin. The margin is
    wider on a side that has no limit. A limit more than `_MAX_DISTANCE` from the log's mean is
    ignored.
    """
    mean, scale = design.means(variables), design.scales(variables)
    limits = np.array([stacked(variables, "min"), stacked(variables, "max")])
    logged = np.array([_get_statistic(design, variables, key) for key in ("minimum", "maximum")])
    outward = np.array([[-1.0], [1.0]])
    logged = np.where(np.isnan(logged), (mean + outward * scale / 2).clip(*limits), logged)
    has_limit = np.abs(limits - mean) <= _MAX_DISTANCE * scale
    ends = outward * np.maximum(outward * logged, outward * np.where(has_limit, limits, logged))
    log_span = np.where(logged[1] > logged[0], logged[1] - logged[0], scale)
    limit_span = np.maximum(ends[1] - ends[0], log_span)
    margin = np.where(
        has_limit,
        np.maximum(_MARGIN_BEYOND_LIMIT * limit_span, _RELATIVE_MARGIN_BEYOND_LIMIT * abs(mean)),
        np.maximum(_MARGIN_BEYOND_LOG * log_span, abs(mean)),
    )
    return ends + outward * np.minimum(margin, _MAX_DISTANCE * scale)


def compute_max_jump(design: Design, variables: Mapping[str, Variable]) -> np.ndarray:
    """Return the largest plausible change of each entry of `variables` in one sample time."""
    lower, upper = compute_plausible_range(design, variables)
    largest_change = _get_statistic(design, variables, "largest_change")
    jump = np.maximum(_JUMP_FACTOR * largest_change, _MIN_JUMP * (upper - lower))
    return np.fmin(jump, _MAX_JUMP * design.scales(variables))


def find_implausible_limits(
    low: np.ndarray, high: np.ndarray, plausible_range: np.ndarray
) -> np.ndarray:
    """Mark the actions whose operator limits exclude their whole `plausible_range`.

    Such a limit is a bad reading, and would drive the action to one end. A limit that is far too
    wide is harmless, and is how control systems encode "no limit".
    """
    return (low > plausible_range[1]) | (high < plausible_range[0])


def _get_statistic(design: Design, variables: Mapping[str, Variable], key: str) -> np.ndarray:
    """Return the field `key` of `Typical` for each entry, with NaN where the bundle lacks it."""
    return np.array(
        [
            value
            for name, variable in variables.items()
            for value in getattr(design.fit.typical[name], key) or [np.nan] * variable.width
        ]
    )
