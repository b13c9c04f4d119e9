"""A local worker: tasks come on standard input, and replies go to standard output."""

import multiprocessing
import os
import pickle
import signal
import sys
import time
from _thread import interrupt_main
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread

from iac_control.fleet.task import Task, perform

GRACE_SECONDS = 5.0


def serve() -> None:
    if sys.platform != "win32":
        # Pyomo creates a multiprocessing lock on import. Under any other start method, that starts
        # a resource tracker process, which reports the lock as leaked after `os._exit`.
        multiprocessing.set_start_method("fork")
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not pass for a reply
    signal.signal(signal.SIGINT, signal.default_int_handler)
    tasks: SimpleQueue[Task | None] = SimpleQueue()
    with suppress(KeyboardInterrupt, BrokenPipeError):
        Thread(target=_listen, args=[tasks], daemon=True).start()
        while task := tasks.get():
            pickle.dump(perform(task), replies)
            replies.flush()
    os._exit(0)


def _listen(tasks: SimpleQueue[Task | None]) -> None:
    """The input closes when the fleet ends or is killed. The task then stops as on Ctrl-C."""
    try:
        with suppress(EOFError):
            while True:
                tasks.put(pickle.load(sys.stdin.buffer))
    finally:
        interrupt_main()
        tasks.put(None)
    time.sleep(GRACE_SECONDS)
    os._exit(1)


if __name__ == "__main__":
    serve()
