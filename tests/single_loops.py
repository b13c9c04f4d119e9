"""Random single loops under PI control, each with one property that a linear model misses.

Every random choice follows from the loop's seed, so a controller can be scored on the same plant
that produced the log, with new disturbances.
"""

from collections import deque

import numpy as np
import polars as pl

KINDS = ("linear", "nonlinear", "valve position", "late column", "stray timestamp")
SAMPLE_TIME, MOVE_PRICE = 30, 0.005
SECONDS_PER_YEAR = 365 * 86_400


class SingleLoop:
    def __init__(self, kind, seed):
        rng = np.random.default_rng([KINDS.index(kind), seed])
        self.kind, self.seed = kind, seed
        self.time_constant, self.gain = rng.uniform(4, 14), rng.uniform(0.8, 1.6)
        self.dead_time, self.noise = int(rng.integers(3)), rng.uniform(0.02, 0.1)
        self.slew_limit, self.valve_pole = np.inf, 0.0
        if kind == "valve position" and seed % 3:
            self.slew_limit = rng.uniform(0.7, 2.5)
        elif kind == "valve position":
            self.valve_pole = rng.uniform(0.6, 0.85)
        self.curvature = rng.uniform(0.05, 0.09) * (kind == "nonlinear")
        self.setpoint_range = 18 if kind == "nonlinear" else 8
        self.proportional_gain = self.time_constant / self.gain / (self.dead_time + 1)
        self.proportional_gain *= rng.uniform(0.1, 0.2) * (0.6 if kind == "nonlinear" else 1)

    def create_plant(self, move_weight=0.1):
        return {
            "format": 1,
            "name": "loop",
            "sample_time": f"{SAMPLE_TIME}s",
            "log": {"time": "seconds", "on_change": self.kind == "stray timestamp"},
            "states": {"level": {}},
            "actions": {"valve": {"min": 0, "max": 100}},
            "signals": {"setpoint": {}},
            "parameters": {"move_weight": {"init": move_weight, "min": 1e-4, "max": 100}},
            "dynamics": {"level": {"identify": ["valve"]}},
            "mpc": {
                "horizon": 15,
                "stage": "square(next(level) - setpoint) "
                "+ move_weight * square(valve - prev(valve))",
            },
            "cost": {
                "formula": f"square(level - setpoint) + {MOVE_PRICE} * square(valve - prev(valve))",
                "discount": 0.95,
            },
        }

    def create_log(self, row_count=3_000):
        rows = self._simulate(None, row_count, stream=0)
        valve = rows["position"] if self.kind == "valve position" else rows["command"]
        seconds = SAMPLE_TIME * np.arange(row_count)
        if self.kind == "late column":
            valve = np.r_[valve[0], valve[:-1]]
        if self.kind == "stray timestamp":
            seconds[100 + 150 * self.seed % (row_count - 200)] += SECONDS_PER_YEAR // 12
        columns = {"level": rows["measured"], "valve": valve, "setpoint": rows["setpoint"]}
        log = pl.DataFrame({"seconds": seconds} | {k: v.round(3) for k, v in columns.items()})
        return log.sort("seconds") if self.seed % 3 else log

    def compute_cost(self, controller=None, row_count=1_000):
        """Return the mean true cost of `controller`, or by default of the PI controller."""
        rows = self._simulate(controller, row_count, stream=1)
        moves = np.diff(rows["command"], prepend=50)
        return float(np.mean((rows["measured"] - rows["setpoint"]) ** 2 + MOVE_PRICE * moves**2))

    def _simulate(self, controller, row_count, stream):
        rng = np.random.default_rng([self.seed, stream])
        level = setpoint = command = position = 50.0
        load = last_error = 0.0
        pipe, rows = deque([50.0] * self.dead_time), []
        for _ in range(row_count):
            is_step, target = rng.random() < 0.04, 50 + self.setpoint_range * rng.uniform(-1, 1)
            setpoint, load = target if is_step else setpoint, 0.99 * load + 0.1 * rng.normal()
            measured = level + self.noise * rng.normal()
            error = setpoint - measured
            if controller is None:
                change = self.proportional_gain * (error - last_error + error / self.time_constant)
                command, last_error = min(max(command + change, 0), 100), error
            else:
                move = controller.step({"level": measured, "setpoint": setpoint})
                command = move.actions["valve"]
            travel = (1 - self.valve_pole) * (command - position)
            position += min(max(travel, -self.slew_limit), self.slew_limit)
            rows.append((measured, setpoint, command, position))
            pipe.append(position)
            level = self._advance_level(level, pipe.popleft() + load)
        return dict(
            zip(("measured", "setpoint", "command", "position"), np.array(rows).T, strict=True)
        )

    def _advance_level(self, level, inflow):
        """Odd seeds have a vessel that widens upwards; even ones, an equal-percentage valve."""
        time_constant = self.time_constant
        if self.curvature and self.seed % 2:
            time_constant *= np.exp(self.curvature * min(max(level - 50, -30), 30))
        elif self.curvature:
            inflow = 50 + np.expm1(self.curvature / 2 * (inflow - 50)) / (self.curvature / 2)
        return level - np.expm1(-1 / time_constant) * (50 + self.gain * (inflow - 50) - level)
