"""One cycle: read, plan, decide, write, assess, journal."""

import asyncio
import logging
import math
import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from iac_control.errors import InputError
from iac_control.logs.journal_format import Cycle
from iac_control.runtime.io.connection import Connection
from iac_control.runtime.io.link import Link, LinkError
from iac_control.runtime.limits import Limits
from iac_control.runtime.loop.cycle_planner import Advice, CyclePlanner
from iac_control.runtime.loop.failures import save_failure
from iac_control.runtime.loop.journal import Journal
from iac_control.runtime.loop.monitor import Assessment
from iac_control.runtime.loop.operator_inputs import (
    InvalidInputError,
    OperatorInputParser,
    OperatorInputs,
)
from iac_control.runtime.loop.pace import Tick
from iac_control.runtime.loop.polling import generate_poll_delays
from iac_control.runtime.loop.records import build_cycle_fields
from iac_control.runtime.loop.sampler import ClockSampler, Reading, TickSampler
from iac_control.runtime.loop.shelf import Active
from iac_control.runtime.loop.supervisor import ACTIVE_CODES, Supervisor
from iac_control.runtime.loop.tag_mapping import Samples, TagMapping
from iac_control.runtime.loop.writer import Writer, WriteReport
from iac_control.runtime.move import Status

_SETTLING_FRACTION = 0.5  # of the deadline, for read-backs to show the last move
_SOLVING_FRACTION = 0.8  # of the deadline; the rest is for writing
_MAX_DEFAULT_DEADLINE = 60.0  # seconds


@dataclass(frozen=True)
class PlannedCycle:
    """A cycle that has been read and solved. Nothing of it has been written."""

    reading: Reading
    inputs: OperatorInputs | None
    advice: Advice


