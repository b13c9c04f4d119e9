"""The loop as a service: its schedule, its commands, its health, and how it ends."""

import asyncio
import json
import time
from collections.abc import Coroutine
from contextlib import AsyncExitStack, suppress
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self

from iac_control.errors import InputError, at
from iac_control.logs.journal_format import Cycle, Mode
from iac_control.runtime.history import require_same_plant
from iac_control.runtime.io.link import EndOfInputError, Link
from iac_control.runtime.limits import Limits
from iac_control.runtime.loop.checks import MeasurementChecks
from iac_control.runtime.loop.commands import Reply, Request, serve_commands
from iac_control.runtime.loop.cycle import Loop
from iac_control.runtime.loop.events import event, log_changes, notify
from iac_control.runtime.loop.io_file import load_io, state_folder
from iac_control.runtime.loop.links import make_link
from iac_control.runtime.loop.metrics import Metrics
from iac_control.runtime.loop.pace import PollingPace, WallPace
from iac_control.runtime.loop.sampler import Reading
from iac_control.runtime.loop.shelf import Active, Shelf, name_of
from iac_control.runtime.loop.state_directory import lock_state_directory
from iac_control.runtime.loop.tag_mapping import TagMapping
from iac_control.runtime.step_rate import JITTER
from iac_control.store.bundle import read_bundle

_BACKGROUND_INTERVAL = 1.0  # seconds between watchdog pings, and between attempts to hand back
_STUCK_SECONDS = 60.0  # past the deadline, after which a solve or a cycle is taken never to end
_MAX_TIMEOUTS_PER_CYCLE = 12
_OVERRIDE = "To let it take control all the same, pass --override-verdict"


class _StoppedError(Exception):
    """The service was stopped before the cycle had written anything."""


