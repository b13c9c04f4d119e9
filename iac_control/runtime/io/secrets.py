"""Passwords, which IO.toml only points to, and the other files that it names."""

import os
from pathlib import Path
from typing import Any

from pydantic import model_validator

from iac_control.errors import InputError
from iac_control.plant.fields import Table


class Secret(Table):
    """Where a password is kept."""

    env: str | None = None
    """The name of an environment variable."""
    file: str | None = None
    """A file that holds it, with or without a final line break."""

    @model_validator(mode="wrap")
    @classmethod
    def _one_place(cls, data: Any, validate: Any) -> Any:
        # Checked before all else, since the usual messages quote what they were given.
        if not isinstance(data, dict) or list(data) not in (["env"], ["file"]):
            raise ValueError(
                'a secret is not written here. Give { env = "NAME" } or { file = "path" }.'
            )
        return validate(data)

    def reveal(self, folder: Path, key: str) -> str:
        """The name is left out of messages too, in case it is the password itself."""
        if self.file is None:
            if secret := os.environ.get(self.env or ""):
                return secret
            raise InputError(f"{key}: the environment variable that it names is empty. Set it.")
        try:
            return (folder / self.file).read_text(encoding="utf-8-sig").rstrip("\r\n")
        except OSError, ValueError:
            raise InputError(
                f"{key}: the file that it names cannot be read as text. Check its path and rights."
            ) from None


def reveal(secret: Secret | None, folder: Path, key: str) -> str | None:
    return None if secret is None else secret.reveal(folder, key)


def content(folder: Path, name: str, key: str) -> bytes:
    """A certificate or a key."""
    try:
        return (folder / name).read_bytes()
    except OSError as error:
        raise InputError(
            f"{key}: {folder / name} cannot be read ({error.strerror}). Check the path."
        ) from None
