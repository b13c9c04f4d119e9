"""A site under one choice of settings: its folder, and what is left to do there."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, Literal

from iac_control.errors import InputError, at
from iac_control.fleet.results import SiteResult, SiteStatus
from iac_control.fleet.sites import Site
from iac_control.fleet.task import Step, Task
from iac_control.learn.settings import Settings
from iac_control.plant.fields import Table
from iac_control.store.bundle import MANIFEST, read_bundle
from iac_control.store.folders import as_json, check_target, checksum, parse_json, read_file
from iac_control.store.run import RUN, read_run

RECEIPT = "site.json"
_REMEDY = "Run the fleet again."


class Receipt(Table):
    """Ties a run to what it was trained from, and a bundle to that run, by SHA-256."""

    format: Literal[1]
    inputs: str
    run: str
    bundle: str | None = None
    training_seconds: float
    export_seconds: float = 0.0


@dataclass(frozen=True)
class Choice:
    settings: Settings
    varied: dict[str, Any]


def choices(given: Mapping[str, Any]) -> list[Choice]:
    """Every combination of the settings that are given as lists."""
    lists = {k: v if isinstance(v, list | tuple | range) else [v] for k, v in given.items()}
    with at("settings"):
        combined = (dict(zip(lists, values, strict=True)) for values in product(*lists.values()))
        distinct = list(dict.fromkeys(map(Settings.parse, combined)))
        if not distinct:
            raise InputError("a list of values is empty. Give at least one.")
    varied = [key for key in Settings.model_fields if len({getattr(s, key) for s in distinct}) > 1]
    return [Choice(one, {key: getattr(one, key) for key in varied}) for one in distinct]


@dataclass(frozen=True)
class Job:
    site: Site
    choice: Choice
    folder: Path
    inputs: str
    """The checksum of the plant, the settings and the logs' content."""

    @property
    def run(self) -> Path:
        return self.folder / "run"

    @property
    def bundle(self) -> Path:
        return self.folder / "bundle"

    def task(self, step: Step) -> Task:
        site = self.site
        return Task(step, site.plant, site.logs, self.choice.settings, self.run, self.bundle)

    def next_step(self) -> Step | None:
        """What is missing, damaged or out of date."""
        step = Step.TRAIN
        with suppress(InputError):
            receipt = self._receipt()
            if receipt.inputs == self.inputs:
                read_file(self.run / RUN, _REMEDY, receipt.run)
                read_run(self.run)
                step = Step.EXPORT
                read_file(self.bundle / MANIFEST, _REMEDY, receipt.bundle or "")
                read_bundle(self.bundle)
                return None
        return step

    def record(self, step: Step, seconds: float) -> None:
        """Note that `step` is done."""
        if step == Step.TRAIN:
            run = checksum(read_file(self.run / RUN, _REMEDY))
            receipt = Receipt(format=1, inputs=self.inputs, run=run, training_seconds=seconds)
        else:
            bundle = checksum(read_file(self.bundle / MANIFEST, _REMEDY))
            receipt = self._receipt().model_copy(
                update={"bundle": bundle, "export_seconds": seconds}
            )
        partial = self.folder / f".{RECEIPT}"
        try:
            partial.write_bytes(as_json(receipt))
            partial.replace(self.folder / RECEIPT)
        except OSError as error:
            raise InputError(
                f"{partial}: cannot be written ({error.strerror}). {_REMEDY}"
            ) from None

    def finished(self, skipped: bool = False) -> SiteResult:
        return self._result(
            SiteStatus.FINISHED, skipped=skipped, bundle=self.bundle, **self._trained()
        )

    def failed(self, step: Step, cause: str) -> SiteResult:
        notes, trained = [cause if cause.endswith((".", "?")) else f"{cause}."], {}
        if step == Step.EXPORT:
            with suppress(InputError):
                trained = self._trained()
                notes.append(f"Its run is kept in {self.run}.")
        if (self.bundle / MANIFEST).exists():
            notes.append(f"{self.bundle} still holds an earlier bundle.")
        status = SiteStatus.EXPORT_FAILED if trained else SiteStatus.TRAINING_FAILED
        return self._result(status, cause=" ".join(notes), **trained)

    def _result(self, status: SiteStatus, **more: Any) -> SiteResult:
        return SiteResult(site=self.site.name, settings=self.choice.varied, status=status, **more)

    def _trained(self) -> dict[str, Any]:
        receipt, verdict = self._receipt(), read_run(self.run).verdict
        return {
            "run": self.run,
            "verdict": verdict.decision,
            "reasons": verdict.reasons,
            "saving": verdict.replay.gain_over_logged
            if verdict.replay and verdict.replay.is_credible
            else None,
            "seconds": receipt.training_seconds + receipt.export_seconds,
        }

    def _receipt(self) -> Receipt:
        path = self.folder / RECEIPT
        return parse_json(Receipt, read_file(path, _REMEDY), path, _REMEDY)


def plan(sites: Sequence[Site], options: Sequence[Choice], out: Path) -> list[Job]:
    """A job for each site and choice. A folder that may not be written is refused now."""
    jobs = []
    for site in sites:
        logs = "".join(map(_digest, site.logs))
        for choice in options:
            label = "_".join(f"{key}-{value}".lower() for key, value in choice.varied.items())
            inputs = site.plant.model_dump_json() + choice.settings.model_dump_json() + logs
            jobs.append(
                job := Job(site, choice, out / site.name / label, checksum(inputs.encode()))
            )
            check_target(job.run, RUN)
            check_target(job.bundle, MANIFEST)
    return jobs


def _digest(log: Path) -> str:
    try:
        with log.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"{log}: cannot be read ({error.strerror}). Check the path.") from None
