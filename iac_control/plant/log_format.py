"""The plant file's `log` table: how to read the plant's logs."""

from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, BeforeValidator, Field, StrictInt, model_validator

from iac_control.errors import suggest
from iac_control.plant.fields import AnyCase, Duration, Table


def _timezone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except KeyError, ValueError, OSError:
        zones = sorted(available_timezones())
        raise ValueError(f"{name!r} is not an IANA time zone. {suggest(name, zones)}") from None


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Timezone = Annotated[str, AfterValidator(_timezone)]
TimeUnit = Literal["ns", "us", "ms", "s", "min", "h", "d", "excel"]
Column = str | Annotated[StrictInt, Field(ge=0)]
Cell = str | float
Cells = Annotated[list[Cell], BeforeValidator(_listed, json_schema_input_type=Cell | list[Cell])]


class Condition(Table):
    """What a column must hold for a row to be used: given values, or a range."""

    values: Cells | None = Field(None, min_length=1)
    min: float | None = None
    max: float | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.values is None) == (self.min is None and self.max is None):
            raise ValueError("give a value, a list of values, or a range { min, max }.")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"no value lies between min {self.min} and max {self.max}.")
        return self


_BareValues = BeforeValidator(
    lambda value: value if isinstance(value, dict | Condition) else {"values": value},
    json_schema_input_type=Cell | list[Cell] | Condition,
)


class Meter(Table):
    """How to turn a cumulative meter's readings into a rate."""

    rollover: float | None = Field(None, gt=0)
    """The reading at which the meter returns to zero. Any other decrease is a reset."""
    per: Duration | None = None
    """The time over which the increase is taken: "1h" turns kWh into kW. Default: sample_time."""


def _parse_meter(value: Any) -> Meter | bool:
    if not isinstance(value, bool | dict | Meter):
        raise ValueError(
            f"expected true, false or a table such as {{ rollover = 100000 }}, got {value!r:.60}."
        )
    return Meter.parse(value) if isinstance(value, dict) else value


class LogFormat(Table):
    """How the logs are laid out, and whatever their files leave open."""

    time: Column | tuple[Column, Column] = 0
    """The time column, by name or by position from 0, or a date column and a clock column."""
    time_unit: Annotated[TimeUnit | None, AnyCase] = None
    """The unit of times that are plain numbers. The default is seconds; "excel" is its days."""
    date_order: Annotated[Literal["dmy", "mdy", "ymd"] | None, AnyCase] = None
    """The order of day, month and year, for dates that could be read in several ways."""
    time_format: str | None = None
    """A strftime pattern, for times that are not recognised without one."""
    year: int | None = Field(None, ge=1900, le=2200, strict=True)
    """The year of each file's first row, for dates that have none."""
    timezone: Timezone | None = None
    """The zone of times without an offset, where it is not the plant's."""

    episode: str | None = None
    """A column whose change starts a new trajectory, such as a batch number."""
    episode_per_file: bool = False
    """Whether each file is an experiment with a time axis of its own."""

    tag: str | None = None
    """In a long log, the column that names the tag of each row."""
    value: str | None = None
    """In a long log, the column that holds the value."""
    quality: str | Literal[False] | None = None
    """The quality column: a name, a pattern such as "{tag}.Q", "next", or false for none."""
    good: Cells | None = Field(None, min_length=1)
    """The qualities of values that can be used."""

    missing: Cells | None = None
    """Numbers or words that stand for no value, such as -9999."""
    words: dict[str, float] = Field(default_factory=dict)
    """Words that stand for numbers, such as { Open = 100, Closed = 0 }."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. The other one may then group thousands."""

    on_change: bool | list[str] = False
    """Whether tags are logged only when they change: all, none, or those listed."""
    hold: Duration | None = None
    """The longest silence through which the value of an on-change tag stands."""
    cumulative: dict[str, Annotated[Meter | bool, BeforeValidator(_parse_meter)]] = Field(
        default_factory=dict
    )
    """The tags that are cumulative meters, whose increase is used. False says that one is not."""
    interval_ending: bool | list[str] = False
    """Whether values are stamped at the end of their interval: all but states, none, or listed."""
    duplicates: Annotated[Literal["refuse", "first", "last", "drop"], AnyCase] = "refuse"
    """Which value to use where a tag has several different ones at one time."""
    keep: dict[str, Annotated[Condition, _BareValues]] = Field(default_factory=dict)
    """Use only the times at which these tags hold given values or lie in given ranges."""

    separator: str | None = Field(None, pattern=r"^[\t -!#-~]$")
    """The character between the cells of a text file. A space stands for any run of spaces."""
    encoding: str = "utf-8"
    """The encoding of a text file, such as "cp1252" or "utf-16"."""
    sheet: str | None = None
    """The sheet to read in a workbook that has several."""

    @property
    def time_columns(self) -> tuple[str | int, ...]:
        return self.time if isinstance(self.time, tuple) else (self.time,)

    def logs_on_change(self, tag: str) -> bool:
        """Whether silence from `tag` means that it has not changed."""
        return tag in self.on_change if isinstance(self.on_change, list) else self.on_change

    @model_validator(mode="after")
    def _keys_go_together(self) -> Self:
        if (self.tag is None) != (self.value is None):
            raise ValueError("`tag` and `value` name the columns of a long log. Give both.")
        if bool(self.quality) != bool(self.good):
            raise ValueError(
                "`quality` and `good` go together, as historians code quality differently. "
                'Give the column and its good values, such as good = [192] or good = ["Good"].'
            )
        if self.hold and not self.on_change:
            raise ValueError("`hold` applies to on-change tags. Set `on_change` too.")
        try:
            "a".encode(self.encoding)
        except LookupError, ValueError:
            raise ValueError(
                f'{self.encoding!r} is not an encoding. Try "utf-8", "cp1252" or "utf-16".'
            ) from None
        return self
