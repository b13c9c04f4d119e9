"""The one function that a worker runs, on this machine or on a cluster."""

import time
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import iac_control
from iac_control.errors import ExportError, InputError
from iac_control.learn.settings import Settings
from iac_control.plant.spec import Plant


class Step(StrEnum):
    """A site takes two tasks, so that its run is safe before export starts."""

    TRAIN = "training"
    EXPORT = "export"


@dataclass(frozen=True)
class Task:
    step: Step
    plant: Plant
    logs: tuple[Path, ...]
    settings: Settings
    run: Path
    bundle: Path


@dataclass(frozen=True)
class Reply:
    seconds: float = 0.0
    cause: str | None = None
    """Why the task failed, if it did."""


def perform(task: Task) -> Reply:
    """Write a site's run or its bundle. A failure is a reply like any other."""
    try:
        train, export = iac_control.train, iac_control.export  # imported before the clock starts
        began = time.perf_counter()
        if task.step == Step.TRAIN:
            train(task.plant, task.logs, task.run, **dict(task.settings))
        else:
            export(task.run, task.bundle)
    except (InputError, ExportError) as error:
        return Reply(cause=str(error))
    except Exception as error:
        return Reply(cause=f"{type(error).__name__}: {error}")
    return Reply(time.perf_counter() - began)
