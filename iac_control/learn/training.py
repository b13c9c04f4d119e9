"""`train`: from a plant file and logs to a run."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from iac_control.errors import InputError, at
from iac_control.learn.checkpoint import Checkpoint
from iac_control.learn.settings import Settings
from iac_control.learn.study import Result, Study
from iac_control.logs.log import Log
from iac_control.logs.reading import listed
from iac_control.model.checkup import check_up, read_checked
from iac_control.model.findings import Checkup
from iac_control.plant.file import as_plant
from iac_control.plant.spec import Plant
from iac_control.report.training import training_report
from iac_control.store.folders import check_target
from iac_control.store.run import RUN, LogRecord, Provenance, Run, versions, write_run
from iac_control.store.trained import read_trained

Report = Callable[[str, float], None]
"""Takes what training is doing, and the share of it that is done."""


def train(
    plant: str | PathLike[str] | Mapping[str, Any] | Plant,
    logs: Any,
    out: str | PathLike[str],
    *,
    start_from: str | PathLike[str] | None = None,
    progress: Report | None = None,
    **settings: Any,
) -> Run:
    """Learn the MPC's parameters from logs, judge them on held-out data, and write a run.

    `logs` is a file or a data frame, or a list of them. `start_from` is an earlier run or bundle
    whose parameters are the starting point. `settings` are those of `Settings`, such as `method`
    and `seed`. A training that was stopped carries on from its last iteration.
    """
    with at("settings"):
        options = Settings.parse(settings)
    checked, folder = as_plant(plant), Path(out)
    check_target(folder, RUN)
    if start_from is not None:
        earlier = read_trained(start_from).design.values
        with at(start_from):
            checked = with_initial(checked, earlier)
    log, findings = read_checked(checked, logs)
    final = folder.resolve()
    checkpoint = Checkpoint(
        final.with_name(f"{final.name}.checkpoint.npz"), _fingerprint(checked, log, options)
    )
    records = _records(logs)
    with one_thread():
        with at(", ".join(record.name for record in records)):
            study = Study(checked, log, options)
        checkup = check_up(study.replay.tape, study.replay.ensemble, findings)
        result = study.run(checkpoint, progress or (lambda *_: None))
    run = store(folder, result, log, records, checkup)
    checkpoint.remove()
    return run


def store(
    folder: Path, result: Result, log: Log, records: list[LogRecord], checkup: Checkup | None = None
) -> Run:
    provenance = Provenance(
        trained=datetime.now(UTC).isoformat(timespec="seconds"),
        settings=result.settings,
        logs=records,
        transitions=len(log.transitions),
        log_notes=log.notes,
        stopped_at=result.stopped_at,
        kept_start=result.stopped_at == 0,
        versions=versions("numpy", "torch", "cvxpylayers", "daqp", "piqp"),
    )
    return write_run(
        folder,
        result.design,
        result.critic,
        result.samples,
        training_report(
            result.design, result.verdict, provenance, result.history, result.evidence, checkup
        ),
        provenance=provenance,
        verdict=result.verdict,
        history=result.history,
        unsolved=result.unsolved,
        drift=result.drift,
        checkup=checkup,
    )


def with_initial(plant: Plant, values: Mapping[str, np.ndarray]) -> Plant:
    """The plant with `values` as its initial parameters."""
    parameters = dict(plant.parameters)
    for name, parameter in plant.parameters.items():
        shape = plant.initial(name).shape
        if name not in values or values[name].shape != shape:
            raise InputError(
                f"it has no parameter {name!r} of shape {list(shape)}. "
                "Start from a run of this plant file."
            )
        init = np.clip(values[name], *parameter.limits(shape)).tolist()
        size = 1 if shape == plant.slots(name) != () else parameter.size
        parameters[name] = parameter.model_copy(update={"init": init, "size": size})
    return plant.model_copy(update={"parameters": parameters})


@contextmanager
def one_thread() -> Iterator[None]:
    """Many small problems gain nothing from threads, and one thread gives repeatable sums."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1), np.errstate(all="ignore"):
            yield
    finally:
        torch.set_num_threads(before)


def _fingerprint(plant: Plant, log: Log, settings: Settings) -> str:
    text = plant.model_dump_json() + settings.model_dump_json() + str(versions())
    digest = hashlib.sha256(text.encode())
    for array in (log.time, log.states, log.actions, log.signals, log.linked, log.cost):
        digest.update(b"" if array is None else np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _records(logs: Any) -> list[LogRecord]:
    records = []
    for source in listed(logs):
        if isinstance(source, str | PathLike):
            with Path(source).open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            records.append(LogRecord(name=Path(source).name, sha256=digest))
        else:
            records.append(LogRecord(name="a data frame", sha256=None))
    return records
