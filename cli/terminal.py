"""Escaping of control characters in all that the commands print."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

_CONTROL_CODES = [
    *range(0x00, 0x09),  # C0, except for the tab and the line feed
    *range(0x0B, 0x20),
    *range(0x7F, 0xA0),  # DEL and C1
    *range(0x202A, 0x202F),  # bidirectional overrides
    *range(0x2066, 0x206A),
]
_ESCAPES = {code: f"\\u{code:04x}" for code in _CONTROL_CODES}


def escape_controls(text: str) -> str:
    """Replace each control character with its JSON escape, so that JSON keeps its value."""
    return text.translate(_ESCAPES)


class _EscapingStream(io.TextIOBase):
    """A text stream that escapes control characters. It has no `buffer` that could bypass it."""

    def __init__(self, stream: TextIO):
        self.stream = stream

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return self.stream.encoding

    def write(self, text: str) -> int:
        self.stream.write(escape_controls(text))
        return len(text)

    def flush(self) -> None:
        self.stream.flush()

    def close(self) -> None:
        """Leave the wrapped stream to its owner."""

    def isatty(self) -> bool:
        return self.stream.isatty()

    def fileno(self) -> int:
        return self.stream.fileno()


@contextmanager
def escape_output() -> Iterator[None]:
    """Escape control characters on standard output and standard error within the context."""
    stdout: Any = _EscapingStream(sys.stdout)
    stderr: Any = _EscapingStream(sys.stderr)
    with redirect_stdout(stdout), redirect_stderr(stderr):
        yield


def get_raw_stderr() -> TextIO:
    """Return standard error without escaping, for a progress bar's own control sequences."""
    return sys.stderr.stream if isinstance(sys.stderr, _EscapingStream) else sys.stderr
