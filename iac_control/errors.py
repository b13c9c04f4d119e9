"""The errors that users see: each is one message with the place, the cause and the remedy."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """A plant file, log, run, bundle or argument that cannot be used as it is."""


class ExportError(RuntimeError):
    """An exported file does not reproduce what was trained."""


@contextmanager
def at(place: object) -> Iterator[None]:
    """Put `place` in front of the message of any `InputError` raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def suggest(word: str, known: Iterable[str]) -> str:
    """The remedy for an unknown `word`: the closest known one, or else the choices."""
    choices = {choice.lower(): choice for choice in known}
    if close := get_close_matches(word.lower(), choices, n=1):
        return f"Did you mean {choices[close[0]]!r}?"
    names = list(choices.values())
    if not names:
        return "Remove it."
    return f"Choose from: {', '.join(names[:20])}{', ...' * (len(names) > 20)}."
