"""Reading a plant file."""

import re
import tomllib
import unicodedata
from collections.abc import Mapping
from os import PathLike
from pathlib import Path

from iac_control.errors import InputError, at
from iac_control.plant.design import Design
from iac_control.plant.lowering import lower
from iac_control.plant.spec import Plant

MAX_BYTES = 16_000_000
_PASTED = re.compile("[\u00a0\u200b\u2013\u2018\u2019\u201c\u201d\u2212]")  # from a word processor


def load_plant(path: str | PathLike[str]) -> Plant:
    """Read a plant file and check all of it: keys, shapes, expressions and convexity."""
    with at(path):
        return check_plant(read_toml(Path(path)))


def check_plant(tables: object) -> Plant:
    """The same for a plant file's tables, given as dictionaries."""
    plant = Plant.parse(tables)
    lower(Design.initial(plant))
    return plant


def as_plant(source: str | PathLike[str] | Mapping[str, object] | Plant) -> Plant:
    """A plant from its file or from its tables."""
    if isinstance(source, Plant):
        return source
    return check_plant(dict(source)) if isinstance(source, Mapping) else load_plant(source)


def read_toml(path: Path) -> dict[str, object]:
    """The tables of a TOML file."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"the file is larger than the limit of {MAX_BYTES:,} bytes.")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror}). Check the path.") from None
    except UnicodeDecodeError:
        raise InputError("the file is not UTF-8 text. Save it as UTF-8.") from None
    try:
        return tomllib.loads(text)
    except ValueError as error:
        remedy = "Mend that line"
        if pasted := _PASTED.search(text):
            line = text.count("\n", 0, pasted.start()) + 1
            remedy += f", and retype the {unicodedata.name(pasted[0]).lower()} in line {line}"
        raise InputError(f"not valid TOML: {error}. {remedy}.") from None
    except RecursionError:
        raise InputError("lists or tables are nested too deeply. Flatten them.") from None
