"""Socket options that stop TCP from delivering a move late."""

import math
import socket
import struct
import sys
from typing import Any


def discard_unsent_data_on_close(stream: Any) -> None:
    """Make closing `stream` reset the connection, also when the process is killed.

    After a normal close, the kernel retransmits unacknowledged data for minutes.
    """
    stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def limit_retransmission(stream: Any, seconds: float | None) -> None:
    """Make the kernel stop retransmitting after `seconds`, even while this process is suspended."""
    if sys.platform == "linux":
        milliseconds = 0 if seconds is None else max(1, math.ceil(1000 * seconds))
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
