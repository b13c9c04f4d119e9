"""A rate limiter that admits one step for each elapsed sample time."""

import math

JITTER = 0.1  # of a sample time
_MAX_CREDIT = 0.25  # of a sample time: a step that is this late does not delay the next one


class StepRateLimiter:
    """The generic cell rate algorithm: steps may be early by `tolerance` in total."""

    def __init__(self, sample_time: float, tolerance: float = JITTER) -> None:
        """`tolerance` is a fraction of `sample_time`."""
        self._sample_time, self._tolerance = sample_time, tolerance * sample_time
        self.reset()

    def reset(self) -> None:
        self.last_time = self._due_time = -math.inf
        self._set_back_time = math.inf

    def try_step(self, time: float) -> bool:
        """Return whether a step is due at `time`, in seconds, and if so record it.

        A time before the last step may be an old sample that is delivered again. It counts as a
        clock that was set back only once such times have advanced by a whole sample time.
        """
        if time < self.last_time:
            self._set_back_time = min(self._set_back_time, time)
            if time >= self._set_back_time + self._sample_time - self._tolerance:
                self.reset()
        else:
            self._set_back_time = math.inf
        if time < self._due_time - self._tolerance:
            return False
        credit = _MAX_CREDIT * self._sample_time if math.isfinite(self._due_time) else 0.0
        self.last_time, self._due_time = (
            time,
            max(time - credit, self._due_time) + self._sample_time,
        )
        return True
