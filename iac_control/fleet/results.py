"""What a fleet's training gives back."""

from enum import StrEnum
from pathlib import Path
from typing import Any

from iac_control.plant.fields import Table
from iac_control.store.verdict import Decision, Interval


class SiteStatus(StrEnum):
    FINISHED = "finished"
    """The run and the bundle are those of the site's present plant, logs and settings."""
    EXPORT_FAILED = "export failed"
    """The run is, but it has no bundle."""
    TRAINING_FAILED = "training failed"
    """Neither is. Whatever the site's folder holds was trained earlier."""


class SiteResult(Table):
    """One site, under one choice of settings."""

    site: str
    settings: dict[str, Any]
    """Those that were given several values."""
    status: SiteStatus
    skipped: bool = False
    """Whether it was finished before this call."""
    cause: str | None = None
    verdict: Decision | None = None
    reasons: list[str] = []
    saving: Interval | None = None
    """The cost saved per step against the logged controller. None without replay."""
    seconds: float | None = None
    """What training and export took, whenever they were done."""
    run: Path | None = None
    bundle: Path | None = None


class Fleet(Table):
    results: list[SiteResult]
    """In the table's order."""

    @property
    def failed(self) -> list[SiteResult]:
        return [result for result in self.results if result.status != SiteStatus.FINISHED]
