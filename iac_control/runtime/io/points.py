"""Live addresses, and the numbers that their wires can carry."""

from collections.abc import Hashable, Sequence
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field, field_validator

from iac_control.plant.fields import AnyCase, Table, shorthand

WireType = Annotated[Literal["int16", "uint16", "int32", "uint32", "float32", "float64"], AnyCase]
Order = Annotated[Literal["abcd", "badc", "cdab", "dcba"], AnyCase]
_DUST = 1e-12  # what scaling adds to a number, as in 3 * 0.1


class Point(Table):
    """One live value. In plant units it is `scale` times the number on the wire, plus `offset`."""

    at: str = Field(min_length=1)
    """An OPC UA node id, a Modbus register such as "holding:100", an MQTT topic or a JSON key."""
    scale: float = 1.0
    offset: float = 0.0
    type: WireType | None = None
    """Modbus: the register's type, where it is not the connection's."""
    order: Order | None = None
    """Modbus: the byte order, where it is not the connection's."""
    key: str | None = None
    """MQTT: the field of a JSON object that holds the value."""

    @field_validator("scale")
    @classmethod
    def _not_zero(cls, scale: float) -> float:
        if scale == 0:
            raise ValueError("a scale of 0 loses the value. Give plant units per count.")
        return scale

    def __str__(self) -> str:
        return self.at if self.key is None else f"{self.at} ({self.key})"

    def to_plant(self, raw: Any) -> Any:
        return raw * self.scale + self.offset

    def to_wire(
        self, value: float, kind: np.dtype, windows: Sequence[tuple[float, float]]
    ) -> float | None:
        """The number of this `kind` next to `value` that lies in the first window to hold one.

        Plain rounding could carry a move past its limit.
        """
        neighbours = _neighbours((value - self.offset) / self.scale, kind)
        for low, high in windows:
            for raw in neighbours:
                dust = _DUST * (abs(raw * self.scale) + abs(self.offset))
                if low - dust <= self.to_plant(raw) <= high + dust:
                    return raw
        return None


def _neighbours(raw: float, kind: np.dtype) -> list[float]:
    """The values of `kind` on either side of `raw`, the nearer first. None beyond its range."""
    if kind.kind == "f":
        with np.errstate(over="ignore"):
            near = kind.type(raw)
            beyond = np.nextafter(near, kind.type(np.inf if raw > float(near) else -np.inf))
        return [float(near), float(beyond)] if np.isfinite([near, beyond]).all() else []
    low, high = (0, 1) if kind.kind == "b" else (np.iinfo(kind).min, np.iinfo(kind).max)
    if not low - 0.5 < raw < high + 0.5:
        return []
    sides = {float(n) for n in (np.floor(raw), np.ceil(raw)) if low <= n <= high}
    return sorted(sides, key=lambda side: (abs(side - raw), side))


Cells = set[Hashable]
"""What a point occupies on its server. Points that share a cell overwrite each other."""

Address = Annotated[Point, shorthand("at", Point)]
Addresses = Annotated[
    list[Address],
    BeforeValidator(
        lambda value: value if isinstance(value, list) else [value],
        json_schema_input_type=Address | list[Address],
    ),
]
