"""Reading cells as text, and comparing them with the values that a plant file lists."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from iac_control.plant.log_format import Cell

SWITCH_WORDS = {"on": 1.0, "true": 1.0, "yes": 1.0, "off": 0.0, "false": 0.0, "no": 0.0}


def tidy(cells: pl.Series) -> pl.Series:
    """Cells as text in lower case, without padding. An empty one is null."""
    text = cells.cast(pl.String).str.strip_chars(" \t\r\u00a0\u202f\"'").str.to_lowercase()
    return text.set(text == "", None)


def holds(cells: pl.Series, values: Sequence[Cell]) -> np.ndarray:
    """Which cells hold one of `values`, whatever the case of a word or spelling of a number."""
    distinct = cells.unique().drop_nulls()
    found = meanings(distinct).is_in(meanings(pl.Series(map(str, values))).implode())
    return cells.is_in(distinct.filter(found).implode()).fill_null(False).to_numpy()


def meanings(cells: pl.Series) -> pl.Series:
    """Cells as text that is the same for "1", "1,0" and "ON"."""
    text = tidy(cells).str.normalize("NFKC")
    text = text.replace({word: str(number) for word, number in SWITCH_WORDS.items()})
    numbers = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    return numbers.cast(pl.String).fill_null(text)


def first(where: pl.Series | np.ndarray, cells: pl.Series, rows: pl.Series) -> str:
    """The row and content of the first of the cells picked by `where`, for a message."""
    return f"row {rows.filter(where)[0]}: {cells.filter(where)[0]!r:.60}"
