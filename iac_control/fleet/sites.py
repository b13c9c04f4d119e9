"""Each row of the table as a site: a name that is safe for a folder, a checked plant, and logs."""

import glob
import ntpath
import os
import re
from dataclasses import dataclass
from pathlib import Path

from iac_control.errors import InputError, at
from iac_control.fleet.columns import Template, check_columns
from iac_control.fleet.sheet import LOGS, PLANT, SITE, Row, read_sheet
from iac_control.logs.names import fold
from iac_control.logs.reading import listed
from iac_control.plant.file import load_plant
from iac_control.plant.log_format import LogFormat
from iac_control.plant.spec import Plant

_LONGEST_NAME = 60
_FAULTS_TOLD = 20


@dataclass(frozen=True)
class Site:
    name: str
    plant: Plant
    logs: tuple[Path, ...]


def read_sites(template: Template, path: Path, form: LogFormat) -> list[Site]:
    """The sites of the table at `path`. The faults of all its rows are told together."""
    with at(path):
        sheet, templates = read_sheet(path, form), {"": template}
        for row in sheet.rows:
            if (name := row.cells.get(PLANT, "")) not in templates:
                with at(f"row {row.number}"):
                    templates[name] = Template.of(name, load_plant(path.parent / _portable(name)))
        check_columns(sheet, list(templates.values()))

        sites, faults = [], []
        taken: dict[str, Row] = {}
        for row in sheet.rows:
            try:
                with at(f"row {row.number}"):
                    name = _name(row, taken)
                with at(f"row {row.number} ({name})"):
                    plant = templates[row.cells.get(PLANT, "")].filled(sheet, row)
                    sites.append(Site(name, plant, _logs(row.cells.get(LOGS, ""), path.parent)))
            except InputError as error:
                faults.append(str(error))
        sheet.confirm()
        if len(faults) > 1:
            told = "\n  ".join(faults[:_FAULTS_TOLD]) + "\n  ..." * (len(faults) > _FAULTS_TOLD)
            raise InputError(f"{len(faults)} rows cannot be used.\n  {told}")
        if faults:
            raise InputError(faults[0])
    return sites


def _name(row: Row, taken: dict[str, Row]) -> str:
    """A site's name, which must make a folder of its own on any system."""
    if not (name := row.cells.get(SITE)):
        raise InputError("the site has no name. Give it one, or remove the row.")
    odd = re.search(r'[<>:"/\\|?*]|^\.|\.$', name) or not name.isprintable()
    if odd or len(name) > _LONGEST_NAME or ntpath.isreserved(name):
        raise InputError(
            f"{name!r:.80} cannot name a folder. Use up to {_LONGEST_NAME} printable characters, "
            'none of < > : " / \\ | ? *, no dot at either end, and no device name such as AUX.'
        )
    try:
        os.fsencode(name)
    except UnicodeError:
        raise InputError(
            f"{name!r} cannot name a folder in this locale. Use a UTF-8 one, or rename the site."
        ) from None
    if (first := taken.setdefault(fold(name), row)) is not row:
        raise InputError(
            f"{name!r} would share a folder with {first.cells[SITE]!r} of row {first.number}. "
            "Rename one, or give all logs of a site in one cell, with ; between them."
        )
    return name


def _logs(cell: str, folder: Path) -> tuple[Path, ...]:
    whole = os.path.exists(folder / _portable(cell))  # noqa: PTH110 (Path raises on a long name)
    names = [cell] if whole else re.split(r"[;|\n]", cell)
    found = [path for name in names if name.strip() for path in _matches(name.strip(), folder)]
    if not found:
        raise InputError("the site has no logs. Give a file, or a pattern such as north/*.csv.")
    return tuple({path.resolve(): path for path in listed(found)}.values())


def _matches(name: str, folder: Path) -> list[Path]:
    for pattern in (glob.escape(_portable(name)), _portable(name)):
        if found := glob.glob(pattern, root_dir=folder, recursive=True):  # noqa: PTH207
            return [folder / match for match in sorted(found)]
    raise InputError(
        f"no log matches {name!r:.200} in {folder.absolute()}. Give paths from the table's folder, "
        "with ; between them."
    )


def _portable(name: str) -> str:
    """A path as it was typed on Windows or elsewhere."""
    return name.replace("\\", "/")
