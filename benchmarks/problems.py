"""The problems that speed is measured on."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w
from scipy import linalg

from iac_control.plant.file import check_plant


@dataclass(frozen=True)
class Linear:
    """x' = A x + B u with |u| <= reach, at a cost per step of

    x'x + effort u'u + price'u + toll |u| + 100 pos(|x| - limit).
    """

    A: np.ndarray
    B: np.ndarray
    horizon: int
    reach: float
    limit: float
    effort: float
    price: np.ndarray
    toll: float = 0.0

    @staticmethod
    def of(described: dict[str, Any]) -> Linear:
        """From its fields as JSON carries them."""
        return Linear(
            **{n: np.array(v) if isinstance(v, list) else v for n, v in described.items()}
        )

    def __str__(self) -> str:
        states, inputs = self.B.shape
        return f"{states} states, {inputs} input{'s' * (inputs > 1)}, N = {self.horizon}"

    def tables(self, *, learned: bool = False) -> dict[str, Any]:
        """As a plant file. If `learned`, with state weights and per-stage prices as parameters."""
        states, inputs = self.B.shape
        tables: dict[str, Any] = {"constants": {"A": self.A.tolist(), "B": self.B.tolist()}}
        if learned:
            price = {"init": self.price.tolist(), "size": inputs, "vary": "stage"}
            tables["parameters"] = {"weight": {"init": [1] * states, "min": 0}, "price": price}
        else:
            tables["constants"] |= {"weight": [1] * states, "price": self.price.tolist()}
        stage = f"weight @ square(x) + {self.effort} * sum_squares(u) + price @ u"
        return tables | {
            "format": 1,
            "name": "linear",
            "sample_time": "1s",
            "log": {"time": "seconds"},
            "states": {"x": {"size": states}},
            "actions": {"u": {"size": inputs, "min": -self.reach, "max": self.reach}},
            "dynamics": {"x": "A @ x + B @ u"},
            "mpc": {
                "horizon": self.horizon,
                "stage": f"{stage} + {self.toll} * sum(abs(u))"
                f" + 100 * sum(maximum(x - {self.limit}, -x - {self.limit}, 0))",
                "ridge": 0,
            },
            "cost": {"formula": "sum_squares(x)"},
        }

    def write(self, folder: Path, rows: int = 200) -> tuple[Path, Path]:
        """A plant file with parameters to learn, and a log of random moves."""
        (states, inputs), rng = self.B.shape, np.random.default_rng(0)
        x, u = np.zeros((rows, states)), rng.uniform(-self.reach, self.reach, (rows, inputs))
        for row in range(1, rows):
            x[row] = self.A @ x[row - 1] + self.B @ u[row - 1] + rng.normal(0, 0.05, states)
        tables = self.tables(learned=True)
        variables = check_plant(tables).variables.items()
        names = [column for name, variable in variables for column in variable.columns(name)]
        plant, log = folder / "plant.toml", folder / "log.csv"
        header = ",".join(["seconds", *names])
        np.savetxt(log, np.c_[np.arange(rows), x, u], "%.8g", ",", header=header, comments="")
        plant.write_text(tomli_w.dumps(tables))
        return plant, log


def masses(count: int, horizon: int) -> Linear:
    """A chain of unit masses and springs, with a force on every second mass."""
    stiffness = 2 * np.eye(count) - np.eye(count, k=1) - np.eye(count, k=-1)
    forces, nothing = np.eye(count)[:, ::2], np.zeros((count, count))
    rates = np.zeros((2 * count + forces.shape[1],) * 2)
    rates[: 2 * count] = np.block(
        [[nothing, np.eye(count), 0 * forces], [-stiffness, -0.05 * np.eye(count), forces]]
    )
    A, B = np.split(linalg.expm(0.5 * rates)[: 2 * count], [2 * count], axis=1)
    return Linear(A, B, horizon, reach=0.5, limit=2.0, effort=0.1, price=np.zeros(B.shape[1]))


def double_integrator() -> Linear:
    A, B = np.array([[1, 0.5], [0, 1]]), np.array([[0.125], [0.5]])
    return Linear(A, B, 10, reach=0.5, limit=2.0, effort=0.1, price=np.zeros(1))


def sparse_random(states: int, inputs: int, horizon: int, seed: int = 0) -> Linear:
    rng = np.random.default_rng(seed)
    A, B = (
        rng.normal(size=(states, columns)) * (rng.random((states, columns)) < 2 / columns)
        for columns in (states, inputs)
    )
    A += np.eye(states)
    A *= 0.95 / np.abs(np.linalg.eigvals(A)).max()
    return Linear(A, B, horizon, 0.5, 2.0, effort=0.01, price=rng.normal(size=inputs), toll=1.0)


def coupled(states: int, inputs: int, horizon: int) -> Linear:
    """Every state and every input acts on every state."""
    rng = np.random.default_rng(0)
    A, B = (rng.normal(size=(states, width)) / np.sqrt(width) for width in (states, inputs))
    A *= 0.9 / np.abs(np.linalg.eigvals(A)).max()
    return Linear(A, B, horizon, reach=0.5, limit=4.0, effort=0.1, price=np.zeros(inputs))


def drawn(count: int, seed: int) -> list[Linear]:
    """Plants with 2 to 20 states, up to 8 inputs and a horizon of 5 to 40."""
    sizes = np.random.default_rng(seed).integers([2, 1, 5], [20, 8, 40], (count, 3), endpoint=True)
    return [sparse_random(*size, seed) for size in sorted(sizes.tolist())]


def sampled(task: dict[str, Any], seed: int) -> tuple[np.ndarray, np.ndarray]:
    """A batch of states, and of demands from the step before to the horizon's last."""
    rng, tables = np.random.default_rng(seed), task["tables"]
    widths = tables["states"]["x"]["size"], tables["mpc"]["horizon"] + 1
    states, demands = (rng.random((task["batch"], width)) for width in widths)
    return states, demands


def stores() -> dict[str, Any]:
    """A building with three stores that flattens its load, with a learned price for each step."""
    return {
        "format": 1,
        "name": "stores",
        "sample_time": "1h",
        "states": {"x": {"size": 3}},
        "actions": {"u": {"size": 3, "min": -0.3, "max": 0.3}},
        "constants": {"capacity": [3, 1, 2]},
        "signals": {"demand": {"forecast": "given"}},
        "parameters": {"price": {"init": 0.1, "min": 0, "max": 5, "vary": "stage"}},
        "define": {"bought": "demand + capacity @ u"},
        "dynamics": {"x": "0.99 * x + u"},
        "constraints": {"held": "0 <= next(x) <= 1"},
        "mpc": {
            "horizon": 24,
            "stage": "abs(bought - prev(bought)) + price * bought",
            "ridge": 3e-4,
        },
        "cost": {"formula": "pos(bought) ** 3"},
    }
