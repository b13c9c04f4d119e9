"""Opening a file or a data frame as a table of named columns."""

import csv
import io
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import islice
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol

import polars as pl

from iac_control.errors import InputError, suggest
from iac_control.logs.choices import OpenChoice
from iac_control.logs.headers import find_header, score_header
from iac_control.logs.names import fold, only, places
from iac_control.logs.text_files import COMPRESSION_MODULES, collapse_spaces, decompress_file
from iac_control.logs.workbooks import read_sheets
from iac_control.plant.log_format import LogFormat


class PandasFrame(Protocol):
    """A pandas data frame, named without importing pandas."""

    def reset_index(self) -> Any: ...


Source = str | PathLike[str] | pl.DataFrame | pl.LazyFrame | PandasFrame

MAX_BYTES = 16_000_000_000
MAX_WORKBOOK_BYTES = 200_000_000
MAX_COLUMNS = 10_000
HEAD_ROWS = 100
_HEAD_CHARACTERS = 4_000_000
_BATCH_CELLS = 3_000_000
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


@dataclass(frozen=True)
class Table:
    """The rows below a header."""

    names: list[str]
    rows: pl.LazyFrame
    """Columns "0", "1", ... as in `names`, and `row`: the number that an editor would show."""
    separator: str = ","
    lines: pl.LazyFrame | None = None
    """The same rows as text, where the source is a text file."""

    def column(self, name: str | int, key: str) -> int:
        """The position of the column that the plant file names under `key`."""
        if isinstance(name, int) and name < len(self.names):
            return name
        if isinstance(name, str) and (found := places(name, self.names)):
            return only(name, found)
        raise InputError(f"no column {name!r} for {key}. {suggest(str(name), self.names)}")

    def batches(self) -> Iterator[pl.DataFrame]:
        """The rows, a few million cells at a time."""
        return iter(self.rows.collect_batches(chunk_size=_BATCH_CELLS // len(self.names)))

    def short_rows(self, tag_column: int | None = None) -> pl.Series:
        """The rows that lack cells, so that those they have may be cut off or out of place.

        In a long log each tag may have its own number of cells: `tag_column` is the tags' index.
        """
        if self.lines is None:
            return pl.Series(dtype=pl.UInt32)
        line = pl.col("line").str
        unquoted = line.replace_all('"[^"]*"', "").str
        tag = pl.lit(None)
        if tag_column is not None:
            tag = line.split(self.separator).list.get(tag_column, null_on_oob=True).hash()
        counts = self.lines.select(
            "row",
            cells=unquoted.count_matches(self.separator, literal=True) + 1,
            tag=tag,
            open=line.count_matches('"', literal=True) % 2,
        ).collect(engine="streaming")
        if counts["open"].sum():
            return pl.Series(dtype=pl.UInt32)  # a cell spans lines, so lines are not rows
        usual = pl.col("cells").filter(pl.col("cells") > 1).median().clip(0, len(self.names))
        if self.separator == " ":  # an empty cell leaves no trace, and shifts those after it
            usual = pl.lit(len(self.names))
        elif tag_column is not None:
            is_last_and_alone = (pl.len().over("tag") == 1) & (pl.col("row") == pl.max("row"))
            usual = pl.when(is_last_and_alone).then(usual).otherwise(usual.over("tag"))
        return counts.filter(pl.col("cells") < usual)["row"]


def describe(source: Source, position: int) -> str:
    """What to call a source in a message."""
    return str(source) if isinstance(source, str | PathLike) else f"data frame {position + 1}"


@contextmanager
def open_table(source: Source, form: LogFormat, expected: Collection[str]) -> Iterator[Table]:
    """The table in `source`. The `expected` names tell its header from the rows around it."""
    try:
        with ExitStack() as stack:
            table = _open(source, form, {fold(name) for name in expected}, stack)
            if not table.names:
                raise InputError("the log is empty. Export it again, with a header and rows.")
            if len(table.names) > MAX_COLUMNS:
                raise InputError(
                    f"more than the limit of {MAX_COLUMNS:,} columns. Export fewer tags."
                )
            yield table
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror or error}). Check the path.") from None
    except (UnicodeError, csv.Error, pl.exceptions.PolarsError) as error:
        if isinstance(error, UnicodeError) or "utf-8" in str(error).lower():
            raise InputError(
                f"the file is not {form.encoding} text. Save it as UTF-8, or set log.encoding, "
                'such as "cp1252" or "utf-16".'
            ) from None
        raise InputError(
            f"cannot be read as a table ({str(error).splitlines()[0]:.120}). Look for a stray "
            "quote, or export it again as CSV, Parquet or Excel."
        ) from None


