"""What differs between two runs or bundles."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from iac_control.plant.fields import Table
from iac_control.plant.spec import Plant
from iac_control.stacks.arrays import NamedArray, entry_name, named_arrays
from iac_control.store.bundle import Bundle
from iac_control.store.design_files import parameter_file
from iac_control.store.run import Provenance, Run
from iac_control.store.verdict import Verdict


class Change(Table):
    """None stands for a key that one side lacks."""

    key: str
    old: Any
    new: Any


class ArrayChange(Table):
    name: str
    unit: str
    old_shape: list[int] | None
    new_shape: list[int] | None
    changed: int | None = None
    """How many entries differ, if the shapes are the same."""
    largest: Change | None = None


class Differences(Table):
    same_controller: bool
    """Whether the plant file and all that was learned or fitted are the same."""
    plant: list[Change]
    parameters: list[ArrayChange]
    fitted: list[str]
    """The other parts of the fit that differ, such as forecast profiles."""
    training: list[Change]
    old_verdict: Verdict
    new_verdict: Verdict


def differences(old: Run | Bundle, new: Run | Bundle) -> Differences:
    sides, keys = (old, new), set(Plant.model_fields)
    plant = [
        *_changes(*(side.design.plant.model_dump(mode="json", include=keys) for side in sides))
    ]
    before, after = (named_arrays(parameter_file(side.design)) for side in sides)
    arrays = [_array_change(before.get(name), after.get(name)) for name in before | after]
    parameters = [change for change in arrays if change.changed != 0]
    fitted = [key for key, value in old.design.fit if value != getattr(new.design.fit, key)]
    return Differences(
        same_controller=not (plant or parameters or fitted),
        plant=plant,
        parameters=parameters,
        fitted=fitted,
        training=[*_changes(*(provenance_of(side).model_dump() for side in sides))],
        old_verdict=old.verdict,
        new_verdict=new.verdict,
    )


def provenance_of(trained: Run | Bundle) -> Provenance:
    return trained.record.provenance if isinstance(trained, Run) else trained.manifest.provenance


def _changes(old: Any, new: Any, *, path: tuple[str, ...] = ()) -> Iterator[Change]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _changes(old.get(key), new.get(key), path=(*path, key))
    elif old != new:
        yield Change(key=".".join(path), old=old, new=new)


def _array_change(old: NamedArray | None, new: NamedArray | None) -> ArrayChange:
    present = new or old
    assert present is not None
    shapes = [side and list(side.value.shape) for side in (old, new)]
    change = ArrayChange(
        name=present.name, unit=present.unit, old_shape=shapes[0], new_shape=shapes[1]
    )
    if old is None or new is None or shapes[0] != shapes[1]:
        return change
    sizes = np.abs(new.value - old.value)
    index = tuple(map(int, np.unravel_index(sizes.argmax(), sizes.shape)))
    largest = Change(
        key=entry_name(new.name, index), old=float(old.value[index]), new=float(new.value[index])
    )
    return change.model_copy(update={"changed": int(np.count_nonzero(sizes)), "largest": largest})
