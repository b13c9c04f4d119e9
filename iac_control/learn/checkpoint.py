"""Saving training as it goes, so that a stop loses one iteration at most. Nothing is pickled."""

import json
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Any, get_args, get_type_hints
from zipfile import BadZipFile

import numpy as np
from pydantic import BaseModel

from iac_control.errors import InputError


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    fingerprint: str
    """Of the plant, the log and the settings. A checkpoint of anything else is passed over."""

    def save(self, state: Any) -> None:
        arrays: dict[str, Any] = {}

        def plain(value: Any) -> Any:
            if isinstance(value, np.ndarray):
                arrays[key := str(len(arrays))] = value
                return {"array": key}
            return value.model_dump() if isinstance(value, BaseModel) else vars(value)

        tree = json.dumps([self.fingerprint, state], default=plain)
        partial = self.path.with_suffix(".partial")
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                np.savez(file, tree=tree, **arrays)
            partial.replace(self.path)
        except OSError as error:
            raise InputError(
                f"{self.path}: cannot be written ({error.strerror}). Free some space and train "
                "again; it carries on from the last checkpoint."
            ) from None

    def load(self, kind: type) -> Any:
        """The saved state, or None if there is none that fits."""
        try:
            with np.load(self.path, allow_pickle=False) as arrays:
                fingerprint, tree = json.loads(str(arrays["tree"]))
                return _rebuild(kind, tree, arrays) if fingerprint == self.fingerprint else None
        except OSError, ValueError, KeyError, TypeError, EOFError, BadZipFile:
            return None

    def remove(self) -> None:
        for path in (self.path, self.path.with_suffix(".partial")):
            path.unlink(missing_ok=True)


def _rebuild(kind: Any, tree: Any, arrays: Any) -> Any:
    if isinstance(tree, list):
        return [_rebuild(get_args(kind)[0], entry, arrays) for entry in tree]
    if not isinstance(tree, dict):
        return tree
    if "array" in tree:
        return arrays[tree["array"]]
    if not (isinstance(kind, type) and is_dataclass(kind)):
        return kind(**tree)
    hints = get_type_hints(kind)
    return kind(**{name: _rebuild(hints[name], value, arrays) for name, value in tree.items()})
