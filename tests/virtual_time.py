"""An event loop whose clock jumps to the next timer whenever nothing else can happen.

Sockets are real. On loopback, the kernel delivers data within the sender's system call, so the
loop is idle exactly when no socket is ready, no executor job is running, and every registered
server process is asleep. Tests with real timeouts then take no time and do not depend on load.
"""

import asyncio
import selectors
import time
from pathlib import Path

EPOCH_OFFSET = 1_800_000_000.0


class VirtualClock:
    def __init__(self):
        # An odd phase, so that a device's timers never tie with those of a cycle.
        self.now, self.wall_offset = 1_000.2537, EPOCH_OFFSET
        self.job_count, self.blocked_job_count = 0, 0
        self.server_pids = set()

    def install(self, monkeypatch):
        monkeypatch.setattr(time, "monotonic", lambda: self.now)
        monkeypatch.setattr(time, "time", lambda: self.now + self.wall_offset)

    def suspend_process(self, seconds):
        """Let time pass without running anything, as for a paused virtual machine."""
        self.now += seconds

    def block_job(self, event):
        """Wait for `event` in an executor job. Time passes meanwhile, unless another job runs."""
        self.blocked_job_count += 1
        event.wait()
        self.blocked_job_count -= 1

    def wait_for_servers(self):
        for pid in self.server_pids:
            while Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0] in b"RD":
                time.sleep(0.0001)


class _Selector(selectors.DefaultSelector):
    def __init__(self, clock):
        super().__init__()
        self._clock = clock

    def select(self, timeout=None):
        clock = self._clock
        clock.now += 1e-8  # or a wait shorter than the timers' resolution would never end
        if (events := super().select(0)) or timeout == 0:
            return events
        if timeout is None or clock.job_count > clock.blocked_job_count:
            return super().select(0.01)
        clock.wait_for_servers()
        if not (events := super().select(0)):
            clock.now += timeout
        return events


class VirtualTimeLoop(asyncio.SelectorEventLoop):
    def __init__(self, clock):
        super().__init__(_Selector(clock))
        self.clock = clock

    async def shutdown_default_executor(self, timeout=None):
        """Wait without the timeout, which would pass at once."""
        await super().shutdown_default_executor()

    def run_in_executor(self, executor, function, *arguments):
        def finish_job(_):
            self.clock.job_count -= 1

        self.clock.job_count += 1
        future = super().run_in_executor(executor, function, *arguments)
        future.add_done_callback(finish_job)
        return future
