"""A run: what training leaves behind, and what export starts from."""

from dataclasses import dataclass
from importlib import metadata
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from pydantic import NonNegativeFloat, PositiveFloat

from iac_control.errors import InputError
from iac_control.model.findings import Checkup
from iac_control.plant.design import Design
from iac_control.plant.fields import Numbers, Table
from iac_control.store.design_files import PARAMETERS, PLANT, design_files, read_design
from iac_control.store.drift import DriftLimits
from iac_control.store.folders import (
    as_json,
    checksum,
    locate_file,
    parse_json,
    read_file,
    write_folder,
)
from iac_control.store.verdict import Verdict

RUN, CRITIC_WEIGHTS, SAMPLES = "run.json", "critic.json", "samples.json"
REPORT = "report.html"
_REMEDY = "Copy the run again, or train again."


class LogRecord(Table):
    name: str
    sha256: str | None
    """None for a data frame."""


class Provenance(Table):
    """How the parameters were made."""

    trained: str
    settings: dict[str, Any]
    logs: list[LogRecord]
    transitions: int
    log_notes: dict[str, int]
    """How many rows or values were dropped or filled, by cause."""
    stopped_at: int
    """The iteration whose parameters were kept."""
    kept_start: bool
    """Whether nothing better than the starting point was found."""
    versions: dict[str, str]


class Stage(Table):
    """The state of learning after so many iterations."""

    iteration: int
    validation_cost: float | None = None
    """The mean cost per step on the data that chooses the stopping point."""
    bellman_error: float
    gate: float | None = None
    """For OBAC, the share of logged states so far in which the logged behaviour looked better."""


class RunFile(Table):
    format: Literal[1]
    checksums: dict[str, str]
    provenance: Provenance
    verdict: Verdict
    history: list[Stage]
    unsolved: float
    """The share of training's problems that had no solution and were left out."""
    drift: DriftLimits | None = None
    checkup: Checkup | None = None
    """What `check` says of the logs and of the fitted model."""


class Warp(Table):
    """slope * v + sum(heights * tanh((v - knots) / width)): rising in the MPC's value v."""

    slope: PositiveFloat
    heights: list[NonNegativeFloat] = []
    knots: list[float] = []
    width: PositiveFloat = 1.0


class CriticFile(Table):
    """The cost-to-go: the warped value of the MPC under `parameters`, plus `terms`."""

    format: Literal[1]
    parameters: dict[str, Numbers]
    warp: Warp
    terms: dict[str, float]
    """The weight of each state-only term, an expression in the plant file's language."""


class SampleFile(Table):
    """Situations and actions from the log and from replay, on which export checks itself."""

    format: Literal[1]
    inputs: dict[str, Numbers]
    actions: Numbers


@dataclass(frozen=True)
class Run:
    path: Path
    record: RunFile
    design: Design
    critic: CriticFile
    samples: SampleFile
    report: bytes | None = None

    @property
    def verdict(self) -> Verdict:
        return self.record.verdict

    @property
    def parameters(self) -> dict[str, Any]:
        """The learned value of each parameter, as arrays."""
        return self.design.values


def write_run(
    path: Path,
    design: Design,
    critic: CriticFile,
    samples: SampleFile,
    report: bytes | None = None,
    **record: Any,
) -> Run:
    files = design_files(design) | {CRITIC_WEIGHTS: as_json(critic), SAMPLES: as_json(samples)}
    files |= {REPORT: report} if report else {}
    checksums = {name: checksum(content) for name, content in files.items()}
    summary = RunFile(format=1, checksums=checksums, **record)
    write_folder(path, files | {RUN: as_json(summary)}, marker=RUN)
    return Run(path, summary, design, critic, samples, report)


def read_run(path: str | PathLike[str]) -> Run:
    folder = Path(path)
    if not locate_file(folder / RUN).exists():
        raise InputError(
            f"{folder}: this is not a run (it has no {RUN}). Give train's --out folder."
        )
    record = parse_json(RunFile, read_file(folder / RUN, _REMEDY), folder / RUN, _REMEDY)
    files = {
        name: read_file(folder / name, _REMEDY, record.checksums.get(name, ""))
        for name in (PLANT, PARAMETERS, CRITIC_WEIGHTS, SAMPLES, *{REPORT} & set(record.checksums))
    }
    return Run(
        folder,
        record,
        read_design(folder, files, _REMEDY),
        parse_json(CriticFile, files[CRITIC_WEIGHTS], folder / CRITIC_WEIGHTS, _REMEDY),
        parse_json(SampleFile, files[SAMPLES], folder / SAMPLES, _REMEDY),
        files.get(REPORT),
    )


def versions(*packages: str) -> dict[str, str]:
    return {name: metadata.version(name) for name in ("iac-control", *packages)}
