"""Matching the names in a plant file to those in a log."""

import unicodedata
from collections.abc import Collection, Sequence

from iac_control.errors import InputError


def fold(name: str) -> str:
    """`name` without the differences of case and spacing that a reader would overlook."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def places(name: str, names: Sequence[str], taken: Collection[str] = ()) -> list[int]:
    """Where `name` stands in `names`: as it is, or else spelt like it and not `taken`."""
    if name in names:
        return [place for place, other in enumerate(names) if other == name]
    folded = fold(name)
    return [p for p, other in enumerate(names) if fold(other) == folded and other not in taken]


def only(name: str, found: Sequence[int]) -> int:
    """The one place among those `found` for the column `name`."""
    if len(found) > 1:
        raise InputError(
            f"columns {found[0] + 1} and {found[1] + 1} are both named {name!r}. Rename one, or "
            'set log.quality = "next" and log.good if the second is the quality of the first.'
        )
    return found[0]
