"""A task with its files, for a worker that shares no disk with the fleet."""

from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from iac_control.errors import InputError
from iac_control.fleet.task import Reply, Step, Task, perform
from iac_control.store.bundle import MANIFEST
from iac_control.store.folders import write_folder
from iac_control.store.run import RUN, read_run, versions


@dataclass(frozen=True)
class Parcel:
    task: Task
    files: dict[Path, bytes]
    """What the task reads, by its path on the fleet's machine."""
    versions: dict[str, str]


@dataclass(frozen=True)
class Returned:
    reply: Reply
    files: dict[str, bytes]
    """The run or the bundle."""


def pack(task: Task) -> Parcel:
    paths = task.logs
    if task.step == Step.EXPORT:
        paths = tuple(task.run / name for name in (RUN, *read_run(task.run).record.checksums))
    try:
        return Parcel(task, {path: path.read_bytes() for path in paths}, versions())
    except OSError as error:
        raise InputError(
            f"{error.filename}: cannot be read ({error.strerror}). Check the path."
        ) from None


def perform_parcel(parcel: Parcel) -> Returned:
    """On the worker: lay the files out in a temporary folder, and perform the task there."""
    if parcel.versions != versions():
        mismatch = f"the node has {versions()}, not {parcel.versions}. Install the same on each."
        return Returned(Reply(cause=mismatch), {})
    sent = parcel.task
    with TemporaryDirectory(prefix="iac-control-") as scratch:
        # Each file keeps its name, which the run records, and its place in the order of paths.
        here = {
            path: Path(scratch, f"{rank:06}" if sent.step == Step.TRAIN else "run", path.name)
            for rank, path in enumerate(sorted(parcel.files))
        }
        for path, content in parcel.files.items():
            here[path].parent.mkdir(exist_ok=True)
            here[path].write_bytes(content)
        task = replace(
            sent,
            logs=tuple(here[log] for log in sent.logs if log in here),
            run=Path(scratch, "run"),
            bundle=Path(scratch, "bundle"),
        )
        reply = perform(task)
        if (cause := reply.cause) is not None:
            for there, local in [*here.items(), (sent.run, task.run), (sent.bundle, task.bundle)]:
                cause = cause.replace(str(local), str(there))
            return Returned(Reply(cause=cause), {})
        made = task.run if task.step == Step.TRAIN else task.bundle
        return Returned(reply, {path.name: path.read_bytes() for path in made.iterdir()})


def unpack(task: Task, returned: Returned) -> Reply:
    if returned.reply.cause is None:
        folder, marker = (task.run, RUN) if task.step == Step.TRAIN else (task.bundle, MANIFEST)
        write_folder(folder, returned.files, marker)
    return returned.reply
