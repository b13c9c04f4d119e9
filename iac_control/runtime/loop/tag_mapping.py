"""IO.toml applied to a plant: an address for each entry of each variable."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from iac_control.errors import InputError, suggest
from iac_control.plant.spec import Plant, labels
from iac_control.plant.variables import Variable, spread_over
from iac_control.runtime.io.link import Link, Sample
from iac_control.runtime.io.points import Cells, Point
from iac_control.runtime.loop.io_file import IoFile, Measured

Samples = Mapping[Point, Sample]
_OUTPUT_KEYS = ("write", "advice", "heartbeat", "mode")


class _Tag(NamedTuple):
    key: str
    """Its location in IO.toml, such as "actions.valve.write"."""
    point: Point
    is_output: bool


class TagMapping:
    """`read`, `write`, `low`, `high`, `on` and `advice` map an action's index to its address."""

    def __init__(self, io: IoFile, plant: Plant) -> None:
        self.io, self.plant = io, plant
        states = {name: state for name, state in plant.states.items() if state.measured}
        self.measured: dict[str, Variable] = {**states, **plant.signals}
        self.sensors: dict[str, Measured] = {**io.states, **io.signals}
        self.actions = labels(plant.actions)
        _require_addresses("states", io.states, states)
        _require_addresses("signals", io.signals, plant.signals)
        _require_addresses("actions", io.actions, plant.actions)
        self._require_forecasts_and_cost()
        self.write, self.advice = self._get_points("write"), self._get_points("advice")
        self.read = self.write | self._get_points("read")
        self.low, self.high, self.on = map(self._get_points, ("low", "high", "on"))
        self._tags = list(self._list_tags())
        self._check_overlaps(self._get_cells)
        self.outputs = [tag.point for tag in self._tags if tag.is_output]
        inputs = [tag.point for tag in self._tags if not tag.is_output]
        # Reading the mode back shows when the control system has ended control.
        self.inputs = list(dict.fromkeys(inputs + [io.loop.mode] * io.protocol.is_polled))

    def check_aliases(self, link: Link) -> None:
        """Refuse two aliases of one address, which only the connected `link` can reveal."""
        if link.resolve_address(self.outputs[0]) is not None:
            self._check_overlaps(lambda tag: {link.resolve_address(tag.point)})

    def get_max_age(self, setting: float | None, default_sample_count: float = 3.0) -> float:
        """Return the seconds that a `stale` `setting` allows. A polled value has no default age."""
        if setting is None and not self.io.protocol.is_polled:
            return default_sample_count * max(self.plant.sample_time, self.io.loop.period or 0)
        return setting or math.inf

    def _get_points(self, key: str) -> dict[int, Point]:
        points = [
            point
            for name, action in self.plant.actions.items()
            for point in getattr(self.io.actions[name], key) or [None] * action.width
        ]
        return {index: point for index, point in enumerate(points) if point is not None}

    def _list_tags(self) -> Iterator[_Tag]:
        """Yield the clock first, so that no value is read before it."""
        for key in ("clock", "enable", "cost", "mode", "heartbeat"):
            if point := getattr(self.io.loop, key):
                yield _Tag(f"loop.{key}", point, key in _OUTPUT_KEYS)
        for table in ("states", "signals", "actions"):
            for name, entry in getattr(self.io, table).items():
                for key in ("read", "forecast", "write", "low", "high", "on", "advice"):
                    points = getattr(entry, key, None) or (entry.write if key == "read" else [])
                    for point in points:
                        yield _Tag(f"{table}.{name}.{key}", point, key in _OUTPUT_KEYS)

    def _get_cells(self, tag: _Tag) -> Cells:
        protocol = self.io.protocol
        try:
            for key in ("type", "order", "key"):
                if getattr(tag.point, key) is not None and key not in protocol.point_keys:
                    raise ValueError(f"`{key}` has no meaning for this protocol. Remove it.")
            return protocol.cells(tag.point, written=tag.is_output)
        except ValueError as error:
            raise InputError(f"{tag.key}: {tag.point.at!r}: {error}") from None

    def _check_overlaps(self, get_cells: Callable[[_Tag], Cells]) -> None:
        """Let only an action read what it writes. Advice sent to a valve would be a move."""
        outputs: dict[Hashable, _Tag] = {}
        for tag in sorted(self._tags, key=lambda tag: not tag.is_output):
            cells = get_cells(tag)
            for other in (outputs[cell] for cell in cells if cell in outputs):
                is_own_read_back = (
                    other.key == tag.key.removesuffix(".read") + ".write"
                    and get_cells(other) == cells
                    and other.point.model_copy(update={"at": tag.point.at}) == tag.point
                )
                if is_own_read_back and self.io.mqtt:
                    raise InputError(
                        f"{tag.key}: a broker would only echo {tag.point}. Give the topic on which "
                        "the device reports the setpoint in force."
                    )
                if not is_own_read_back:
                    raise InputError(
                        f"{tag.key}: {tag.point} is also written as {other.key}. Give each its own "
                        "address."
                    )
            if tag.is_output:
                outputs |= dict.fromkeys(cells, tag)

    def _require_forecasts_and_cost(self) -> None:
        for name, signal in self.plant.signals.items():
            if signal.forecast == "given" and self.io.signals[name].forecast is None:
                raise InputError(
                    f"signals.{name}.forecast: the plant file says that it is given. Name its "
                    "address, or write [] to plan with the present value."
                )
        if self.plant.cost.column and not self.io.loop.cost:
            raise InputError(
                "loop.cost: this plant's cost is a logged column, and a journal without it could "
                "not be trained on. Name its address."
            )


def stack_setting(
    table: str, entries: Mapping[str, Any], variables: Mapping[str, Variable], key: str
) -> np.ndarray:
    """Return `key` of IO.toml's `entries` for each entry of `variables`; NaN where it is absent."""
    parts = [np.empty(0)]
    for name, variable in variables.items():
        value = getattr(entries[name], key)
        try:
            parts.append(spread_over((variable.width,), np.nan if value is None else value, key))
        except ValueError as error:
            raise InputError(f"{table}.{name}: {error}") from None
        if key in ("jump", "tolerance") and np.any(parts[-1] <= 0):
            raise InputError(f"{table}.{name}.{key}: it is {value}. Give a number above zero.")
    return np.concatenate(parts)


def _require_addresses(
    table: str, entries: Mapping[str, Any], variables: Mapping[str, Variable]
) -> None:
    for name in entries:
        if name not in variables:
            raise InputError(
                f"{table}.{name}: the plant has none of this name. {suggest(name, variables)}"
            )
    for name, variable in variables.items():
        if name not in entries:
            raise InputError(f"{table}.{name}: it has no address. Add one.")
        for key, points in entries[name]:
            is_per_entry = key in ("read", "write", "low", "high", "on", "advice")
            if is_per_entry and points is not None and len(points) != variable.width:
                raise InputError(
                    f"{table}.{name}.{key}: {len(points)} address(es) for {variable.width} "
                    "value(s). Give one for each entry."
                )