def _open(source: Source, form: LogFormat, expected: set[str], stack: ExitStack) -> Table:
    def create_scratch_directory() -> Path:
        return Path(stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True)))

    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return _typed(source.lazy())
    if not isinstance(source, str | PathLike):
        return _from_pandas(source, form.decimal or ".")
    path = Path(source).absolute()
    if path.suffix.lower() == ".zip":
        raise InputError("a ZIP archive is not a log. Extract it, and name the files in it.")
    if path.suffix.lower() in COMPRESSION_MODULES:
        path = decompress_file(path, create_scratch_directory(), MAX_BYTES)
    workbook = path.suffix.lower() in _WORKBOOKS
    if path.stat().st_size > (limit := MAX_WORKBOOK_BYTES if workbook else MAX_BYTES):
        raise InputError(f"larger than the limit of {limit:,} bytes. Export less, or as Parquet.")
    if path.suffix.lower() in (".parquet", ".pq"):
        return _typed(pl.scan_parquet(path, glob=False))
    if workbook:
        return _workbook(read_sheets(path, form, create_scratch_directory()), expected)
    if form.separator == " ":
        path = collapse_spaces(path, form.encoding, create_scratch_directory())
    return _text(path, form, expected)


def _typed(frame: pl.LazyFrame, names: list[str] | None = None) -> Table:
    given = frame.collect_schema().names()
    rows = frame.select(pl.nth(place).alias(str(place)) for place in range(len(given)))
    return Table([name.strip() for name in names or given], rows.with_row_index("row", 1))


def _from_pandas(frame: Any, mark: str) -> Table:
    """A pandas frame, with its index as the first column unless that only numbers the rows."""
    if not hasattr(frame, "reset_index") or not hasattr(frame, "columns"):
        raise InputError(f"a {type(frame).__name__} is not a log. Give a path or a data frame.")
    if frame.index.name is not None or frame.index.dtype.kind not in "iu":
        frame = frame.reset_index(allow_duplicates=True)
    columns = {}
    for place, (_, column) in enumerate(frame.items()):
        if getattr(column.dtype, "tz", None):
            series = pl.Series(column.dt.tz_convert(None).to_numpy("datetime64[us]"))
            series = series.dt.replace_time_zone("UTC")
        elif column.dtype.kind in "Mm":
            series = pl.Series(column.to_numpy(f"{column.dtype.kind}8[us]"))
        elif column.dtype.kind in "fiu":
            series = pl.Series(column.to_numpy(float, na_value=float("nan")), nan_to_null=True)
        else:
            text = column.astype("string").to_numpy(object, na_value=None)
            series = pl.Series(text.tolist(), dtype=pl.String)
            if mark != ".":  # numbers among text take the mark that the text is read with
                numbers = pl.Series([isinstance(cell, float) for cell in column], dtype=pl.Boolean)
                series = series.str.replace(".", mark, literal=True).zip_with(numbers, series)
        columns[str(place)] = series
    return _typed(pl.LazyFrame(columns), [str(name) for name in frame.columns])


def _workbook(sheets: dict[str, pl.LazyFrame], expected: set[str]) -> Table:
    heads = {
        name: rows.head(HEAD_ROWS).drop("row").collect().rows() for name, rows in sheets.items()
    }
    used = [name for name in sheets if heads[name]]
    used = [
        name for name in used if any(score_header(row, expected)[0] for row in heads[name])
    ] or used
    if len(used) > 1:
        raise OpenChoice(
            f"there are several sheets. Set log.sheet to one of {used}.", sheet=used[0]
        )
    if not used:
        return Table([], pl.LazyFrame())
    header = find_header(heads[used[0]], expected)
    names = [(name or "").strip() for name in heads[used[0]][header]]
    return Table(names, sheets[used[0]].slice(header + 1))


def _text(path: Path, form: LogFormat, expected: set[str]) -> Table:
    with path.open(encoding=form.encoding) as file:
        head = file.read(_HEAD_CHARACTERS).removeprefix("\ufeff")
        native = file.newlines in ("\n", "\r\n") and form.encoding == "utf-8"
    if "\0" in head:
        raise UnicodeError
    lines = list(islice(io.StringIO(head), HEAD_ROWS))
    candidates = []
    for separator in form.separator or "\t;,|":
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        rows = [(row, reader.line_num) for row in reader if row]
        widest = max((len(row) for row, _ in rows[len(rows) // 2 :]), default=0)
        candidates += [(row, separator, line) for row, line in rows if widest > 1]
    if not candidates and len(head.split()) > 1:
        message = "no columns were found. Set log.separator to the mark between cells."
        is_spaced = not form.separator and len(lines[len(lines) // 2].split()) > 1
        raise OpenChoice(message, separator=" ") if is_spaced else InputError(message)
    if not candidates:
        return Table([], pl.LazyFrame())
    separator = max(candidates, key=lambda found: score_header(found[0], expected))[1]
    candidates = [candidate for candidate in candidates if candidate[1] == separator]
    names, _, skip = candidates[find_header([row for row, _, _ in candidates], expected)]
    body = path if native else path.read_text(encoding=form.encoding).encode()
    frame = pl.scan_csv(
        body,
        has_header=False,
        separator=separator,
        skip_lines=skip,
        schema={**{str(place): pl.String for place in range(len(names))}, "surplus": pl.String},
        missing_columns="insert",
        extra_columns="ignore",
        truncate_ragged_lines=True,
        raise_if_empty=False,
        glob=False,
    )
    return Table(
        [name.strip() for name in names],
        frame.with_row_index("row", skip + 1),
        separator,
        pl.scan_lines(body, glob=False).with_row_index("row", 1).slice(skip),
    )
