"""Telling a table's rows of data from its footers, markers and broken rows."""

from collections import Counter
from collections.abc import Iterator

import polars as pl

from iac_control.errors import InputError
from iac_control.logs.cells import first, tidy
from iac_control.logs.dates import LIKE_A_TIME
from iac_control.logs.tables import Table
from iac_control.plant.log_format import LogFormat

_ROW_COUNT = ["$RT_COUNT$", "$rt_count$"]
"""WinCC's last row, which has a count in the time column."""


def timed_rows(
    table: Table, form: LogFormat, clocks: list[int], labels: list[int], notes: Counter[str]
) -> Iterator[pl.DataFrame]:
    """The rows that have a time, with their `stamp` and `episode`, and whether they are `short`."""
    stamp = pl.col(str(clocks[0]))
    if isinstance(table.rows.collect_schema()[str(clocks[0])], pl.Categorical | pl.Enum):
        stamp = stamp.cast(pl.String)
    if len(clocks) == 2:  # a workbook gives a date a clock of 0:00, and a clock a date in 1899
        day, clock = (pl.col(str(place)).cast(pl.String) for place in clocks)
        stamp = day.str.replace(r" 00:00:00[.0]*$", "") + clock.str.replace(r"^(1899\S+ )?", " ")
    short, tag_column = None, table.column(form.tag, "log.tag") if form.tag else None
    for batch in table.batches():
        batch = batch.with_columns(stamp=stamp, short=False)
        if short is None and batch[str(len(table.names) - 1)].has_nulls():
            short = table.short_rows(tag_column)
        if short is not None:
            batch = batch.with_columns(short=pl.col("row").is_in(short.implode()))
        timed = batch["stamp"].is_not_null()
        if batch["stamp"].dtype == pl.String:
            pattern = r"\d" if form.time_format else LIKE_A_TIME
            timed = batch["stamp"].str.contains(pattern).fill_null(False)
        if form.tag:
            tags = batch[str(tag_column)].cast(pl.String)
            timed &= ~tags.is_in(_ROW_COUNT).fill_null(False)
        if not timed.all():
            others = batch.filter(~timed).select(map(str, range(len(table.names))))
            _refuse_other_header(table, others, batch["row"].filter(~timed))
            blank = others.select(pl.all_horizontal(pl.all().is_null())).to_series()
            notes["rows without a time"] += len(others) - int(blank.sum())
        if short is not None and len(short):
            # A row that ends within its time stamp has no time.
            after = [str(place) for place in range(max(clocks) + 1, len(table.names))]
            ends_early = batch.select(pl.all_horizontal(True, pl.col(after).is_null())).to_series()
            cut_off = timed & batch["short"] & ends_early
            notes["rows that were cut off"] += int(cut_off.sum())
            timed &= ~cut_off
        batch = batch if timed.all() else batch.filter(timed)
        spilt = "surplus" in batch and batch["surplus"].count()
        if spilt and (extra := tidy(batch["surplus"]).is_not_null()).any():
            raise InputError(
                f"{first(extra, batch['surplus'], batch['row'])} lies beyond the header's "
                f"{len(table.names)} columns. Mend the row, or quote cells that hold a separator."
            )
        for place in labels:
            batch = batch.with_columns(episode=tidy(batch[str(place)]))
            if batch["episode"].has_nulls():
                row = batch["row"].filter(batch["episode"].is_null())[0]
                raise InputError(f"row {row} has no {form.episode!r}. Give each row its episode.")
        if len(batch):
            yield batch


def _refuse_other_header(table: Table, untimed: pl.DataFrame, rows: pl.Series) -> None:
    """Refuse exports that were pasted together with their columns in different orders."""
    names = tidy(pl.Series(table.names)).to_list()
    cells = pl.DataFrame([tidy(column) for column in untimed]).with_columns(row=rows)
    known = [name for name in names if name]
    moved = [
        pl.nth(place).is_in(known) & pl.nth(place).ne_missing(name)
        for place, name in enumerate(names)
    ]
    if len(found := cells.filter(pl.sum_horizontal(moved) > 1)):
        raise InputError(
            f"row {found['row'][0]} is a header with the columns in another order. "
            "Split the log there into two files."
        )
