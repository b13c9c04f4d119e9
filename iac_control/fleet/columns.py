"""What a column of the table of sites stands for, and a template with a row's cells put in."""

import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
from pydantic import BaseModel

from iac_control.errors import InputError, at, suggest
from iac_control.fleet.sheet import LOGS, PLANT, SITE, Row, Sheet
from iac_control.logs.names import places
from iac_control.plant.file import check_plant
from iac_control.plant.spec import Plant


@dataclass(frozen=True)
class Key:
    """A place in a plant file. The path to one entry of a list ends with its index."""

    path: tuple[Any, ...]
    value: Any
    """What the template has there."""
    is_text: bool = False
    """Whether a cell such as 101 is a tag or a name, and not a number."""


@dataclass(frozen=True)
class Template:
    name: str
    plant: Plant
    keys: dict[str, Key]
    """By each name that a column may have."""

    @classmethod
    def of(cls, name: str, plant: Plant) -> Template:
        whole = {".".join(key.path): key for key in _keys(plant, ())}
        whole |= {constant: whole[f"constants.{constant}"] for constant in plant.constants}
        entries = {
            f"{column}_{index + 1}": Key((*key.path, index), entry, isinstance(entry, str))
            for column, key in whole.items()
            if isinstance(key.value, list)
            for index, entry in enumerate(key.value)
        }
        return cls(name, plant, entries | whole)

    def key(self, column: str) -> Key | None:
        names = list(self.keys)
        found = [names[place] for place in places(column, names)]
        if len(found) > 1:
            raise InputError(f"column {column!r} could be any of {found}. Spell it as one of them.")
        return self.keys[found[0]] if found else None

    def filled(self, sheet: Sheet, row: Row) -> Plant:
        """The plant of one site, which is named after it."""
        tables = self.plant.model_dump(exclude_unset=True) | {"name": row.cells[SITE]}
        taken: dict[tuple[Any, ...], str] = {}
        for column in (name for name in row.cells if name not in (SITE, LOGS, PLANT)):
            if (key := self.key(column)) is None:
                raise InputError(f"{self.name} has no {column!r}. Leave that cell empty.")
            for path, other in taken.items():
                if path[: len(key.path)] == key.path[: len(path)]:
                    raise InputError(f"{other!r} and {column!r} set the same value. Keep one.")
            taken[key.path] = column
            table: Any = tables
            for part in key.path[:-1]:
                table = table.setdefault(part, {})
            with at(f"column {column!r}"):
                table[key.path[-1]] = _value(sheet, row, column, key)
        return check_plant(tables)


def check_columns(sheet: Sheet, templates: list[Template]) -> None:
    """Refuse a column that no template knows, even if it is empty."""
    for column in sheet.columns:
        if column not in (SITE, LOGS, PLANT) and not any(t.key(column) for t in templates):
            constants = [name for template in templates for name in template.plant.constants]
            keys = [name for template in templates for name in template.keys]
            raise InputError(
                f"column {column!r} is no constant or key of {templates[0].name}. "
                f"{suggest(column, [PLANT, *constants, *keys])} "
                "To keep a column of notes, start its name with #."
            )


def _keys(table: BaseModel | Mapping[str, Any], path: tuple[str, ...]) -> Iterator[Key]:
    fields = type(table).model_fields if isinstance(table, BaseModel) else {}
    for name, value in dict(table).items():
        if isinstance(value, BaseModel | Mapping):
            yield from _keys(value, (*path, name))
        else:
            optional_text = name in fields and get_args(fields[name].annotation)[:1] == (str,)
            is_text = isinstance(value, str) or (value is None and optional_text)
            yield Key((*path, name), value, is_text)


def _value(sheet: Sheet, row: Row, column: str, key: Key) -> Any:
    text = row.cells[column]
    if key.is_text:
        return text
    if text.startswith("["):
        value = _list(text)
    elif (number := sheet.number(row, column)) is not None:
        value = int(number) if number.is_integer() and abs(number) < 2**53 else number
    else:
        value = {"true": True, "false": False}.get(text.lower(), text)
    # An expression would take a constant of another shape, and mean something else.
    if key.path[0] == "constants" and np.array(value, object).shape != np.shape(key.value):
        raise InputError(
            f"{text!r:.60} has not the shape of the template's {key.value!r:.60}. "
            "Write it in that form."
        )
    return value


def _list(text: str) -> Any:
    try:
        (value,) = tomllib.loads(f"value = {text}").values()
    except ValueError, RecursionError:
        raise InputError(
            f"{text!r:.60} is not a list. Write it as in a plant file: [1.5, 2, 3]."
        ) from None
    return value
