"""Validation of a path that may not exist yet."""

from contextlib import suppress
from pathlib import Path

from iac_control.errors import InputError


def check_path(path: Path) -> None:
    """Raise `InputError` if the file system rejects `path`, as for a symlink loop or a long name.

    The components that do not exist are each looked up in the nearest existing ancestor.
    """
    try:
        ancestor = find_existing_ancestor(path)
        for name in path.resolve().relative_to(ancestor).parts:
            with suppress(FileNotFoundError, NotADirectoryError):
                (ancestor / name).stat()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(f"{path}: the path is not usable ({cause}). Give another path.") from None


def find_existing_ancestor(path: Path) -> Path:
    """Return the resolved `path` if it exists, or else its nearest ancestor that exists."""
    resolved = path.resolve()
    return next((entry for entry in (resolved, *resolved.parents) if entry.exists()), resolved)
