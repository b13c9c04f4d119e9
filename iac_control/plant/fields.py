"""The kinds of value that plant files hold, and readable messages when one is wrong."""

import keyword
import re
import unicodedata
from collections.abc import Callable
from typing import Annotated, Any, Self

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    model_validator,
)
from pydantic_core import PydanticCustomError

from iac_control.errors import InputError, suggest

HOUR, DAY, WEEK = 3_600.0, 86_400.0, 604_800.0
_NUMERIC = (int, float, int | None, float | None)
_SECONDS = {
    **dict.fromkeys(["ms", "msec", "millisecond"], 0.001),
    **dict.fromkeys(["", "s", "sec", "second"], 1.0),
    **dict.fromkeys(["m", "min", "minute"], 60.0),
    **dict.fromkeys(["h", "hr", "hour"], HOUR),
    **dict.fromkeys(["d", "day"], DAY),
    **dict.fromkeys(["w", "week"], WEEK),
}


class Table(BaseModel):
    """A frozen, validated table that refuses keys it does not know."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        ser_json_inf_nan="strings",
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {suggest(str(key), cls.model_fields)}")
            if isinstance(data[key], bool) and cls.model_fields[key].annotation in _NUMERIC:
                raise ValueError(f"`{key}` is {str(data[key]).lower()}. Give a number.")
        return data

    @classmethod
    def parse(cls, data: Any) -> Self:
        """Validate `data`; a fault is an `InputError` that names its key."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise InputError(_explain(error)) from None


def _explain(error: ValidationError) -> str:
    fault = error.errors()[0]
    place = ".".join(str(key) for key in fault["loc"] if key != "[key]")
    match fault["type"]:
        case "value_error":
            cause = str(fault["ctx"]["error"])
        case "missing":
            cause = "this key is required. Add it."
        case "model_type" | "dict_type":
            cause = f"expected a table such as {{ key = value }}, got {fault['input']!r:.60}."
        case _:
            cause = f"{fault['msg'][0].lower()}{fault['msg'][1:]}, got {fault['input']!r:.60}."
    return f"{place}: {cause}" if place else cause


def seconds(duration: Any, zero: bool = False) -> float:
    """A duration such as "15min", or a number of seconds, in seconds."""
    text = np.format_float_positional(duration) if isinstance(duration, float) else str(duration)
    match = re.fullmatch(r"(\d{1,15}(?:\.\d*)?|\.\d+)\s*([a-z]*)", text.strip().lower())
    # A capital M could be minutes or months.
    unit = match and _SECONDS.get(match[2], _SECONDS.get(match[2].removesuffix("s")))
    if not match or not unit or text.strip().endswith("M") or (float(match[1]) == 0 and not zero):
        raise ValueError(
            f"{duration!r:.60} is not a duration. Write a positive number and a unit "
            '(ms, s, min, h, d or w), such as "15min".'
        )
    return float(match[1]) * unit


def _name(name: str) -> str:
    plain = name.isidentifier() and unicodedata.normalize("NFKC", name) == name
    if not plain or keyword.iskeyword(name) or name.startswith("_") or len(name) > 80:
        raise ValueError(
            f"{name!r:.90} cannot be a name. Use up to 80 letters, digits and underscores, "
            "starting with a letter, and no Python keyword; a log's column goes in `tag`."
        )
    return name


def _array(valid: Callable[[np.ndarray], Any], kind: str) -> PlainValidator:
    def validate(value: Any) -> Any:
        try:
            array = np.asarray(value, dtype=float)
        except TypeError, ValueError, OverflowError:
            array = np.empty(0)
        if not array.size or array.ndim > 3 or not valid(array).all() or _holds_words(value):
            raise PydanticCustomError(
                "array", f"expected {kind}, or lists of them in rows of equal length"
            )
        return array.tolist()

    return PlainValidator(validate, json_schema_input_type=Nested)


def _holds_words(value: Any) -> bool:
    """NumPy would read true as 1, and the text "1.600" as 1.6. Only infinity is spelt out."""
    if isinstance(value, list | tuple):
        return any(map(_holds_words, value))
    return isinstance(value, bool | str) and value not in ("inf", "-inf")


def shorthand(key: str, table: Any) -> BeforeValidator:
    """Let a bare string stand for the table that holds it under `key`."""
    return BeforeValidator(
        lambda value: {key: value} if isinstance(value, str) else value,
        json_schema_input_type=str | table,
    )


def _spell_infinity(value: Any) -> Any:
    if isinstance(value, list):
        return [_spell_infinity(entry) for entry in value]
    return value if np.isfinite(value) else str(value)


Nested = float | list[float] | list[list[float]] | list[list[list[float]]]
Numbers = Annotated[Any, _array(np.isfinite, "a finite number")]
Limit = Annotated[
    Any,
    PlainValidator(
        _array(lambda array: ~np.isnan(array), "a number").func,
        json_schema_input_type=Nested | str | list[Any],
    ),
    PlainSerializer(_spell_infinity),
]
Duration = Annotated[float, BeforeValidator(seconds, json_schema_input_type=str | float)]
Name = Annotated[str, AfterValidator(_name)]
Formula = Annotated[
    str,
    BeforeValidator(lambda value: repr(value) if type(value) in (int, float) else value),
    Field(min_length=1),
]
AnyCase = BeforeValidator(lambda word: word.strip().lower() if isinstance(word, str) else word)
