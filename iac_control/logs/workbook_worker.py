"""A script that converts the sheets of a workbook to Arrow files, under a memory limit.

The workbook library allocates the whole rectangle around a sheet's cells, and aborts the process
if that fails. `workbooks.read_sheets` therefore runs this file in a process of its own.
"""

import json
import re
import sys
import zipfile
from pathlib import Path
from typing import Any

import fastexcel
import polars as pl

_ERROR_CELL_TYPE = re.compile(rb"""(<(?:\w+:)?c\s[^<>]*?\bt=)["']e["']""")


def limit_memory(max_bytes: int) -> None:
    """Make allocations fail beyond `max_bytes`. Only Linux enforces such a limit."""
    if sys.platform == "linux":
        import resource

        inherited, hard_limit = resource.getrlimit(resource.RLIMIT_DATA)
        if inherited == resource.RLIM_INFINITY or inherited > max_bytes:
            resource.setrlimit(resource.RLIMIT_DATA, (max_bytes, hard_limit))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def retype_error_cells(path: Path, output_directory: Path) -> Path:
    """Copy an .xlsx file into `output_directory`, with errors such as #N/A typed as text.

    The library reads an error as an empty cell, which would mean "unchanged" or "the default".
    """
    output_path = output_directory / "retyped.xlsx"
    with (
        zipfile.ZipFile(path) as source,
        zipfile.ZipFile(output_path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as output,
    ):
        for name in dict.fromkeys(source.namelist()):
            content = source.read(name)
            if b'"e"' in content or b"'e'" in content:
                content = _ERROR_CELL_TYPE.sub(rb'\1"str"', content)
            output.writestr(name, content)
    return output_path


def convert_sheets(
    path: str, output_directory: str, sheet_name: str | None, decimal_mark: str, max_cells: int
) -> dict[str, Any]:
    """Write the non-empty rows of sheet i as text to `output_directory`/i.arrow.

    Return the `sheet_names`, or an `oversize` message. A `sheet_name` selects only that sheet.
    """
    workbook_path = Path(path)
    if workbook_path.suffix.lower() in (".xlsx", ".xlsm"):
        workbook_path = retype_error_cells(workbook_path, Path(output_directory))
    book = fastexcel.read_excel(workbook_path)
    for index, name in enumerate(book.sheet_names):
        if sheet_name and name != sheet_name:
            continue
        sheet = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
        if sheet.height * sheet.width > max_cells:
            return {
                "oversize": f"sheet {name!r} spans {sheet.height:,} rows and {sheet.width:,} "
                f"columns, more than the limit of {max_cells:,} cells"
            }
        if not sheet.width:
            continue
        text = sheet.to_polars()
        del sheet
        numbers = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="float").to_polars()
        # As text, the library rounds a number to nine decimals: restore it, with the log's mark.
        cells = text.select(
            pl.when(rounded.cast(pl.Float64, strict=False).is_not_null() & (exact % 1 != 0))
            .then(exact.cast(pl.String).str.replace(".", decimal_mark, literal=True))
            .otherwise(rounded)
            .alias(str(column))
            for column, (rounded, exact) in enumerate(zip(text, numbers, strict=True))
        )
        rows = cells.with_row_index("row", 1).filter(
            pl.any_horizontal(pl.exclude("row").is_not_null())
        )
        rows.write_ipc(Path(output_directory, f"{index}.arrow"))
    return {"sheet_names": book.sheet_names}


if __name__ == "__main__":
    request = json.load(sys.stdin)
    limit_memory(request.pop("max_memory_bytes"))
    try:
        reply = convert_sheets(**request)
    except (fastexcel.FastExcelError, zipfile.BadZipFile) as error:
        reply = {"error": f"{str(error).splitlines()[0]:.120}"}
    json.dump(reply, sys.stdout)
