"""Writing a folder all at once, and reading it back whole."""

import hashlib
import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from uuid import uuid4

from iac_control.errors import InputError, at
from iac_control.plant.fields import Table
from iac_control.store.paths import check_path, find_existing_ancestor

MAX_BYTES = 500_000_000
_PREFIX = ".iac-control-"
_PENDING = f"{_PREFIX}pending"


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def as_json(document: Table) -> bytes:
    return document.model_dump_json(indent=1).encode() + b"\n"


def check_target(target: Path, marker: str) -> None:
    """Refuse a `target` that is neither new, nor empty, nor a folder of the kind being written."""
    check_path(target)
    nearest = find_existing_ancestor(target)
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"{target}: {nearest} is not a writable folder. Choose another path.")
    if Path.cwd().is_relative_to(target.resolve()):
        raise InputError(f"{target}: the working folder cannot be replaced. Name a folder in it.")
    if _list_names(target) and not list_owned_names(target, marker):
        raise InputError(
            f"{target}: this folder holds other files and no sound {marker} of ours, so it is "
            "left as it is. Choose a new or empty folder."
        )


def list_owned_names(directory: Path, marker: str) -> set[str]:
    """Return the names of the files of the last committed write to `directory`."""
    return _read_owned_names(locate_file(directory / marker))


def _list_names(directory: Path) -> set[str]:
    """Return the names in `directory`, if it exists, without those of unfinished writes."""
    return {path.name for path in directory.glob("*") if not path.name.startswith(_PREFIX)}


def _read_owned_names(marker_path: Path) -> set[str]:
    """Return the names that an earlier write created, which are those in its marker's checksums."""
    try:
        listing = json.loads(marker_path.read_bytes())
        return {marker_path.name, *listing["checksums"]} if "provenance" in listing else set()
    except OSError, ValueError, KeyError, TypeError:
        return set()


def write_folder(target: Path, files: Mapping[str, bytes], marker: str) -> None:
    """Replace the files of the last write to `target` with `files`, in one transaction.

    The files are written to a staging directory, and one rename commits them: to `target` if that
    is new, and otherwise to `_PENDING` inside it. They are then moved up one by one. `read_file`
    prefers a pending file, so it sees one whole version wherever the process is killed. An existing
    `target` is never renamed, and files of other names in it are never touched.
    """
    check_target(target, marker)
    directory = target.resolve()
    try:
        _apply_pending_files(directory, marker)
        foreign_names = _list_names(directory) - _read_owned_names(directory / marker)
        if conflicts := sorted(foreign_names.intersection(files)):
            raise InputError(
                f"{target / conflicts[0]}: {marker} does not list this file, so it is not "
                "overwritten. Move it, or choose another path."
            )
        _commit_files(directory, files)
    except OSError as error:
        raise InputError(
            f"{target}: cannot be written ({error.strerror or error}). What was there is "
            "unchanged; free some space or choose another path."
        ) from None
    try:
        _apply_pending_files(directory, marker)
    except OSError as error:
        raise InputError(
            f"{target}: some of the new files are still in {_PENDING} ({error.strerror}). "
            "Close any program that has the old files open, and repeat the command."
        ) from None


def _commit_files(directory: Path, files: Mapping[str, bytes]) -> None:
    """Write `files` to a staging directory, and rename that to `directory` or its `_PENDING`."""
    destination = directory / _PENDING if directory.exists() else directory
    parent = destination.parent
    parent.mkdir(parents=True, exist_ok=True)
    prefix = f"{_PREFIX}staging-{checksum(os.fsencode(directory.name))[:12]}-"
    staging = parent / f"{prefix}{uuid4().hex[:8]}"
    for abandoned in list(parent.glob(f"{prefix}*")):
        # After the rename, a writer that is still alive fails instead of committing a remainder.
        shutil.rmtree(abandoned.rename(staging))
    try:
        staging.mkdir()
        for name, content in files.items():
            with (staging / name).open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        staging.rename(destination)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _apply_pending_files(directory: Path, marker: str) -> None:
    """Move the committed files from `_PENDING` into `directory`, and delete the obsolete ones.

    `marker` is moved last, so that a later call can finish an interrupted one.
    """
    if not (pending := directory / _PENDING).exists():
        return
    if current_names := _read_owned_names(pending / marker):
        obsolete_names = _read_owned_names(directory / marker) - current_names
        for name in obsolete_names & _list_names(directory):
            (directory / name).unlink()
    for path in sorted(pending.iterdir(), key=lambda path: path.name == marker):
        path.replace(directory / path.name)
    pending.rmdir()


def locate_file(path: Path) -> Path:
    """Return the pending version of `path` if an interrupted write left one, or else `path`."""
    pending_path = path.parent / _PENDING / path.name
    return pending_path if pending_path.is_file() else path


def read_file(path: Path, remedy: str, expected: str | None = None) -> bytes:
    """A file's content, which must have the `expected` checksum if one is given."""
    with at(path):
        try:
            if (source := locate_file(path)).stat().st_size > MAX_BYTES:
                raise InputError(f"it is larger than the limit of {MAX_BYTES:,} bytes. {remedy}")
            content = source.read_bytes()
        except OSError as error:
            raise InputError(f"cannot be read ({error.strerror}). {remedy}") from None
        if expected is not None and checksum(content) != expected:
            raise InputError(f"it has changed since it was written (wrong checksum). {remedy}")
    return content


def parse_json[Document: Table](
    kind: type[Document], content: bytes, path: Path, remedy: str
) -> Document:
    try:
        data = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: it is damaged (not JSON: {error}). {remedy}") from None
    found = data.get("format") if isinstance(data, dict) else None
    if isinstance(found, int) and found > 1:
        raise InputError(f"{path}: format {found} is from a later release. Upgrade iac-control.")
    try:
        return kind.parse(data)
    except InputError as error:
        raise InputError(f"{path}: it is damaged ({str(error).rstrip('.')}). {remedy}") from None