class Loop:
    """Call `read`, `plan` and `commit` in turn. Only `commit` writes, and must not be cancelled."""

    def __init__(self, mapping: TagMapping, active: Active, link: Link, state: Path) -> None:
        self.mapping, self._state = mapping, state
        io, plant = mapping.io, mapping.plant
        self.period = io.loop.period or plant.sample_time
        self.interval = max(self.period, plant.sample_time)
        """The longest time between two cycles of a healthy plant, in seconds."""
        self.deadline = io.loop.deadline or min(self.period, _MAX_DEFAULT_DEADLINE)
        if self.deadline > plant.sample_time and not io.loop.period:
            raise InputError(
                f"loop.deadline: it is longer than the sample time of {plant.sample_time:g} s. "
                "Shorten it."
            )
        self.connection = connection = Connection(
            link, mapping.inputs, mapping.outputs, io.protocol.timeout, mapping.check_aliases
        )
        self.supervisor = Supervisor(
            Limits.engineering(plant), mapping.actions, io.loop.fallback_cycles, io.loop.hold_cycles
        )
        self.writer = Writer(mapping, connection, self.supervisor, self.period)
        self.planner = CyclePlanner(mapping, active)
        self._sampler = (
            ClockSampler(connection, mapping, io.loop.clock, self.period)
            if io.loop.clock
            else TickSampler(connection, plant.sample_time)
        )
        self.use_bundle(active)
        max_megabytes = io.service.journal_mb
        self.journal = Journal(state / "journal", plant, max_megabytes and max_megabytes * 1e6)
        self._cycle_count = self._elapsed_samples = 0
        self._disarm_time = -math.inf

    def disarm(self) -> None:
        """Release control at a person's request."""
        self._disarm_time = time.monotonic()
        self.supervisor.disarm()

    def use_bundle(self, active: Active) -> None:
        """Switch to `active`, with its limits and default checks."""
        design = active.controller.design
        self.active, self.supervisor.barred = active, active.barred
        self.mapping.plant = design.plant
        self.supervisor.limits = Limits.engineering(design.plant)
        self._parser = OperatorInputParser(self.mapping, design, self.connection.get_resolution)
        self.planner.checks.set_thresholds(design)

    async def read(self, tick: Tick) -> Reading:
        """Wait for the sample of `tick`, and briefly for its read-backs to show the last writes."""
        reading = await self._sampler.read(tick)
        if reading.fault:
            return reading
        if self.connection.link.consumes_input:  # the wait for a line is not part of the deadline
            arrival = time.monotonic() - next(iter(reading.samples.values())).age
            return replace(reading, start=max(reading.start, arrival))
        timeout = _SETTLING_FRACTION * min(self.deadline, self.period)
        for delay in generate_poll_delays(reading.start + timeout):
            if not self._is_lagging(reading.samples):
                break
            await asyncio.sleep(delay)
            try:
                reading = replace(reading, samples=await self.connection.read())
            except LinkError as error:
                return replace(reading, samples={}, follows=False, fault=str(error))
        return reading

    async def plan(self, reading: Reading) -> PlannedCycle:
        """Apply the switches in `reading`, and solve."""
        supervisor, samples = self.supervisor, reading.samples
        inputs = enable = None
        fault = reading.fault
        try:
            enable = self._parser.parse_enable(samples) if samples else None
            inputs = None if fault else self._parser.parse_inputs(samples)
        except InvalidInputError as error:
            fault = fault or str(error)
        supervisor.skip_cycles(reading.missed)
        if self._has_device_left_control(samples):
            supervisor.shed("the control system has reset the mode")
        supervisor.observe_enable(enable, is_live=self._is_enable_live(samples))
        self._elapsed_samples += 1 + reading.missed
        if inputs is None:
            return PlannedCycle(reading, None, Advice(fault))
        if reading.resets_history and not self.planner.worker.is_busy:
            self.active.controller.reset()
        elapsed, self._elapsed_samples = max(self._elapsed_samples, 2 - reading.follows), 0
        advice = await self.planner.compute_advice(
            self.active,
            samples,
            supervisor.setpoints.get_setpoints(inputs),
            supervisor.get_operator_limits(inputs),
            reading.time,
            elapsed,
            reading.start + _SOLVING_FRACTION * self.deadline,
        )
        return PlannedCycle(reading, inputs, advice)

    async def commit(self, cycle: PlannedCycle) -> Cycle:
        """Decide, write, and return the journal's entry."""
        supervisor, reading, advice = self.supervisor, cycle.reading, cycle.advice
        inputs, fault, deadline = cycle.inputs, advice.fault, reading.start + self.deadline
        if inputs and time.monotonic() >= deadline:
            inputs, fault = None, "the deadline passed before anything could be written"
        is_heartbeat_alive = self.writer.heartbeat.is_alive(reading.start)
        if not is_heartbeat_alive:
            supervisor.shed(self.writer.heartbeat.timeout_reason)
        command = supervisor.decide(inputs, advice.plan, fault, can_take_over=is_heartbeat_alive)
        decided_mode, report = supervisor.mode, WriteReport()
        if reading.samples:
            first_move = None if advice.plan is None else advice.plan[0]
            age = self._parser.get_read_back_age(reading.samples)
            report = await self.writer.write_cycle(command, first_move, deadline, age)
        seconds = time.monotonic() - reading.start
        # A cycle in which a move may have been made keeps that mode, whatever failed afterwards.
        mode = decided_mode if report.may_have_moved else supervisor.mode
        reason, fault = supervisor.reason, supervisor.fault
        cost = self._get_cost(reading.samples)
        assessment = await self._assess(cycle, cost)
        if advice.solve and cycle.inputs and advice.status in (Status.FAILED, Status.LATE):
            limits = supervisor.get_operator_limits(cycle.inputs)
            arguments = self._state, self.active.name, reading.time, advice.status, limits
            advice.solve.add_done_callback(partial(save_failure, *arguments))
        self._cycle_count += 1
        entry = Cycle(
            cycle=self._cycle_count,
            mode=mode,
            reason=reason,
            trouble=fault,
            bundle=self.active.name,
            seconds=round(seconds, 6),
            late=seconds > self.deadline or advice.status == Status.LATE,
            **build_cycle_fields(
                self.mapping, reading, cycle.inputs, cost, advice, report, assessment
            ),
        )
        self.journal.append(entry)
        return entry

    def _is_enable_live(self, samples: Samples) -> bool:
        """Return whether the enable switch's value can be one end of a change that arms the loop.

        A pushed value from before the last disarm cannot: the switch may have changed since, and
        before that disarm.
        """
        io = self.mapping.io
        if (point := io.loop.enable) is None or point not in samples:
            return False
        max_age = math.inf if io.protocol.is_polled else time.monotonic() - self._disarm_time
        return samples[point].age < max_age

    def _is_lagging(self, samples: Samples) -> bool:
        """Return whether `samples` contradict the last writes, as they may until the next scan."""
        if not self.supervisor.is_active:
            return False
        try:
            if self._parser.parse_enable(samples) is False:
                return False
            deviating = self.supervisor.setpoints.find_deviations(
                self._parser.parse_inputs(samples)
            )
        except InvalidInputError:
            return False
        return bool(deviating.any()) or self._has_device_left_control(samples)

    def _has_device_left_control(self, samples: Samples) -> bool:
        """Return whether the mode tag, where it can be read, holds an inactive mode."""
        sample = samples.get(self.mapping.io.loop.mode)
        if sample is None or sample.fault:
            return False
        return round(sample.value[0]) not in ACTIVE_CODES

    def _get_cost(self, samples: Samples) -> float:
        point = self.mapping.io.loop.cost
        return samples[point].value[0] if point and samples else np.nan

    async def _assess(self, cycle: PlannedCycle, cost: float) -> Assessment:
        applied = cycle.inputs.read_back if cycle.inputs and cycle.reading.follows else None
        measured = None if cycle.advice.rejected else cycle.advice.measured
        assess = self.active.monitor.assess
        try:
            return await asyncio.to_thread(assess, cycle.advice.move, applied, measured, cost)
        except Exception:  # a fault of the monitor must not stop control
            logging.getLogger(__name__).exception("the monitor raised an error")
            return Assessment(alarms=["the monitor failed"])
