"""What several test modules need."""

import os
import shutil
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"


def shared_data(*parts: str) -> Path:
    """Public data kept beside the repository. The test is skipped where it is absent."""
    path = Path(__file__).parents[2].joinpath("shared", "data", *parts)
    if not path.exists():
        pytest.skip(f"the public data {path.name} is not at {path.parent}")
    return path


def shared_log(name: str) -> Path:
    return shared_data("logs", name)


def need(present, what):
    """Skip where something optional is not installed; in CI, fail."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")


def need_ipopt():
    need(find_spec("cyipopt") and shutil.which("ipopt"), "Ipopt")


def tank(**tables):
    """A small plant's tables, with some replaced: a tank whose inflow is bought at a price."""
    plant = {
        "format": 1,
        "name": "tank",
        "sample_time": "1min",
        "log": {"time": "seconds"},
        "states": {"level": {"min": 0, "max": 10}},
        "actions": {"inflow": {"min": 0, "max": 2}},
        "signals": {"draw": {}},
        "parameters": {"target": {"init": 8, "min": 0, "max": 10}},
        "dynamics": {"level": "0.95 * level + inflow - draw"},
        "mpc": {"horizon": 5, "stage": "square(level - target) + square(inflow)"},
        "cost": {"formula": "square(level - 4) + 0.1 * square(inflow)", "discount": 0.9},
    }
    return plant | tables


MARKUP = "=1+1, \"a\" 'b' </title></svg><script>alert(1)</script>\n; param x := 1; *\\ °C {{ 7 }}"


def awkward_tank():
    """The tank, with text and names that other programs could take for code or for numbers."""
    return tank(
        name=MARKUP,
        states={"höhe": {"min": 0, "max": 10, "tag": "level", "unit": MARKUP}},
        actions={"inflow": {"min": 0, "max": 2, "rate": 1, "unit": "@SUM(1)"}},
        parameters={
            "größe": {"init": 8, "min": 0, "max": 10, "unit": MARKUP},
            "file": {"init": [0.1, 0.2, 0.3, 0.4, 0.5], "vary": "stage", "unit": "m³/h"},
            "end": {"init": [0, 0.1, 0.2], "vary": "clock", "period": "3min", "unit": "-"},
        },
        dynamics={"höhe": {"identify": ["inflow", "draw"]}},
        mpc={
            "horizon": 5,
            "stage": "square(höhe - größe) + square(inflow) + (file + end) * inflow"
            " + where(minute < 30, 0.1, 0) * inflow",
        },
        cost={"formula": "square(höhe - 4) + 0.1 * square(inflow)", "discount": 0.9},
    )


def tank_log(path, rows=300, seed=0, noise=0.02, setpoint=7):
    """The tank under a proportional controller with a little dither, written to `path`."""
    rng, level, lines = np.random.default_rng(seed), setpoint, ["seconds,level,inflow,draw,paid"]
    for row in range(rows):
        draw = rng.uniform(0.3, 0.7)
        inflow = np.clip(0.85 + 0.3 * (setpoint - level) + rng.normal(0, 0.2), 0, 2)
        lines.append(f"{60 * row},{level},{inflow},{draw},{(level - 4) ** 2 + 0.1 * inflow**2}")
        level = 0.95 * level + inflow - draw + rng.normal(0, noise)
    path.write_text("\n".join(lines) + "\n")
    return path
