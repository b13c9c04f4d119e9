"""Files in the service's state directory, which only its user and group may read."""

import os
from pathlib import Path

FILE_MODE, DIRECTORY_MODE = 0o640, 0o750


def open_private(path: str, flags: int) -> int:
    """Open `path` as the `opener` of `open`, and create it with `FILE_MODE`."""
    return os.open(path, flags, FILE_MODE)


def replace_file(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically."""
    temporary = path.with_suffix(".new")
    with open(temporary, "wb", opener=open_private) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    temporary.replace(path)


def restrict_permissions(path: Path) -> None:
    """Remove other users' access from `path` and everything under it. Links are not followed."""
    for entry in (path, *path.rglob("*")):
        if not entry.is_symlink() and (mode := entry.stat().st_mode) & 0o007:
            entry.chmod(mode & ~0o007)
