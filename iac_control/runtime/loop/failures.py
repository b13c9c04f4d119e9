"""Solves that failed, saved with all that is needed to run them again."""

from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from time import perf_counter
from typing import Literal

import numpy as np

from iac_control.errors import InputError
from iac_control.plant.fields import Limit, Table
from iac_control.plant.inputs import from_named
from iac_control.runtime.limits import Limits
from iac_control.runtime.loop.shelf import BUNDLES
from iac_control.runtime.move import Move, Status
from iac_control.runtime.planner import Attempt, Plan, Planner, solver_order
from iac_control.runtime.state_files import DIRECTORY_MODE, replace_file
from iac_control.store.bundle import read_bundle
from iac_control.store.folders import as_json, parse_json, read_file

FAILURES = "failures"
_KEPT = 100
_REMEDY = "Give a file from the state folder's failures."


class Failure(Table):
    format: Literal[1]
    bundle: str
    time: float
    status: Status
    inputs: dict[str, Limit]
    """As `model.py` and `critic.onnx` take them."""
    low: Limit
    high: Limit
    """The operator's limits on the actions, side by side."""


@dataclass(frozen=True)
class Replayed:
    failure: Failure
    attempts: list[Attempt]
    plan: Plan | None
    seconds: float


def save_failure(
    state: Path, bundle: str, time: float, status: Status, limits: Limits, solve: Future[Move]
) -> None:
    """Only the latest are kept. A full disk is the journal's to report."""
    if solve.exception():
        return  # it was logged, and left no inputs
    with suppress(OSError, ValueError):
        failure = Failure(
            format=1,
            bundle=bundle,
            time=time,
            status=status,
            inputs=solve.result().inputs,
            low=limits.low,
            high=limits.high,
        )
        (folder := state / FAILURES).mkdir(DIRECTORY_MODE, exist_ok=True)
        replace_file(folder / f"{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}.json", as_json(failure))
        for old in sorted(folder.glob("*.json"))[:-_KEPT]:
            old.unlink()


def replay_failure(path: Path, bundle: Path | None = None, solver: str | None = None) -> Replayed:
    """Solve it again, cold and with no deadline; by default under the bundle that it failed in."""
    failure = parse_json(Failure, read_file(path, _REMEDY), path, _REMEDY)
    folder = bundle or path.resolve().parents[1] / BUNDLES / failure.bundle
    design = read_bundle(folder).design
    try:
        situation = from_named(design, {n: [values] for n, values in failure.inputs.items()})
        limits = Limits.engineering(design.plant).narrowed(*np.array([failure.low, failure.high]))
    except KeyError, ValueError:
        raise InputError(f"{path}: it does not fit {folder}. Give its own bundle.") from None
    planner = Planner(design, solver_order(solver))
    began = perf_counter()
    plan = planner.plan(situation, limits)
    return Replayed(failure, planner.attempts, plan, perf_counter() - began)
