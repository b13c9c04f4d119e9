"""Reading the sheets of a workbook in bounded memory."""

import json
import os
import subprocess
import sys
from pathlib import Path

import polars as pl

from iac_control.errors import InputError, suggest
from iac_control.plant.log_format import LogFormat

MAX_SHEET_CELLS = 25_000_000
MAX_MEMORY_BYTES = 4_000_000_000
_WORKER_PATH = Path(__file__).with_name("workbook_worker.py")
_SUGGESTED_FIX = (
    "Delete any stray cell far below or beside the data (Ctrl+End finds it), name the sheet "
    "with the data in log.sheet, or save that sheet as CSV."
)


def read_sheets(path: Path, form: LogFormat, scratch_directory: Path) -> dict[str, pl.LazyFrame]:
    """Return each non-empty sheet, or only `form.sheet`, as text columns "0", "1", ... and `row`.

    The frames read from files in `scratch_directory`.
    """
    request = {
        "path": str(path),
        "output_directory": str(scratch_directory),
        "sheet_name": form.sheet,
        "decimal_mark": form.decimal or ".",
        "max_cells": MAX_SHEET_CELLS,
        "max_memory_bytes": MAX_MEMORY_BYTES,
    }
    worker = subprocess.run(
        [sys.executable, "-P", _WORKER_PATH],
        input=json.dumps(request).encode(),
        capture_output=True,
        env=os.environ | {"POLARS_MAX_THREADS": "1", "RUST_BACKTRACE": "0"},
    )
    if worker.returncode:
        lines = worker.stderr.decode(errors="replace").splitlines()
        causes = [line for line in lines if line and not line.startswith("note:")]
        cause = causes[-1] if causes else f"exit code {worker.returncode}"
        raise InputError(
            f"cannot be read as a workbook within the limit of {MAX_MEMORY_BYTES:,} bytes of "
            f"memory ({cause:.120}). {_SUGGESTED_FIX}"
        )
    reply = json.loads(worker.stdout)
    if "error" in reply:
        raise InputError(f"cannot be read as a workbook ({reply['error']}). Export it again.")
    if "oversize" in reply:
        raise InputError(f"{reply['oversize']}. {_SUGGESTED_FIX}")
    if form.sheet and form.sheet not in reply["sheet_names"]:
        raise InputError(f"no sheet {form.sheet!r}. {suggest(form.sheet, reply['sheet_names'])}")
    return {
        name: pl.scan_ipc(sheet_path, glob=False)
        for index, name in enumerate(reply["sheet_names"])
        if (sheet_path := scratch_directory / f"{index}.arrow").exists()
    }
