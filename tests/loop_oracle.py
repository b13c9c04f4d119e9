"""The plant loop's safety invariants, checked from what the device saw and the journal says."""

import asyncio
import math
import time
from collections import Counter

import numpy as np

ACTIVE_CODES = (1, 2, 3)
SAMPLE_TIME = DEADLINE = 1.0
RATE, TOLERANCE, EPSILON = 5.0, 0.5, 1e-4
MAX_ARMING_DELAY = 12.0  # a request outlives one cycle, which may include two timeouts
MAX_BAD_SENSOR_CYCLES = 6  # on its prediction, and then on the last plan
MAX_IGNORED_MOVES = 3


class SafetyOracle:
    """The scenario reports each person's act and each fault; `check_cycle` judges the writes."""

    def __init__(self, dcs):
        self._dcs, self._checked_write_count = dcs, 0
        self._cycles, self._was_following = [], False
        self._act_time = self._release_time = -math.inf
        self._last_mode_code = 0
        self.invalid_inputs, self.invalid_sensors = {}, {}
        """For each tag, the time from which the loop must know that it is bad."""
        self.ignored_move_counts, self._ignored_actions = Counter(), set()
        self.counts, self.violations = Counter(), []
        self.is_stopped = False
        self._last_ping = time.monotonic()
        dcs.scan_listeners.append(self._check_takeover)
        write = dcs.write
        dcs.write = lambda name, value: self._check_arrival(name, value) or write(name, value)

    def require(self, condition, invariant, *details):
        self.counts[f"checks of invariant {invariant}"] += 1
        if not condition:
            self.violations.append((invariant, time.monotonic(), *details))

    def record_act(self):
        self._act_time = time.monotonic()

    def record_ping(self, state="WATCHDOG=1"):
        if state == "WATCHDOG=1":
            self.require(time.monotonic() - self._last_ping < 1.01, 6, "a late watchdog ping")
            self._last_ping = time.monotonic()

    def record_pause(self, seconds):
        self._last_ping += seconds

    def record_release(self):
        self._release_time = time.monotonic()

    async def check_hand_back(self, timeout):
        """Require an inactive mode to arrive within `timeout` seconds, unless someone arms."""
        await asyncio.sleep(timeout)
        if self._act_time < self._release_time:
            self.require(self._last_mode_code not in ACTIVE_CODES, 6, "no hand-back")

    def check_cycle(self, start, cycle):
        """Match the writes that have arrived with `cycle`, whose deadline ran from `start`."""
        self.counts[f"cycles in {cycle.mode}"] += 1
        self._cycles = [*self._cycles[-3:], (start, cycle)]
        for name, since in self.invalid_sensors.items():
            if since < start and cycle.measured:
                self.require(name in cycle.rejected, 2, "a bad value was used", cycle)
        moves = cycle.written | cycle.unconfirmed
        if cycle.mode in ("advisory", "shed"):
            self.require(not moves, 4, "a move while not in control", cycle)
        for name, value in moves.items():
            limit = TOLERANCE + (0 if cycle.mode == "hold" else RATE) + EPSILON
            self.require(abs(value - cycle.read_back[name]) <= limit, 4, "too large a move", cycle)
        # A takeover may send its move twice, and a cycle with a failed write holds in any case.
        for action in () if cycle.write_faults else self._ignored_actions:
            self.ignored_move_counts[action] += 1
            self.require(
                self.ignored_move_counts[action] <= MAX_IGNORED_MOVES, 5, "unnoticed", cycle
            )
        self._ignored_actions.clear()
        self.check_writes(before=start)

    def check_writes(self, before=math.inf):
        """Require each move that arrived `before` to be journalled, by a cycle still in time."""
        for write in self._dcs.writes[self._checked_write_count :]:
            if write.time >= before:
                break
            self._checked_write_count += 1
            if write.name.endswith(".write"):
                name = write.name.removesuffix(".write")
                starts = [
                    start
                    for start, cycle in self._cycles
                    for values in (cycle.written, cycle.unconfirmed, cycle.initialized)
                    if abs(values.get(name, math.inf) - write.value) < EPSILON
                ]
                self.require(starts, 4, "a write is not in the journal", write)
                is_in_time = any(0 <= write.time - start <= DEADLINE for start in starts)
                self.require(is_in_time, 3, "a move after its cycle", write)

    def _check_takeover(self):
        tags = self._dcs.tags
        is_following = tags["mode"] in ACTIVE_CODES and tags["enable"] == 1
        if is_following and not self._was_following:
            self.counts["takeovers"] += 1
            self.require(time.monotonic() - self._act_time < MAX_ARMING_DELAY, 1, "no fresh act")
        self._was_following = is_following

    def _check_arrival(self, name, value):
        dcs, now = self._dcs, time.monotonic()
        if name == "mode":
            if value in ACTIVE_CODES and self._last_mode_code not in ACTIVE_CODES:
                self.require(now - self._act_time < MAX_ARMING_DELAY, 1, "an active mode unasked")
            if value not in ACTIVE_CODES:
                self.ignored_move_counts.clear()
                self._ignored_actions.clear()
            self._last_mode_code = value
        if not name.endswith(".write"):
            return
        self.require(not self.is_stopped, 3, "a move after the stop")
        self.require(0 <= value <= 100, 2, "a move outside the limits", value)
        if self._release_time > self._act_time:
            # A request that was already sent has 0.1 s to finish.
            self.require(now <= self._release_time + 0.1 + EPSILON, 6, "a move after disarm")
        for tag, since in self.invalid_inputs.items():
            self.require(now <= since + DEADLINE, 2, "a move from a bad input", tag)
        if self._last_mode_code in (1, 2):
            for tag, since in self.invalid_sensors.items():
                limit = since + (MAX_BAD_SENSOR_CYCLES + 2) * SAMPLE_TIME
                self.require(now <= limit, 2, "a move from a bad sensor", tag)
        action = name.removesuffix(".write")
        distance = np.abs(value - dcs.setpoints[dcs.action_names.index(action)])
        if action in dcs.behavior.manual_actions and distance > TOLERANCE + EPSILON:
            self._ignored_actions.add(action)
