"""The table of sites as rows of cells, read by the same code as a log."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from iac_control.errors import InputError, suggest
from iac_control.logs.decimals import DecimalMark
from iac_control.logs.names import fold
from iac_control.logs.tables import Table, open_table
from iac_control.plant.log_format import LogFormat

SITE, LOGS, PLANT = "site", "logs", "plant"
MAX_SITES = 10_000


@dataclass(frozen=True)
class Row:
    number: int
    """As an editor would show it."""
    cells: dict[str, str]
    """The cells that are not empty, by column."""


@dataclass(frozen=True)
class Sheet:
    columns: list[str]
    """As they are spelt, but for `site`, `logs` and `plant`, which are in lower case."""
    rows: list[Row]
    mark: DecimalMark

    def number(self, row: Row, column: str) -> float | None:
        """The number in a cell, if it holds one. `confirm` must follow the last call."""
        return self.mark.numbers(pl.Series(column, [row.cells[column]]), pl.Series([row.number]))[0]

    def confirm(self) -> None:
        """Refuse a table whose numbers could have been meant otherwise."""
        try:
            self.mark.confirm()
        except InputError as error:
            raise _of_the_table(error) from None


def read_sheet(path: Path, form: LogFormat) -> Sheet:
    try:
        with open_table(path, form, [SITE, LOGS, PLANT]) as table:
            names = [fold(n) if fold(n) in (SITE, LOGS, PLANT) else n for n in table.names]
            _check_header(names)
            records = table.rows.with_columns(pl.exclude("row").cast(pl.String)).collect().rows()
            _check_widths(table)
    except InputError as error:
        raise _of_the_table(error) from None
    rows = [row for number, *cells in records if (row := _row(number, names, cells)).cells]
    if not 0 < len(rows) <= MAX_SITES:
        raise InputError(f"it lists {len(rows):,} sites. Give from 1 to {MAX_SITES:,}, one a row.")
    columns = [name for name in names if name and not name.startswith("#")]
    return Sheet(columns, rows, DecimalMark(form.decimal, table.separator))


def _of_the_table(error: InputError) -> InputError:
    """The reader's remedies name keys of a plant file. For this table they are options."""
    message = re.sub(r"\blog\.(decimal|encoding|separator|sheet)\b", r"--\1", str(error))
    return InputError(message.replace("the log is empty", "the table is empty"))


def _check_header(names: list[str]) -> None:
    for needed in (SITE, LOGS):
        if needed not in names:
            close = [name for name in names if suggest(name, [needed]).startswith("Did")]
            remedy = f"Rename {close[0]!r}." if close else "Add it."
            raise InputError(f"no column {needed!r} in the header {names!r:.200}. {remedy}")
    for name in names:
        if name and not name.startswith("#") and names.count(name) > 1:
            raise InputError(f"two columns are named {name!r}. Remove one.")


def _check_widths(table: Table) -> None:
    """An empty cell has a meaning here, so one cell too many or too few could pass unseen."""
    if table.lines is None:
        return
    lines = table.lines.collect()
    named = max(place for place, name in enumerate(table.names) if name) + 1
    reader = csv.reader(lines["line"], delimiter=table.separator)
    for cells in reader:
        spilt = len(cells) > len(table.names) and table.separator == ","
        if any(cell.strip() for cell in cells) and (spilt or len(cells) < named):
            raise InputError(
                f"row {lines['row'][reader.line_num - 1]} has {len(cells)} cell(s) and the header "
                f"{len(table.names)}. Give each column a cell, empty if need be, and put quotes "
                f"around a cell that holds {table.separator!r}."
            )


def _row(number: int, names: list[str], cells: list[str | None]) -> Row:
    filled = {}
    for place, cell in enumerate(cells):
        if not (text := (cell or "").strip()):
            continue
        if place >= len(names) or not names[place]:
            raise InputError(
                f"row {number}: {text!r:.60} is in column {place + 1}, which has no name. "
                "Name the column, or remove the cell."
            )
        if not names[place].startswith("#"):
            filled[names[place]] = text
    return Row(number, filled)
