import numpy as np
import pytest

from iac_control.logs.log import Log
from iac_control.plant.file import check_plant


@pytest.fixture(scope="session")
def make_plant():
    """A plant with the state y and the action u, and whatever tables are given beside them."""

    def make(dynamics, stage="square(y) + 0.1 * square(u - prev(u))", horizon=20, **tables):
        return check_plant(
            {
                "format": 1,
                "name": "test",
                "sample_time": "1s",
                "states": {"y": {}},
                "actions": {"u": {"min": -50, "max": 50}},
                "dynamics": dynamics,
                "mpc": {"horizon": horizon, "stage": stage},
                "cost": {"formula": stage},
                **tables,
            }
        )

    return make


@pytest.fixture(scope="session")
def make_log():
    def make(states, actions, signals=None, time=None, cuts=()):
        rows = len(states)
        linked = np.arange(rows) < rows - 1
        linked[list(cuts)] = False
        signals = np.empty((rows, 0)) if signals is None else signals
        arrays = (
            np.array(a, dtype=float).reshape(rows, a.size // rows)
            for a in (states, actions, signals)
        )
        return Log(np.arange(rows, dtype=float) if time is None else time, *arrays, linked)

    return make


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.fixture
def steps(rng):
    """An input that jumps to a new level every 25 samples."""
    return lambda rows: np.repeat(rng.normal(size=rows // 25), 25)
