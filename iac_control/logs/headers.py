"""Identification of the header among the first rows of a table."""

import re
from collections.abc import Sequence

from iac_control.errors import InputError
from iac_control.logs.dates import LIKE_A_TIME
from iac_control.logs.names import fold

type Row = Sequence[str | None]
_NUMERIC = re.compile(r"[-+]?[\d.,:/ TZ+-]*\d([eE][-+]?\d+)?Z?")


def score_header(row: Row, expected: set[str]) -> tuple[int, float]:
    """Return the number of `expected` names in `row`, and the number of its distinct words.

    The words of a row that starts with "#" count half, as it is more often an annotation.
    """
    cells = {fold(cell) for cell in row if cell and cell.strip()}
    word_count = sum(not _NUMERIC.fullmatch(cell.upper()) for cell in cells)
    is_comment = bool(row) and (row[0] or "").startswith("#")
    return len(expected & cells), word_count / 2 if is_comment else word_count


def find_header(rows: Sequence[Row], expected: set[str]) -> int:
    """Return the index of the header in `rows`. Raise `InputError` if the best row holds data."""
    index = max(range(len(rows)), key=lambda index: score_header(rows[index], expected))
    if score_header(rows[index], expected)[0] or len(rows) < 2:
        return index
    # A header has a name, or nothing, above the first number or time of a row of data.
    data_row = max(reversed(rows), key=lambda row: sum(map(_is_number_or_time, row)))
    for name, cell in zip(rows[index], data_row, strict=False):
        if _is_number_or_time(cell):
            if _is_number_or_time(name):
                raise InputError(
                    f"the header is missing: the first row holds data, {list(rows[0])!r:.80}. "
                    "Add a row above it that names each column."
                )
            break
    return index


def _is_number_or_time(cell: str | None) -> bool:
    return re.match(LIKE_A_TIME, cell or "") is not None
