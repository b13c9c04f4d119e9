"""Comparing the read-backs with the moves that were written."""

import numpy as np

from iac_control.runtime.limits import within
from iac_control.runtime.loop.operator_inputs import OperatorInputs

_MAX_DEVIATION_COUNT = 3
_FOLLOWING_DISTANCE = 2.0  # tolerances that a read-back must travel to prove that it follows


class SetpointTracker:
    """Holds the setpoint that each action should have. NaN means that none is expected.

    A move starts from the last written setpoint, not from the read-back. Ignored moves therefore
    add up until they exceed the tolerance, and a read-back's offset never makes a move creep.
    """

    def __init__(self, action_count: int) -> None:
        self._action_count = action_count
        self.reset()

    def reset(self) -> None:
        self.expect(np.full(self._action_count, np.nan))
        self._reference = np.full(self._action_count, np.nan)
        self._deviation_counts = np.zeros(self._action_count, dtype=int)

    @property
    def is_ignored(self) -> np.ndarray:
        """Whether each action deviated repeatedly, without following a move in between."""
        return self._deviation_counts >= _MAX_DEVIATION_COUNT

    def expect(self, setpoints: np.ndarray) -> None:
        self._expected, self._unconfirmed = setpoints.copy(), np.full(self._action_count, np.nan)

    def record_write(self, index: int, value: float, *, is_confirmed: bool) -> None:
        """Expect `value` of action `index`; or, unless it `is_confirmed`, that or the last one."""
        (self._expected if is_confirmed else self._unconfirmed)[index] = value

    def get_setpoints(self, inputs: OperatorInputs) -> np.ndarray:
        """Return each expected setpoint that its read-back matches, or else the read-back."""
        nearest, matches = self._match_read_backs(inputs)
        return np.where(matches, nearest, inputs.read_back)

    def find_deviations(self, inputs: OperatorInputs) -> np.ndarray:
        """Mark the actions whose read-back is not an expected setpoint."""
        return inputs.on & ~np.isnan(self._expected) & ~self._match_read_backs(inputs)[1]

    def count_deviations(self, inputs: OperatorInputs) -> np.ndarray:
        """Return `find_deviations`, and restart those actions from their next read-back."""
        deviating = self.find_deviations(inputs)
        self._expected[deviating | ~inputs.on] = self._unconfirmed[deviating | ~inputs.on] = np.nan
        self._reference = np.where(np.isnan(self._expected), inputs.read_back, self._reference)
        has_followed = (
            abs(inputs.read_back - self._reference) > _FOLLOWING_DISTANCE * inputs.tolerance
        )
        self._deviation_counts = np.where(has_followed, 0, self._deviation_counts + deviating)
        return deviating

    def _match_read_backs(self, inputs: OperatorInputs) -> tuple[np.ndarray, np.ndarray]:
        """Return the expected value nearest to each read-back, and whether it is in tolerance."""
        # The control system may apply a new operator limit at once.
        clamped = within(self._expected, inputs.low, inputs.high)
        candidates = np.array([self._expected, clamped, self._unconfirmed])
        distances = np.fmin(abs(candidates - inputs.read_back), np.inf)
        nearest = candidates[distances.argmin(axis=0), np.arange(self._action_count)]
        return nearest, inputs.on & (distances.min(axis=0) <= inputs.tolerance)
