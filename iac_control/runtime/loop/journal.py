"""Writing the journal: a line for each cycle, in files that are never opened again."""

import math
import os
import re
import shutil
import time
import uuid
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from iac_control.logs.journal_format import SUFFIX, Cycle, Header
from iac_control.plant.fields import DAY, WEEK
from iac_control.plant.spec import Plant
from iac_control.runtime.state_files import DIRECTORY_MODE, FILE_MODE

FILE_BYTES = 64_000_000
_BACKLOG_BYTES = 64_000_000


class Journal:
    """While the disk is full, lines wait in memory; `append` never raises."""

    def __init__(self, folder: Path, plant: Plant, most_bytes: float | None = None) -> None:
        self._folder, self._most = folder, most_bytes
        self._file_bytes = min(FILE_BYTES, most_bytes / 4) if most_bytes else FILE_BYTES
        self._cycles_per_week = WEEK / plant.sample_time
        header = Header(
            plant=plant.name,
            sample_time=plant.sample_time,
            units={name: v.unit for name, v in plant.variables.items() if v.unit},
            start=uuid.uuid4().hex,
        )
        self._header = header.model_dump_json().encode() + b"\n"
        self.backlog: deque[bytes] = deque()
        self.fault = ""
        self.free_bytes, self.disk_alarm = math.nan, ""
        """The alarm is active while the disk has no room for a week of cycles, or for one file."""
        self.lost = 0
        """How many cycles did not even fit in the backlog."""
        self._waiting = self._size = 0
        self._file: int | None = None
        self._opened = 0.0
        self._syncer = ThreadPoolExecutor(1)
        self._syncing: Future[None] | None = None

    def append(self, cycle: Cycle) -> None:
        line = cycle.model_dump_json(exclude_defaults=True).encode() + b"\n"
        if self._waiting < _BACKLOG_BYTES:
            self.backlog.append(line)
            self._waiting += len(line)
        else:
            self.lost += 1
        self._drain()
        self._check_disk_space(len(line))

    def close(self) -> None:
        self._drain()
        self._end_file()
        self._syncer.shutdown()

    def _check_disk_space(self, line_bytes: int) -> None:
        with suppress(OSError):  # then `fault` is set
            self.free_bytes = shutil.disk_usage(self._folder).free
        week_bytes = min(line_bytes * self._cycles_per_week, self._most or math.inf)
        # The alarm clears higher than it is raised, since lines differ in length.
        threshold = max(week_bytes, self._file_bytes) * (2 if self.disk_alarm else 1)
        self.disk_alarm = (
            f"{self._folder}: the disk has only {self.free_bytes / 1e6:.0f} MB free"
            if self.free_bytes < threshold
            else ""
        )

    def _drain(self) -> None:
        try:
            while self.backlog:
                old = self._size >= self._file_bytes or time.monotonic() - self._opened >= DAY
                if self._file is not None and (old or not os.fstat(self._file).st_nlink):
                    self._end_file()
                file = self._begin_file() if self._file is None else self._file
                self._put(file, (b"" if self._size else self._header) + self.backlog[0])
                self._waiting -= len(self.backlog.popleft())
            if self._file is not None and (self._syncing is None or self._syncing.done()):
                self._syncing = self._syncer.submit(_sync, os.dup(self._file))
            self.fault = ""
        except OSError as error:
            self.fault = f"{self._folder}: {error.strerror}"

    def _put(self, file: int, data: bytes) -> None:
        """All of it counts, or none: the next attempt writes the same bytes over any part."""
        done = 0
        while done < len(data):
            done += os.pwrite(file, data[done:], self._size + done)
        self._size += done

    def _begin_file(self) -> int:
        self._folder.mkdir(DIRECTORY_MODE, parents=True, exist_ok=True)
        # Numbered, so that their order survives a jump of the clock.
        files = sorted(
            p for p in self._folder.iterdir() if re.fullmatch(rf"\d{{8}}-.*{SUFFIX}", p.name)
        )
        number = int(files[-1].name[:8]) + 1 if files else 1
        room = self._most - self._file_bytes if self._most else float("inf")
        for old in reversed(files):
            if (room := room - old.stat().st_size) < 0:
                old.unlink()
        path = self._folder / f"{number:08}-{datetime.now(UTC):%Y%m%dT%H%M%SZ}{SUFFIX}"
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, FILE_MODE)
        self._opened = time.monotonic()
        return self._file

    def _end_file(self) -> None:
        if self._file is not None:
            self._syncer.submit(_sync, self._file)
        self._file, self._size = None, 0


def _sync(file: int) -> None:
    """Off the loop's thread, since a disk can take longer than a cycle."""
    with suppress(OSError):
        os.fsync(file)
    os.close(file)
