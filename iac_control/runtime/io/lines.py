"""JSON lines on two pipes, for a gateway in any language."""

import asyncio
import fcntl
import json
import os
import queue
import select
import stat
import termios
import threading
import time
from collections.abc import Mapping, Sequence

from iac_control.runtime.io.link import EndOfInputError, Link, LinkError, Sample
from iac_control.runtime.io.points import Point

_MAX_LINE_BYTES = 16_000_000
_POLL_SECONDS = 0.001


class LinesLink(Link):
    """Reads a file's next line or a pipe's newest, so that no backlog is acted on."""

    consumes_input = True

    def __init__(self, source: int = 0, sink: int = 1) -> None:
        """`source` and `sink` are file descriptors."""
        self._source, self._sink = source, sink
        self._source_is_file = stat.S_ISREG(os.fstat(source).st_mode)
        self._sink_is_pipe = stat.S_ISFIFO(os.fstat(sink).st_mode)
        self._lines: queue.Queue[tuple[bytes, float]] = queue.Queue(1)
        self._reader = threading.Thread(target=self._receive_lines, daemon=True)
        self._outgoing: dict[str, float] = {}

    def _receive_lines(self) -> None:
        with open(self._source, "rb", closefd=False) as source:
            while line := source.readline(_MAX_LINE_BYTES):
                if line.strip():
                    if not self._source_is_file:
                        self._pop_line()
                    self._lines.put((line, time.monotonic()))

    def _pop_line(self) -> tuple[bytes, float] | None:
        try:
            return self._lines.get_nowait()
        except queue.Empty:
            return None

    async def open(self, inputs: Sequence[Point], outputs: Sequence[Point]) -> None:
        if self._reader.ident is None:
            self._reader.start()

    async def read(self, points: Sequence[Point]) -> list[Sample]:
        while (entry := self._pop_line()) is None:
            if not self._reader.is_alive() and self._lines.empty():
                raise EndOfInputError
            await asyncio.sleep(_POLL_SECONDS)
        line, received = entry
        age = 0.0 if self._source_is_file else time.monotonic() - received
        try:
            values = json.loads(line)
        except ValueError, RecursionError:
            values = None
        if not isinstance(values, dict):
            return [Sample.from_fault("the line is not a JSON object", age)] * len(points)
        return [
            Sample.parse(values[p.at], age) if p.at in values else Sample.from_fault("missing", age)
            for p in points
        ]

    async def limit_delivery_time(self, seconds: float | None) -> None:
        """Wait until the gateway has read the last line, so that moves never queue in the pipe."""
        while seconds is not None and self._has_unread_output():
            await asyncio.sleep(_POLL_SECONDS)

    def _has_unread_output(self) -> bool:
        return self._sink_is_pipe and any(fcntl.ioctl(self._sink, termios.FIONREAD, bytes(4)))

    async def write(self, values: Mapping[Point, float]) -> dict[Point, str]:
        if not select.select([], [self._sink], [], 0)[1]:
            raise LinkError("nothing reads the output")
        self._outgoing |= {p.at: int(v) if v.is_integer() else v for p, v in values.items()}
        return dict.fromkeys(values, "")

    def flush(self) -> None:
        values, self._outgoing = self._outgoing, {}
        line = json.dumps(values).encode() + b"\n" if values else b""
        try:
            while line:
                line = line[os.write(self._sink, line) :]
        except OSError:
            raise EndOfInputError from None

    async def close(self, *, graceful: bool) -> None:
        self._outgoing = {}
