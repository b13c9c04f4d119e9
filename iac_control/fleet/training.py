"""`train_fleet`: from a template and a table of sites to a run and a bundle for each."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, closing, contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

from filelock import FileLock, Timeout

from iac_control.errors import InputError, at
from iac_control.fleet.cluster import Cluster
from iac_control.fleet.columns import Template
from iac_control.fleet.jobs import Job, choices, plan
from iac_control.fleet.local import Processes, cores
from iac_control.fleet.results import Fleet, SiteResult
from iac_control.fleet.sites import read_sites
from iac_control.fleet.task import Reply, Step, Task
from iac_control.plant.file import as_plant
from iac_control.plant.log_format import LogFormat
from iac_control.plant.spec import Plant

Progress = Callable[[SiteResult, int, int], None]
"""Takes each result as it comes, how many have come, and how many there will be."""


class Engine(Protocol):
    """Where tasks run."""

    slots: int
    """How many tasks it takes at once."""

    def submit(self, task: Task) -> Future[Any]: ...

    def collect(self, task: Task, future: Future[Any]) -> Reply:
        """The reply to a task that has ended. What the task wrote is then on this machine."""

    def close(self) -> None:
        """Stop whatever still runs."""


def train_fleet(
    template: str | PathLike[str] | Mapping[str, Any] | Plant,
    sites: str | PathLike[str],
    out: str | PathLike[str],
    *,
    workers: int | None = None,
    ray: str | None = None,
    table_format: Mapping[str, str] | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Fleet:
    """Train, judge and export each site of a table, into `out/SITE/run` and `out/SITE/bundle`.

    `settings` are those of `train`; with lists, each site is trained under every combination.
    `ray` is the HOST:PORT of a running cluster's head; without it, local processes do the work.
    `table_format` gives the table's `decimal`, `encoding`, `separator` or `sheet`.

    A fault in the table or in a site's plant raises before any training. A site that fails later
    is in the result's `failed`. One that is finished and unchanged is not trained again.
    """
    options, folder = choices(settings), Path(out)
    if workers is not None and (not isinstance(workers, int) or workers < 1):
        raise InputError(f"workers: expected a whole number from 1, got {workers!r}.")
    with at("the table's format"):
        form = LogFormat.parse(dict(table_format or {}))
    name = str(template) if isinstance(template, str | PathLike) else "the template"
    listed = read_sites(Template.of(name, as_plant(template)), Path(sites), form)
    jobs = plan(listed, options, folder)

    results: dict[Path, SiteResult] = {}
    with _alone_in(folder), closing(_engine(ray, workers)) as engine:
        for job, result in _results(jobs, engine):
            results[job.folder] = result
            if progress:
                progress(result, len(results), len(jobs))
    return Fleet(results=[results[job.folder] for job in jobs])


def _engine(ray: str | None, workers: int | None) -> Engine:
    return Processes(workers or cores()) if ray is None else Cluster(ray, workers)


def _results(jobs: list[Job], engine: Engine) -> Iterator[tuple[Job, SiteResult]]:
    """Each job's result, as it comes. An export goes before the trainings that wait."""
    waiting: deque[tuple[Job, Step]] = deque()
    for job in jobs:
        if step := job.next_step():
            waiting.append((job, step))
        else:
            yield job, job.finished(skipped=True)
    running: dict[Future[Any], tuple[Job, Step]] = {}
    while waiting or running:
        while waiting and len(running) < engine.slots:
            job, step = waiting.popleft()
            running[engine.submit(job.task(step))] = job, step
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            job, step = running.pop(future)
            if result := _settle(job, step, engine, future):
                yield job, result
            else:
                waiting.appendleft((job, Step.EXPORT))


def _settle(job: Job, step: Step, engine: Engine, future: Future[Any]) -> SiteResult | None:
    """The job's result, or None if its export is still to come."""
    try:
        reply = engine.collect(job.task(step), future)
        if reply.cause is not None:
            return job.failed(step, reply.cause)
        job.record(step, reply.seconds)
        return job.finished() if step == Step.EXPORT else None
    except InputError as error:
        return job.failed(step, str(error))


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(folder / ".lock", timeout=0))
        except Timeout:
            raise InputError(
                f"{folder}: another fleet is being trained here. Wait, or choose another folder."
            ) from None
        except OSError as error:
            raise InputError(
                f"{folder}: cannot be written ({error.strerror}). Choose another path."
            ) from None
        yield
