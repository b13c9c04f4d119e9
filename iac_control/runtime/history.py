"""A controller's recent steps, from which another can take over."""

from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from iac_control.errors import InputError
from iac_control.model.forecast import Forecaster
from iac_control.plant.design import Design
from iac_control.plant.spec import Plant, labels
from iac_control.runtime.readings import Readings

_FEWEST = 500  # steps: enough for another model's estimator to have forgotten how it started

Entry = tuple[Readings, np.ndarray]
"""What a step was given, and the moves that it took as applied before it."""


@dataclass(frozen=True)
class Unseen:
    entries: list[Entry]
    from_start: bool
    """Whether they do not follow on from what was seen before."""


class History:
    def __init__(self, design: Design) -> None:
        profiles = Forecaster(design.plant, design.fit.profiles).memory
        length = max(_FEWEST, profiles, design.layout.lags + 1)
        self._entries: deque[Entry] = deque(maxlen=length)
        self._taken: Entry | None = None

    def add(self, readings: Readings, applied: np.ndarray) -> None:
        kept = replace(readings, forecasts={}) if readings.forecasts else readings
        self._entries.append((kept, applied))

    def clear(self) -> None:
        self._entries.clear()
        self._taken = None

    def unseen_by(self, heir: History) -> Unseen:
        """The entries that `heir` has not taken yet. From now on they count as taken."""
        entries = list(self._entries)
        start = next((i + 1 for i, entry in enumerate(entries) if entry is heir._taken), 0)
        if not start:
            heir.clear()
        heir._taken = entries[-1] if entries else None
        return Unseen(entries[start:], from_start=not start)


def require_same_variables(new: Plant, old: Plant, remedy: str) -> None:
    """Refuse a plant that has other variables, units or another sample time than `old`."""
    for key, value in _outline(new).items():
        if value != (expected := _outline(old)[key]):
            raise InputError(
                f"it has {key} {value!s:.200}, where the last controller has {expected!s:.200}. "
                + remedy
            )


def require_same_plant(new: Plant, old: Plant, remedy: str) -> None:
    """Refuse also a plant of another name, such as another site of a fleet."""
    require_same_variables(new, old, remedy)
    if new.name != old.name:
        raise InputError(
            f"it is for {new.name!r}, where the last controller is for {old.name!r}. {remedy}"
        )


def _outline(plant: Plant) -> dict[str, object]:
    tables = {table: getattr(plant, table) for table in ("states", "signals", "actions")}
    return {
        "the sample time": plant.sample_time,
        **{f"the {table}": labels(variables) for table, variables in tables.items()},
        "the units": [v.unit for variables in tables.values() for v in variables.values()],
        "the unmeasured states": [n for n, state in plant.states.items() if not state.measured],
    }
