"""The bundles that a loop has run, copied so that a rollback needs nothing else."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from iac_control.errors import InputError, at
from iac_control.plant.fields import Table
from iac_control.runtime.controller import Controller
from iac_control.runtime.history import require_same_plant
from iac_control.runtime.loop.drift import OneStep
from iac_control.runtime.loop.monitor import Monitor
from iac_control.runtime.state_files import DIRECTORY_MODE, replace_file, restrict_permissions
from iac_control.store.bundle import MANIFEST, Bundle, read_bundle
from iac_control.store.folders import as_json, checksum, parse_json, read_file, write_folder
from iac_control.store.verdict import Decision

BUNDLES, _LEDGER = "bundles", "bundles.json"
_REMEDY = "Delete it, and check that the bundle you start with is the one you want."


@dataclass(frozen=True)
class Active:
    """A bundle that has passed its checks, ready to run."""

    name: str
    """The start of a checksum of all of it."""
    bundle: Bundle
    controller: Controller
    model: OneStep
    monitor: Monitor
    overridden: bool

    @staticmethod
    def of(bundle: Bundle, solver: str | None, *, overridden: bool) -> Active:
        # Any bundle may advise. `barred` keeps a rejected one from taking control.
        controller = Controller.from_bundle(bundle, solver, override_verdict=True)
        model = OneStep(bundle.design)
        return Active(
            name_of(bundle), bundle, controller, model, Monitor(bundle, model), overridden
        )

    @property
    def barred(self) -> str:
        """Why it may not take control, if it may not."""
        decision = self.bundle.verdict.decision
        if decision == Decision.DEPLOY or self.overridden:
            return ""
        return f'the verdict on bundle {self.name} is "{decision}"'


def name_of(bundle: Bundle) -> str:
    return checksum(as_json(bundle.manifest))[:12]


class Entry(Table):
    name: str
    overridden: bool


class Ledger(Table):
    format: Literal[1] = 1
    stack: list[Entry] = []
    """The bundle in use is the last, and a rollback goes to the one before."""
    replaced: list[str] = []
    """Bundles that were swapped or rolled out. Starting with one does not bring it back."""


class Shelf:
    def __init__(self, state: Path, solver: str | None) -> None:
        self._state, self._solver, self._path = state, solver, state / _LEDGER
        self._ledger = Ledger()
        if self._path.exists():
            self._ledger = parse_json(Ledger, read_file(self._path, _REMEDY), self._path, _REMEDY)

    def start(self, bundle: Bundle, *, overridden: bool) -> Active:
        """What to run: `bundle`, unless it was replaced while the loop last ran."""
        name, stack = name_of(bundle), self._ledger.stack
        if stack and name in self._ledger.replaced and name != stack[-1].name:
            return self._stored(stack[-1])
        if stack and name != stack[-1].name:
            self._require_same_plant(bundle, stack[-1].name)
        return Active.of(bundle, self._solver, overridden=overridden)

    def load(self, path: Path, *, overridden: bool) -> Active:
        return Active.of(read_bundle(path), self._solver, overridden=overridden)

    def previous(self, *, overridden: bool) -> Active:
        if len(self._ledger.stack) < 2:
            raise InputError("there is no earlier bundle to roll back to. Swap one in instead.")
        entry = self._ledger.stack[-2]
        return self._stored(Entry(name=entry.name, overridden=entry.overridden or overridden))

    def keep(self, active: Active) -> None:
        """Copy the very bytes that were checked."""
        folder, bundle = self._state / BUNDLES / active.name, active.bundle
        if not folder.exists():
            with suppress(OSError):  # `write_folder` reports it
                folder.parent.mkdir(DIRECTORY_MODE, exist_ok=True)
            write_folder(folder, bundle.files | {MANIFEST: as_json(bundle.manifest)}, MANIFEST)
            restrict_permissions(folder)

    def note(self, active: Active, how: Literal["start", "swap", "rollback"]) -> None:
        """Record that `active` now runs. An `OSError` means that a restart will not know."""
        before = self._ledger
        stack, replaced = before.stack[: -1 if how == "rollback" else None], before.replaced
        if stack and stack[-1].name == active.name:
            stack = stack[:-1]
        elif how == "start":
            replaced = []
        if how != "start":
            replaced = sorted({*replaced, before.stack[-1].name})
        entry = Entry(name=active.name, overridden=active.overridden)
        self._ledger = Ledger(stack=[*stack, entry], replaced=replaced)
        if self._ledger != before:
            replace_file(self._path, as_json(self._ledger))

    def _require_same_plant(self, bundle: Bundle, last_name: str) -> None:
        """Refuse `bundle` if the journal in this directory is of another plant."""
        try:
            last = read_bundle(self._state / BUNDLES / last_name)
        except InputError:
            return  # a damaged copy must not block a start; readers compare the journal's headers
        with at(f"{self._state} holds the journal of another plant than {bundle.path}"):
            remedy = "Name a new directory in service.state."
            require_same_plant(bundle.design.plant, last.design.plant, remedy)

    def _stored(self, entry: Entry) -> Active:
        return self.load(self._state / BUNDLES / entry.name, overridden=entry.overridden)
