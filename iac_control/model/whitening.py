"""A noise model for the errors of written equations.

A drifting load or sensor noise makes one-step errors serially correlated. Under feedback they then
correlate with the actions too, and least squares is biased. Minimising the errors of an
autoregression on them instead is a prediction-error method, which is not (Ljung, System
Identification, chapter 13).
"""

import numpy as np

from iac_control.model.partial_regression import measure_contribution, regress_out

_ROWS_PER_LAG = 30
_SIGNIFICANCE = 1e-4


class Whitener:
    def __init__(self, rows: np.ndarray, max_order: int = 10) -> None:
        """`rows` are the log's rows to which the errors belong, in ascending order."""
        run_lengths = np.diff(np.flatnonzero(np.diff(rows, prepend=-2, append=-2) != 1))
        order = min(max_order, len(rows) // _ROWS_PER_LAG, int(np.quantile(run_lengths, 0.75)) // 3)
        ends = order + np.flatnonzero(rows[order:] - rows[: len(rows) - order] == order)
        self._windows = ends[:, None] - np.arange(order + 1)

    def find_correlated(self, errors: np.ndarray) -> np.ndarray:
        """Return, for each column of `errors`, whether its past predicts it."""
        tests = (
            measure_contribution(lagged[:, :0], lagged[:, 1:], lagged[:, :1])
            for lagged in errors.T[:, self._windows]
        )
        return np.array([test.p_value[0] < _SIGNIFICANCE for test in tests])

    def whiten(self, errors: np.ndarray, keeps_mean: np.ndarray | bool = False) -> np.ndarray:
        """Return what an autoregression leaves of each column of `errors`.

        `keeps_mean` marks the columns of equations without a bias estimate, whose parameters must
        still get the level right.
        """
        columns = [regress_out(e[:, 1:], e[:, 0])[0] for e in errors.T[:, self._windows]]
        whitened = np.column_stack(columns)
        ratio = whitened.std(axis=0) / np.maximum(errors.std(axis=0), 1e-300)
        return whitened + errors.mean(axis=0) * ratio * keeps_mean
