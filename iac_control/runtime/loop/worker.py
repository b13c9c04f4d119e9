"""An executor for work that may never end. Unlike a thread pool, it does not block the exit."""

import time
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from queue import SimpleQueue
from threading import Thread
from typing import Any


class Worker(Executor):
    def __init__(self) -> None:
        self._jobs = SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]()
        self.latest: Future[Any] | None = None
        self._start_time = 0.0

    @property
    def is_busy(self) -> bool:
        return self.latest is not None and not self.latest.done()

    @property
    def busy_seconds(self) -> float:
        """For how long the latest job has been running; 0 if it has ended."""
        return time.monotonic() - self._start_time if self.is_busy else 0.0

    def submit[**P, T](self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        if self.latest is None:
            Thread(target=self._run_jobs, daemon=True).start()
        self.latest, self._start_time = Future(), time.monotonic()
        self.latest.set_running_or_notify_cancel()
        self._jobs.put((partial(fn, *args, **kwargs), self.latest))
        return self.latest

    def shutdown(self, wait: bool = False, *, cancel_futures: bool = False) -> None:
        """End the thread after its jobs, without waiting for them."""
        self._jobs.put(None)

    def _run_jobs(self) -> None:
        for job, future in iter(self._jobs.get, None):
            try:
                future.set_result(job())
            except Exception as error:
                future.set_exception(error)
