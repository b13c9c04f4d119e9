"""A simulator behind a control system that scans, and follows the commissioning guide's rules."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from iac_control.plant.spec import labels, spans
from iac_control.runtime.limits import Limits
from iac_control.runtime.loop.supervisor import ACTIVE_CODES
from iac_control.simulators.base import Simulator

ACTION_KEYS = ("write", "read", "low", "high", "on", "advice")
_NO_LIMIT = 1e30  # a limit that a 32-bit register can hold


@dataclass
class DcsBehavior:
    """Times are in real seconds. The defaults give an ideal device that needs no event loop."""

    scan_time: float = 0.0
    """At 0, a scan follows every write."""
    heartbeat_timeout: float = math.inf
    step_interval: float | None = None
    """Without it, the plant takes a step at each heartbeat, and at each `heartbeat_timeout`."""
    write_lag: float = 0.0
    """How long after it is acknowledged a write takes effect."""
    idle_timeout: float | None = None
    """After this long with no request, a connection is closed."""
    max_request_size: int | None = None
    """In OPC UA nodes or Modbus registers."""
    refused_tags: set[str] = field(default_factory=set)
    manual_actions: set[str] = field(default_factory=set)
    """Entries of the actions that accept every write, and follow none."""


class SimulatedDcs:
    """Holds `tags` by name. A server reads them, and changes them through `write`."""

    def __init__(self, simulator: Simulator, seed: int = 0, behavior: DcsBehavior | None = None):
        self.simulator, self.behavior = simulator, behavior or DcsBehavior()
        self.base_controller, plant = simulator.baseline(), simulator.plant
        self.action_names, self._limits = labels(plant.actions), Limits.engineering(plant)
        self.clock_offset = simulator.log_steps * plant.sample_time  # it continues its own log
        self.scan_listeners: list[Callable[[], None]] = []
        self.tags: dict[str, float] = dict.fromkeys(
            ["clock", "cost", "enable", "mode", "heartbeat"], 0.0
        )
        self.tags["enable"] = 1.0
        self._observation, info = simulator.reset(seed=seed)
        self._update_measurement_tags(info["time"])
        self.base_controller.reset()
        self.setpoints = self._compute_base_output({})
        """The setpoints in force."""
        self.base_controller.reset()
        limits = np.clip([self._limits.low, self._limits.high], -_NO_LIMIT, _NO_LIMIT)
        initial = (self.setpoints, self.setpoints, *limits, np.ones_like(limits[0]), self.setpoints)
        for key, values in zip(ACTION_KEYS, initial, strict=True):
            self._set_action_tags(key, values)
        self.writable = {"enable", "mode", "heartbeat"} | {
            f"{name}.{key}" for name in self.action_names for key in ACTION_KEYS if key != "read"
        }
        self.step_count, self.is_heartbeat_alive = 0, False
        self._last_heartbeat, self._heartbeat_time = self.tags["heartbeat"], -math.inf
        self._step_time = time.monotonic()
        self._lagged_writes = deque[tuple[float, str, float]]()
        self._timer: asyncio.TimerHandle | None = None
        self._is_running = False

    def start(self) -> None:
        """Scan on the running event loop, until `stop`."""
        self._is_running, self._step_time = True, time.monotonic()
        self.request_scan()

    def stop(self) -> None:
        self._is_running = False
        if self._timer:
            self._timer.cancel()

    def can_write(self, name: str) -> bool:
        return name in self.writable and name not in self.behavior.refused_tags

    def write(self, name: str, value: float) -> None:
        """Take a client's write to a tag for which `can_write` holds."""
        if self.behavior.write_lag or self._lagged_writes:
            self._lagged_writes.append((time.monotonic() + self.behavior.write_lag, name, value))
            asyncio.get_running_loop().call_later(
                self.behavior.write_lag, self._apply_lagged_writes
            )
        else:
            self.set_tag(name, value)

    def set_tag(self, name: str, value: float) -> None:
        """Change a tag at once, as the operator's console does."""
        self.tags[name] = value
        self.request_scan()

    def request_scan(self, earliest: float | None = None) -> None:
        """Schedule the first scan after `earliest`. Scans that would change nothing are skipped."""
        scan_time = self.behavior.scan_time
        if earliest is None and not scan_time:
            self.scan()
        elif self._is_running and (due := earliest or time.monotonic()) < math.inf:
            due = (due // scan_time + 1) * scan_time if scan_time else due
            if self._timer is None or due < self._timer.when():
                if self._timer:
                    self._timer.cancel()
                self._timer = asyncio.get_running_loop().call_at(due, self._run_scheduled_scan)

    def scan(self) -> None:
        """Run the control program once. Rules are numbered as in the commissioning guide."""
        tags, behavior, now = self.tags, self.behavior, time.monotonic()
        if has_heartbeat_changed := tags["heartbeat"] != self._last_heartbeat:
            self._last_heartbeat, self._heartbeat_time = tags["heartbeat"], now
        was_alive = self.is_heartbeat_alive
        self.is_heartbeat_alive = now < self._heartbeat_time + behavior.heartbeat_timeout
        if not self.is_heartbeat_alive:  # rule 3
            tags["mode"], tags["enable"] = 0, 0 if was_alive else tags["enable"]
        is_active = tags["mode"] in ACTIVE_CODES and tags["enable"] == 1  # rule 1
        is_remote = is_active & (self._get_action_tags("on") == 1)
        is_automatic = ~np.isin(self.action_names, list(behavior.manual_actions))
        written = self._limits.clip(self._get_action_tags("write"))  # rule 5
        self.setpoints = np.where(is_remote & is_automatic, written, self.setpoints)
        step_interval = behavior.step_interval or behavior.heartbeat_timeout
        if now >= self._step_time + step_interval:
            self._step_time = max(self._step_time + step_interval, now - step_interval / 2)
            self._step_plant(~is_remote & is_automatic)
        elif has_heartbeat_changed and not behavior.step_interval:
            self._step_time = now
            self._step_plant(~is_remote & is_automatic)
        tracked = np.where(is_remote, self._get_action_tags("write"), self.setpoints)
        self._set_action_tags("write", tracked)  # rule 2
        self._set_action_tags("read", self.setpoints)  # rule 4
        for listener in self.scan_listeners:
            listener()
        self.request_scan(self._step_time + step_interval)
        if self.is_heartbeat_alive:
            self.request_scan(self._heartbeat_time + behavior.heartbeat_timeout)

    def _run_scheduled_scan(self) -> None:
        self._timer = None
        self.scan()

    def _apply_lagged_writes(self) -> None:
        """Apply writes in the order of their arrival, even if the lag has changed meanwhile."""
        while self._lagged_writes and self._lagged_writes[0][0] <= time.monotonic() + 1e-6:
            self.set_tag(*self._lagged_writes.popleft()[1:])

    def _step_plant(self, is_local: np.ndarray) -> None:
        """Advance the plant by a sample, with the base controller on the `is_local` actions."""
        read_backs = self._split_by_action(self.setpoints) if self.step_count else {}
        base_output = self._compute_base_output(read_backs)
        base_output = self._limits.reach(self.setpoints).clip(base_output)
        self.setpoints = np.where(is_local, base_output, self.setpoints)
        self._observation, reward, _, _, info = self.simulator.step(
            self._split_by_action(self.setpoints)
        )
        self._update_measurement_tags(info["time"])
        self.tags["cost"], self.step_count = -reward, self.step_count + 1

    def _compute_base_output(self, read_backs: dict[str, np.ndarray]) -> np.ndarray:
        output = self.base_controller(self._observation | read_backs, self._plant_time)
        return np.hstack([output[name] for name in self.simulator.plant.actions]).astype(float)

    def _split_by_action(self, values: np.ndarray) -> dict[str, np.ndarray]:
        return {name: values[i] for name, i in spans(self.simulator.plant.actions).items()}

    def _update_measurement_tags(self, plant_time: float) -> None:
        variables = self.simulator.plant.variables
        for name, values in self._observation.items():
            entries = labels({name: variables[name]})
            self.tags.update(zip(entries, np.ravel(values).tolist(), strict=True))
        self._plant_time, self.tags["clock"] = plant_time, plant_time + self.clock_offset

    def _get_action_tags(self, key: str) -> np.ndarray:
        return np.array([self.tags[f"{name}.{key}"] for name in self.action_names])

    def _set_action_tags(self, key: str, values: np.ndarray) -> None:
        names = (f"{name}.{key}" for name in self.action_names)
        self.tags.update(zip(names, values.tolist(), strict=True))
