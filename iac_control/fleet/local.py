"""The engine for one machine: a process for each worker, which is replaced if it dies.

The standard library's pools fail every task when one process dies, and run the caller's script
again in each worker.
"""

import os
import pickle
import signal
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from subprocess import PIPE, Popen, TimeoutExpired
from typing import Any

from iac_control.fleet.task import Reply, Task
from iac_control.fleet.worker import GRACE_SECONDS


def cores() -> int:
    return os.process_cpu_count() or 1


class Processes:
    def __init__(self, workers: int):
        self.slots = workers
        self._threads = ThreadPoolExecutor(workers)
        self._started: list[Popen[bytes]] = []
        self._idle: list[Popen[bytes]] = []

    def submit(self, task: Task) -> Future[Reply]:
        while self._idle:
            if (process := self._idle.pop()).poll() is None:
                return self._threads.submit(self._ask, process, task)
        process = Popen(
            [sys.executable, "-P", "-m", "iac_control.fleet.worker"],
            stdin=PIPE,
            stdout=PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            start_new_session=True,  # Ctrl-C is for the fleet, which then closes its workers
        )
        self._started.append(process)
        return self._threads.submit(self._ask, process, task)

    def collect(self, task: Task, future: Future[Reply]) -> Reply:
        return future.result()

    def _ask(self, process: Any, task: Task) -> Reply:
        try:
            pickle.dump(task, process.stdin)
            process.stdin.flush()
            reply = pickle.load(process.stdout)
        except OSError, EOFError, pickle.UnpicklingError:
            code = process.wait()
            how = signal.strsignal(-code) if code < 0 else f"exit code {code}"
            return Reply(
                cause=f"its worker process died ({how}). Run the fleet again, with fewer workers "
                "if memory ran out."
            )
        self._idle.append(process)
        return reply

    def close(self) -> None:
        for process in self._started:
            with suppress(OSError):
                if process.stdin:
                    process.stdin.close()
        for process in self._started:
            with suppress(TimeoutExpired):
                process.wait(GRACE_SECONDS)
            process.kill()
        self._threads.shutdown()
        for process in self._started:
            if process.stdout:
                process.stdout.close()
            process.wait()
