"""Resolving OPC UA addresses. A namespace's index can change at a restart; its URI cannot."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from asyncua import ua

from iac_control.errors import InputError
from iac_control.plant.fields import Table
from iac_control.runtime.io.link import LinkError
from iac_control.runtime.io.points import Point
from iac_control.runtime.state_files import replace_file
from iac_control.store.folders import as_json, parse_json, read_file

_ADDRESS = re.compile(r"(?:ns=(?P<index>\d+);|nsu=(?P<uri>[^;]+);)?(?P<identifier>.+)")
_REMEDY = "Check the indices in IO.toml against the server, and then delete this file."


class StoredNamespaces(Table):
    format: Literal[1] = 1
    uris: dict[int, str] = {}
    """The URI that each index in IO.toml had when it was first used."""


class NamespaceResolver:
    """Pins each namespace index to its URI at the first connection, and stores that in `path`."""

    def __init__(self, path: Path) -> None:
        self._path, self._uris = path, dict[int, str]()
        self._stored = StoredNamespaces()
        if path.exists():
            self._stored = parse_json(StoredNamespaces, read_file(path, _REMEDY), path, _REMEDY)

    def resolve_points(
        self, points: Sequence[Point], namespaces: list[str]
    ) -> dict[Point, ua.NodeId]:
        """Return the node of each of `points` on a server whose NamespaceArray is `namespaces`."""
        nodes = {point: self._resolve_address(point.at, namespaces) for point in points}
        if (uris := self._stored.uris | self._uris) != self._stored.uris:
            replace_file(self._path, as_json(stored := StoredNamespaces(uris=uris)))
            self._stored = stored
        return nodes

    def _resolve_address(self, address: str, namespaces: list[str]) -> ua.NodeId:
        match = _ADDRESS.fullmatch(address)
        assert match is not None
        index, identifier = int(match["index"] or 0), match["identifier"]
        if uri := match["uri"] or self._pin_index(index, namespaces):
            if uri not in namespaces:
                raise LinkError(f"the server has no namespace {uri!r}")
            index = namespaces.index(uri)
        if identifier.startswith("s="):  # the library's parser would split a name at a semicolon
            return ua.NodeId(ua.String(identifier[2:]), ua.Int16(index))
        return ua.NodeId.from_string(f"ns={index};{identifier}")

    def _pin_index(self, index: int, namespaces: list[str]) -> str | None:
        """Return the URI that `index` stands for, or None if the server has never listed it."""
        if index and index not in self._uris and index < len(namespaces):
            # The service was stopped in between, so IO.toml may have been edited to match.
            if (stored := self._stored.uris.get(index, namespaces[index])) != namespaces[index]:
                raise InputError(
                    f"{self._path}: ns={index} was commissioned as {stored!r}, but is now "
                    f"{namespaces[index]!r}. Write the addresses as nsu=URI;..., or check the "
                    "indices in IO.toml and delete this file."
                )
            self._uris[index] = stored
        return self._uris.get(index)
