"""Small plants for the tests of the plant loop, and a control system that records every write."""

import shutil
import time
from dataclasses import dataclass, replace

import numpy as np

import iac_control
from iac_control.plant.file import check_plant
from iac_control.runtime.limits import Limits
from iac_control.simulators.base import Simulator
from iac_control.simulators.closed_loop import write_log
from iac_control.simulators.dcs.system import SimulatedDcs
from iac_control.store.bundle import read_bundle
from iac_control.store.folders import as_json
from iac_control.store.verdict import Decision
from support import tank

RATE = 0.25
TANK = tank(actions={"inflow": {"min": 0, "max": 2, "rate": RATE}})


class ProportionalController:
    def __init__(self, compute_output):
        self._compute_output = compute_output

    def reset(self):
        pass

    def __call__(self, observation, time):
        return self._compute_output(observation)


class Tank(Simulator):
    """The plant of `support.tank_log`, with a rate limit."""

    name, log_steps, gain = "tank", 300, 1.0
    plant = check_plant(TANK)

    def baseline(self):
        return ProportionalController(
            lambda values: {"inflow": np.clip(0.85 + 0.3 * (7 - values["level"]), 0, 2)}
        )

    def _begin(self):
        self.level, self.draw = np.array([7.0]), np.array([0.5])

    def _observe(self):
        return {"level": self.level, "draw": self.draw}

    def _advance(self, action):
        cost = (self.level[0] - 4) ** 2 + 0.1 * action["inflow"][0] ** 2
        noise = self.np_random.normal(0, 0.02)
        self.level = 0.95 * self.level + self.gain * action["inflow"] - self.draw + noise
        self.draw = self.np_random.uniform(0.3, 0.7, 1)
        return cost


class Vessel(Simulator):
    """A level from 0 to 100 that follows the mean of several valves, and a setpoint that steps."""

    name, log_runs, log_steps = "vessel", 1, 400

    def __init__(self, valve_count=2, rate=5, sample_time="1s", name="vessel", unit="%"):
        self.tables = {
            "format": 1,
            "name": name,
            "sample_time": sample_time,
            "log": {"time": "seconds"},
            "states": {"level": {"min": 0, "max": 100, "unit": unit}},
            "actions": {
                "valve": {
                    "size": valve_count,
                    "min": 0,
                    "max": 100,
                    "rate": np.array(rate).tolist(),
                }
            },
            "signals": {"setpoint": {}},
            "parameters": {"weight": {"init": 0.01, "min": 0.001, "max": 1}},
            "dynamics": {"level": f"0.9 * level + {0.1 / valve_count} * sum(valve)"},
            "mpc": {
                "horizon": 5,
                "stage": "square(next(level) - setpoint) + weight * sum_squares(valve - setpoint)",
            },
            "cost": {"formula": "square(level - setpoint)", "discount": 0.9},
        }
        self.plant, self._valve_count = check_plant(self.tables), valve_count
        super().__init__()

    def baseline(self):
        def compute_output(values):
            output = values["setpoint"] + 0.5 * (values["setpoint"] - values["level"])
            return {"valve": np.tile(output.clip(0, 100), self._valve_count)}

        return ProportionalController(compute_output)

    def _begin(self):
        self.level, self.setpoint = np.array([50.0]), np.array([50.0])

    def _observe(self):
        return {"level": self.level + self.np_random.normal(0, 0.05), "setpoint": self.setpoint}

    def _advance(self, action):
        self.level = 0.9 * self.level + 0.1 * action["valve"].mean()
        if self._steps % 15 == 1:
            self.setpoint = np.array([self.np_random.uniform(20, 40) + 40 * (self._steps % 2)])
        return (self.level[0] - self.setpoint[0]) ** 2


def export_bundle(tables, log, path, iterations=0, decision=Decision.DEPLOY):
    """Train, and export with the verdict `decision`."""
    run = iac_control.train(tables, log, f"{path}-run", iterations=iterations)
    verdict = run.verdict.model_copy(update={"decision": decision})
    marked = replace(run, record=run.record.model_copy(update={"verdict": verdict}))
    return iac_control.export(marked, path).path


def export_vessel_bundle(directory, **options):
    vessel = Vessel(**options)
    write_log(directory / "log.csv", vessel, vessel.baseline(), seed=1)
    return export_bundle(vessel.tables, directory / "log.csv", directory / "bundle")


def copy_without_critic(bundle, path):
    manifest = read_bundle(bundle).manifest.model_copy(update={"critic": None})
    (shutil.copytree(bundle, path) / "manifest.json").write_bytes(as_json(manifest))
    return path


@dataclass(frozen=True)
class Write:
    time: float
    name: str
    value: float


class RecordingDcs(SimulatedDcs):
    """Records each write as it arrives, and can force tags to show wrong values."""

    def __init__(self, simulator, behavior=None, seed=0):
        self.writes, self.applied, self.forced_tags = [], [], {}
        self.limit_violations = []
        super().__init__(simulator, seed, behavior)
        self._engineering_limits = Limits.engineering(simulator.plant)
        self.scan_listeners.append(lambda: self.tags.update(self.forced_tags))

    @property
    def moves(self):
        return [write for write in self.writes if write.name.endswith(".write")]

    def write(self, name, value):
        self.writes.append(Write(time.monotonic(), name, value))
        action, _, key = name.rpartition(".")
        if key == "write":
            index, limits = self.action_names.index(action), self._engineering_limits
            is_within = limits.low[index] <= value <= limits.high[index]
            if not is_within or abs(value - self.setpoints[index]) > limits.rate[index] + 1e-4:
                self.limit_violations.append((self.writes[-1], self.setpoints[index]))
        super().write(name, value)

    def set_tag(self, name, value):
        super().set_tag(name, self.forced_tags.get(name, value))

    def force(self, **values):
        """Make these tags show these values from now on, and release all others."""
        self.forced_tags = values
        self.tags |= values
        self.request_scan()

    def _step_plant(self, is_local):
        super()._step_plant(is_local)
        self.applied.append(self.setpoints.tolist())
