"""Tracking whether the device still counts the heartbeat as alive."""

import math
import time

from iac_control.errors import InputError
from iac_control.runtime.loop.io_file import IoFile

# In sample times. A control system times out after two or three. Where neither its mode nor its
# enable switch shows the loop that it has done so, the default must be below two.
_DEFAULT_TIMEOUT, _UNOBSERVED_TIMEOUT, _MIN_TIMEOUT = 2.5, 1.9, 1.5
_READ_BACK_GRACE = 0.6  # sample times of age, which a device that publishes once a sample needs


class HeartbeatTracker:
    """After its timeout, the device returns to the base controller.

    Writing an active mode then would start control with nobody arming.
    """

    def __init__(self, io: IoFile, interval: float) -> None:
        """`interval` is the time between two heartbeats, in seconds."""
        is_observed = io.protocol.is_polled or io.loop.enable is not None
        default = _DEFAULT_TIMEOUT if is_observed else _UNOBSERVED_TIMEOUT
        self._timeout, self._interval = io.loop.heartbeat_timeout or default * interval, interval
        if self._timeout < _MIN_TIMEOUT * interval:
            raise InputError(
                f"loop.heartbeat_timeout: {self._timeout:g} s is less than {_MIN_TIMEOUT} sample "
                f"times. Give at least {_MIN_TIMEOUT * interval:g} s."
            )
        self.timeout_reason = f"the device had no heartbeat for {self._timeout:g} s"
        self.count = 0
        self.expiry = self._presence_expiry = -math.inf

    def record_heartbeat(self, sent_time: float, read_back_age: float) -> None:
        """Count a heartbeat. Behind a broker, only `read_back_age` shows that it was received."""
        self.count, self.expiry = self.count + 1, sent_time + self._timeout
        absence = max(0.0, read_back_age - _READ_BACK_GRACE * self._interval)
        self._presence_expiry = max(self._presence_expiry, self.expiry - absence)

    def is_alive(self, cycle_start: float) -> bool:
        """Return whether a cycle that began at `cycle_start` may write an active mode now."""
        return cycle_start < self._presence_expiry and time.monotonic() < self.expiry