class Service:
    """Use it as `async with Service(...) as service: await service.run()`."""

    def __init__(
        self,
        bundle: str | PathLike[str],
        io: str | PathLike[str],
        *,
        solver: str | None = None,
        override_verdict: bool = False,
        link: Link | None = None,
    ) -> None:
        """`link` replaces the protocol that IO.toml names."""
        self._path, self._io, self._link = Path(io), load_io(io), link
        self._bundle, self._solver, self._override = read_bundle(bundle), solver, override_verdict
        self.state = state_folder(io, self._io)
        self.last: Cycle | None = None
        self._last_cycle_end, self._journal_problems = time.monotonic(), ("", "")
        self._cycle_start: float | None = None
        self._stop_requested, self._is_listening = asyncio.Event(), False
        self._cycle_lock, self._swap_lock = asyncio.Lock(), asyncio.Lock()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            stack.enter_context(lock_state_directory(self.state))
            self._shelf, self._metrics = Shelf(self.state, self._solver), Metrics(self.get_problems)
            active, io = self._shelf.start(self._bundle, overridden=self._override), self._io
            with at(self._path):
                mapping = TagMapping(io, active.controller.plant)
                link = self._link or make_link(io, self._path.parent, self.state)
                self.loop = loop = Loop(mapping, active, link, self.state)
                self.port = self._metrics.serve(io.service.host, io.service.port)
            stack.callback(self._metrics.close)
            self._shelf.keep(active)
            self._record_bundle(active, "start")
            stack.push_async_callback(self._shut_down)
            for background in (self._feed_watchdog(), self._complete_hand_backs()):
                stack.callback(asyncio.create_task(background).cancel)
            self._stack = stack.pop_all()
        # By default, cycles may be slightly early, and so catch up with the steps of the clock.
        self._pace = (
            PollingPace(io.loop.period or (1 - JITTER) * loop.period)
            if io.loop.clock
            else WallPace(mapping.plant, io.loop.offset or 0)
        )
        if active.name != (name := name_of(self._bundle)):
            event("an earlier swap or rollback stands", bad=True, given=name, bundle=active.name)
        event("started", bundle=active.name, solver=active.controller.solver, port=self.port)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def run(self, cycles: int | None = None) -> None:
        """Run until `stop`, the end of the input, or `cycles` more cycles."""
        with suppress(EndOfInputError, _StoppedError), at(self._path):
            while cycles != 0:
                reading = await self._run_until_stopped(self._wait_for_reading())
                async with self._cycle_lock:
                    self._cycle_start = time.monotonic()
                    planned = await self._run_until_stopped(self.loop.plan(reading))
                    self._observe_cycle(await self.loop.commit(planned))
                    self._cycle_start = None
                cycles = cycles and cycles - 1
                if not self._is_listening:  # only now is there a cycle for `status` to report
                    await self._stack.enter_async_context(serve_commands(self.state, self.execute))
                    self._is_listening = True
                    notify("READY=1")

    def stop(self) -> None:
        """End `run`. From this call on, no move is sent."""
        self.loop.supervisor.shed("the service was stopped")
        self.loop.supervisor.barred = "the service is stopping"
        self.loop.connection.interrupt()
        self._stop_requested.set()

    def get_problems(self) -> list[str]:
        """List what is wrong. A healthy loop has solved, written and journalled a recent cycle."""
        loop, last = self.loop, self.last
        if last is None:
            return ["no cycle has finished yet"]
        is_overdue = time.monotonic() - self._last_cycle_end > 2 * loop.interval + loop.deadline
        mode = loop.supervisor.mode
        problems = [
            "cycles have stopped" * is_overdue,
            f"the mode is {mode}" * (mode not in (Mode.ADVISORY, Mode.CONTROL)),
            last.trouble,
            *self._journal_problems,
        ]
        return list(filter(None, problems))

    async def execute(self, request: Request) -> Reply:
        """Carry out a command, and return the status. A refusal raises `InputError`."""
        supervisor, note = self.loop.supervisor, ""
        if request.command != "status":
            event("command", **request.model_dump(exclude_defaults=True))
        match request.command:
            case "arm":
                if supervisor.barred:
                    raise InputError(f"{supervisor.barred}. {_OVERRIDE} to run or swap.")
                supervisor.arm()
                note = "Control is taken at the next cycle, if that finds nothing wrong."
            case "disarm":
                self.loop.disarm()
                self._metrics.show_mode(Mode.ADVISORY)
                if fault := await self.loop.writer.hand_back(always=True):
                    note = f"No move will be written, but the plant could not be told yet: {fault}."
            case "swap" | "rollback":
                async with self._swap_lock:
                    note = await self._swap_bundle(request)
        return {
            "mode": supervisor.mode,
            "reason": supervisor.reason,
            "bundle": self.loop.active.name,
            "verdict": self.loop.active.bundle.verdict.decision,
            "problems": self.get_problems(),
            "note": note,
            "last_cycle": self.last and self.last.model_dump(mode="json"),
        }

    async def _wait_for_reading(self) -> Reading:
        # Short sleeps, because the wall clock may jump during a long one.
        while (delay := (tick := self._pace.next()).due - time.monotonic()) > 0:
            await asyncio.sleep(min(delay, _BACKGROUND_INTERVAL))
            if delay <= _BACKGROUND_INTERVAL:
                break
        self._pace.begin(tick)
        return await self.loop.read(tick)

    async def _run_until_stopped[T](self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Await `coroutine`. If `stop` comes first, cancel it and raise `_StoppedError`."""
        task, stop = (
            asyncio.create_task(coroutine),
            asyncio.create_task(self._stop_requested.wait()),
        )
        try:
            await asyncio.wait([task, stop], return_when=asyncio.FIRST_COMPLETED)
        finally:
            task.cancel()
            stop.cancel()
            await asyncio.gather(task, stop, return_exceptions=True)
        if self._stop_requested.is_set():
            raise _StoppedError
        return task.result()

    async def _feed_watchdog(self) -> None:
        loop = self.loop
        max_solve_seconds = loop.deadline + _STUCK_SECONDS
        max_cycle_seconds = max_solve_seconds + _MAX_TIMEOUTS_PER_CYCLE * loop.connection.timeout
        while True:
            cycle_seconds = time.monotonic() - self._cycle_start if self._cycle_start else 0.0
            if (
                loop.planner.worker.busy_seconds < max_solve_seconds
                and cycle_seconds < max_cycle_seconds
            ):
                notify("WATCHDOG=1")
            await asyncio.sleep(_BACKGROUND_INTERVAL)

    async def _complete_hand_backs(self) -> None:
        """Write a released mode as soon as the device is reachable, not at the next cycle."""
        with suppress(EndOfInputError, InputError):  # the next cycle meets the same error
            while not self._stop_requested.is_set():
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._stop_requested.wait(), _BACKGROUND_INTERVAL)
                await self.loop.writer.hand_back()

    async def _swap_bundle(self, request: Request) -> str:
        """Load and check the bundle beside the cycles, and switch between two of them."""
        loop, override = self.loop, request.override_verdict

        def prepare_bundle() -> Active:
            if request.command == "swap":
                new = self._shelf.load(Path(request.bundle), overridden=override)
            else:
                new = self._shelf.previous(overridden=override)
            with at(new.bundle.path):
                remedy = "Restart the service with it, on a new state directory."
                require_same_plant(new.controller.plant, loop.active.controller.plant, remedy)
                new.controller.take_over(loop.active.controller)
                MeasurementChecks(TagMapping(self._io, new.controller.plant), new.controller.design)
            self._shelf.keep(new)
            return new

        try:
            new = await asyncio.to_thread(prepare_bundle)
            async with self._cycle_lock:
                if loop.supervisor.is_active:
                    self._require_fit_for_control(new)
                if loop.planner.worker.is_busy:
                    raise InputError("a solve has overrun and not ended. Try again.")
                new.controller.take_over(loop.active.controller)
                loop.use_bundle(new)
        except InputError as error:
            event("bundle refused", bad=True, cause=str(error))
            raise InputError(f"{error} Bundle {loop.active.name} keeps running.") from None
        event("bundle", bundle=new.name, verdict=new.bundle.verdict.decision, overridden=override)
        how: Literal["swap", "rollback"] = "swap" if request.command == "swap" else "rollback"
        return await asyncio.to_thread(self._record_bundle, new, how)

    def _require_fit_for_control(self, new: Active) -> None:
        if new.barred:
            raise InputError(f"{new.barred}. {_OVERRIDE}, or disarm the loop first.")
        limits, names = Limits.engineering(new.controller.plant), self.loop.mapping.actions
        written = self.last.written if self.last else {}
        for name, low, high in zip(names, limits.low, limits.high, strict=True):
            if not low <= written.get(name, low) <= high:
                raise InputError(
                    f"{name} is at {written[name]:g}, outside the new bundle's limits. Bring it "
                    "inside with an operator limit first."
                )

    def _record_bundle(self, active: Active, how: Literal["start", "swap", "rollback"]) -> str:
        try:
            self._shelf.note(active, how)
        except OSError as error:
            event("the bundle in use could not be recorded", bad=True, cause=error.strerror)
            return f"It could not be recorded ({error.strerror}), so a restart will undo it."
        return ""

    def _observe_cycle(self, cycle: Cycle) -> None:
        journal, (last_fault, last_alarm) = self.loop.journal, self._journal_problems
        log_changes(self.last, cycle)
        if journal.fault != last_fault:
            event("journal", bad=bool(journal.fault), fault=journal.fault, lost=journal.lost)
        if bool(journal.disk_alarm) != bool(last_alarm):
            event("disk space", bad=bool(journal.disk_alarm), alarm=journal.disk_alarm)
        self.last, self._last_cycle_end = cycle, time.monotonic()
        self._journal_problems = journal.fault, journal.disk_alarm
        self._metrics.observe(cycle, journal)
        self._metrics.show_mode(self.loop.supervisor.mode)

    async def _shut_down(self) -> None:
        """Hand the plant back at once, rather than when the control system misses the heartbeat."""
        loop, fault = self.loop, ""
        notify("STOPPING=1")
        self.stop()
        with suppress(EndOfInputError, InputError):
            # A broker also accepts the mode while the device is offline, so repeat it.
            fault = await loop.writer.hand_back(always=self._io.mqtt is not None)
        await loop.connection.close()
        loop.planner.worker.shutdown()
        loop.journal.close()
        for line in loop.journal.backlog:
            event("not journalled", bad=True, cycle=json.loads(line))
        event("stopped", bad=bool(fault), mode=loop.supervisor.mode, fault=fault)
