"""A bundle: its manifest, and reading it. No file of a bundle is ever executed or unpickled."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Literal, Self

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from iac_control.errors import InputError
from iac_control.plant.design import Design
from iac_control.plant.fields import Numbers, Table
from iac_control.store.design_files import PARAMETERS, PLANT, read_design
from iac_control.store.drift import DriftLimits
from iac_control.store.folders import locate_file, parse_json, read_file
from iac_control.store.run import RUN, Provenance
from iac_control.store.verdict import Verdict

MANIFEST, MODEL, CRITIC = "manifest.json", "model.py", "critic.onnx"
REMEDY = "Copy the bundle again, or export it again from its run."


class Port(Table):
    """An input or output of the critic: float64, with a batch axis before `shape`."""

    name: str
    role: str
    shape: list[int]
    unit: str = ""


class CriticPorts(Table):
    inputs: list[Port]
    outputs: list[Port]


class CriticAccuracy(Table):
    """The errors of `critic.onnx` against the trained critic, in cost units."""

    distilled: bool
    """Whether a network approximates the MPC's value. It was not fitted to these samples."""
    max_error: NonNegativeFloat
    median_error: NonNegativeFloat
    value_range: PositiveFloat
    """The range of the trained critic over the run's samples."""
    sample_count: PositiveInt


class Check(Table):
    """The largest error that export measured, as a share of the range, and the most allowed."""

    error: float
    limit: float
    samples: int


class Vectors(Table):
    """Situations, under the critic's input names, with the training layer's first actions."""

    inputs: dict[str, Numbers]
    actions: Numbers


class Manifest(Table):
    """What a bundle holds, where it came from, and how it was checked."""

    format: Literal[1]
    plant: str
    created: str
    versions: dict[str, str]
    checksums: dict[str, str]
    """SHA-256 of each other file."""
    provenance: Provenance
    verdict: Verdict
    checks: dict[str, Check]
    critic: CriticPorts | None
    """None if the bundle has no critic."""
    critic_accuracy: CriticAccuracy | None = None
    critic_note: str | None = None
    """Why the critic is distilled or missing."""
    drift: DriftLimits | None = None
    test_vectors: Vectors

    @model_validator(mode="after")
    def _covers_the_files(self) -> Self:
        needed = {PLANT, PARAMETERS, MODEL, *([CRITIC] if self.critic else [])}
        if needed - set(self.checksums) or any(Path(n).name != n for n in self.checksums):
            raise ValueError("the checksums do not name this bundle's files.")
        return self


@dataclass(frozen=True)
class Bundle:
    path: Path
    manifest: Manifest
    design: Design
    files: dict[str, bytes]
    """The content that matched the checksums."""

    @property
    def verdict(self) -> Verdict:
        return self.manifest.verdict


def read_bundle(path: str | PathLike[str]) -> Bundle:
    folder = Path(path)
    if not locate_file(folder / MANIFEST).exists():
        remedy = "It is a run: export it first." if (folder / RUN).exists() else "Check the path."
        raise InputError(f"{folder}: this is not a bundle (it has no {MANIFEST}). {remedy}")
    manifest = parse_json(Manifest, read_file(folder / MANIFEST, REMEDY), folder / MANIFEST, REMEDY)
    files = {n: read_file(folder / n, REMEDY, digest) for n, digest in manifest.checksums.items()}
    return Bundle(folder, manifest, read_design(folder, files, REMEDY), files)
