"""Seeded random plants and their logs, each of which can be written in any units."""

from dataclasses import dataclass

import numpy as np
import polars as pl

NAMES = ("level", "heat", "flow", "load", "price", "inward", "outward", "cost")
STAGE_TERMS = (
    "square({level} - {target})",
    "quad_form([{level} - {target}, {heat} - 3], [[1, 0.3], [0.3, 0.5]])",
    "abs({level} - {target})",
    "square(pos({target} - {level})) + 0.2 * {level}",
    "maximum({level}, {heat}) + 3 * pos({target} - {level})",
    "{price} * square({level} + 0.5 * {flow} - {target})",
)
MOVE_COSTS = ("square({flow} - prev({flow}))", "abs({flow} - prev({flow}))", "{flow}")
STATE_LIMITS = ({}, {"min": 0, "max": 8}, {"min": 2}, {"max": 900}, {"min": -700, "max": 900})


@dataclass(frozen=True)
class Unit:
    """The logged value is (base value + shift) * scale."""

    scale: float = 1.0
    shift: float = 0.0

    def convert(self, value):
        return (value + self.shift) * self.scale

    def restore(self, value):
        return value / self.scale - self.shift

    def convert_limits(self, limits):
        return {key: self.convert(value) for key, value in limits.items()}


BASE_UNITS = dict.fromkeys(NAMES, Unit())


def sample_units(seed):
    """Draw scales from 1e-6 to 1e6, and shifts of up to 1e6 for the states, action and load."""
    rng = np.random.default_rng([seed, 1])
    units = {name: Unit(10.0 ** rng.uniform(-6, 6)) for name in NAMES}
    for name in ("level", "heat", "flow", "load"):
        shift = rng.choice([-1, 0, 1]) * 10 ** rng.uniform(0, 6)
        units[name] = Unit(units[name].scale, float(shift))
    return units


def make_plant(seed, units=BASE_UNITS, move_cost=MOVE_COSTS[0]):
    """Return the tables of a plant file. `seed` chooses its structure, whatever the `units`."""
    rng = np.random.default_rng(seed)
    base = {name: f"({name} / {unit.scale!r} - {unit.shift!r})" for name, unit in units.items()}
    base["target"] = base["level"].replace("level", "target")

    def choose(options):
        return options[rng.integers(len(options))]

    def express(name, formula):
        return f"({formula.format(**base)} + {units[name].shift!r}) * {units[name].scale!r}"

    stage = choose(STAGE_TERMS) + " + weight * " + move_cost
    stage += choose(("", " + 0.3 * {price} * {flow}", " + 0.1 * abs({flow} - 1)"))
    auxiliary, constraints = {}, {}
    if rng.random() < 0.4:
        limits = choose(({"min": 0}, {"min": 0, "max": 1}))
        auxiliary = {name: units[name].convert_limits(limits) for name in ("inward", "outward")}
        constraints["split"] = "{flow} - 1 == {inward} - {outward}".format(**base)
        stage += " + 0.05 * {inward} + 0.02 * {outward}"
    if rng.random() < 0.3:
        rule = "{heat} + {flow} <= 5".format(**base)
        constraints["capacity"] = choose((rule, {"rule": rule, "penalty": 2 * units["cost"].scale}))
    level = express("level", "0.8 * {level} + 1.2 * {flow} - {load}")
    rate = choose(({}, {"rate": 0.9 * units["flow"].scale}))
    return {
        "format": 1,
        "name": "random",
        "sample_time": "1min",
        "log": {"time": "seconds"},
        "states": {"level": units["level"].convert_limits(choose(STATE_LIMITS)), "heat": {}},
        "actions": {"flow": units["flow"].convert_limits({"min": 0, "max": 2}) | rate},
        "signals": {"load": {}, "price": {"min": 0}},
        "auxiliary": auxiliary,
        "constraints": constraints,
        "parameters": {
            "target": units["level"].convert_limits({"init": 3.5, "min": 0, "max": 8}),
            "weight": {"init": 0.2, "min": 0.01, "max": 10},
        },
        "dynamics": {
            "level": choose((level, {"identify": ["flow", "load"]})),
            "heat": express("heat", "0.7 * {heat} + 0.8 * {flow}"),
        },
        "mpc": {"horizon": int(rng.integers(2, 9)), "stage": express("cost", stage)},
        "cost": {
            "formula": express("cost", "square({level} - 3) + 0.1 * {price} * {flow}"),
            "discount": 0.9,
        },
    }


def make_log(seed, units=BASE_UNITS, row_count=400):
    """Simulate the plant under a dithered proportional controller with a setpoint of 4.5."""
    rng, level, heat, rows = np.random.default_rng([seed, 2]), 4.5, 3.0, []
    for _ in range(row_count):
        load, price = rng.uniform(0.2, 0.6), rng.uniform(0.5, 1.5)
        flow = np.clip(1.1 + 0.1 * (4.5 - level) + rng.uniform(-0.35, 0.35), 0, 2)
        rows.append((level, heat, flow, load, price))
        level = 0.8 * level + 1.2 * flow - load + rng.normal(0, 0.02)
        heat = 0.7 * heat + 0.8 * flow + rng.normal(0, 0.02)
    columns = zip(NAMES, np.transpose(rows), strict=False)
    logged = {name: units[name].convert(values) for name, values in columns}
    return pl.DataFrame({"seconds": 60 * np.arange(row_count), **logged})
