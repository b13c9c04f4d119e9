"""The error for what a log leaves open, which only its owner can settle."""

from typing import Any

from iac_control.errors import InputError


class OpenChoice(InputError):
    """A log needs keys of the `log` table. With the `trial` ones it can at least be surveyed."""

    def __init__(self, message: str, **trial: Any):
        super().__init__(message)
        self.trial = trial


def open_choice(error: BaseException | None) -> OpenChoice | None:
    """The choice that `error` began as, before places were put in front of its message."""
    while error is not None and not isinstance(error, OpenChoice):
        error = error.__context__
    return error
