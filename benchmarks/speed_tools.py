"""Timing: each contender has a process of its own, on one thread, and they take turns."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

AGREEMENT = 1e-5  # of first actions, in plant units
ONE_THREAD = {f"{pool}_NUM_THREADS": "1" for pool in ("OMP", "MKL", "OPENBLAS", "RAYON")}
COMMAND = Path(sys.executable).with_name("iac-control")


class Contender:
    """Is given a problem, and then answers each line with its processor seconds and a result."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process, self.seconds, self.results = process, list[float](), list[Any]()

    def tell(self, message: Any) -> None:
        print(json.dumps(message, default=np.ndarray.tolist), file=self._process.stdin, flush=True)

    def ask(self, message: Any) -> Any:
        self.tell(message)
        seconds, result = json.loads(self._process.stdout.readline())
        self.seconds.append(seconds)
        self.results.append(result)
        return result

    def megabytes(self) -> float:
        """The most memory that the process has held."""
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024


@contextmanager
def contender(command: dict[str, Any], problem: Any) -> Iterator[Contender]:
    with subprocess.Popen(**command, stdin=subprocess.PIPE) as process:
        started = Contender(process)
        started.tell(problem)
        yield started


def own_script(name: str) -> dict[str, Any]:
    """The arguments of `Popen` for a script beside this one, in the project's environment."""
    arguments = [sys.executable, Path(__file__).with_name(name)]
    return {
        "args": arguments,
        "env": os.environ | ONE_THREAD,
        "stdout": subprocess.PIPE,
        "text": True,
    }


def serve(prepare: Callable[[Any], Callable[[Any], Any]]) -> None:
    """The contender's side: `prepare` takes the problem, and returns what is to be timed."""
    answer = prepare(json.loads(sys.stdin.readline()))
    for message in map(json.loads, sys.stdin):
        began = time.process_time()
        result = answer(message)
        seconds = time.process_time() - began
        print(json.dumps([seconds, result], default=lambda array: array.tolist()), flush=True)


@dataclass(frozen=True)
class Finished:
    seconds: float
    """On the wall's clock, from the process's start to its end."""
    processor_seconds: float
    megabytes: float
    output: str


def whole_process(*arguments: object, expect: int = 0) -> Finished:
    with tempfile.TemporaryFile("w+") as file:
        began = time.monotonic()
        with subprocess.Popen(list(map(str, arguments)), stdout=file, stderr=file) as process:
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - began
        file.seek(0)
        output = file.read()
    assert os.waitstatus_to_exitcode(status) == expect, output
    return Finished(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output)


def spread(values: Any) -> str:
    """The median, and the 99th percentile in brackets."""
    return "{} ({})".format(*map(figure, np.percentile(values, [50, 99])))


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"
