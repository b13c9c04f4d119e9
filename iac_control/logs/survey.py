"""A first look at a log, for which there is no plant file yet."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from iac_control.errors import InputError, at
from iac_control.logs.cells import meanings, tidy
from iac_control.logs.choices import OpenChoice, open_choice
from iac_control.logs.dates import LIKE_A_TIME
from iac_control.logs.layouts import rates
from iac_control.logs.names import fold
from iac_control.logs.samples import Samples, gather
from iac_control.logs.tables import HEAD_ROWS, Source, Table, describe, open_table
from iac_control.plant.log_format import LogFormat

_USUAL_NAMES = {
    "tag": r"(tag|var|point|variable)?[ _]?(name|path)|tag|point|variable|entity_id|_field",
    "value": r"(var|float|ip_trend_|_)?value|val|state",
    "episode": r"(run|batch|episode|experiment)([ _]?(id|no|number))?",
}
_TIME_NAME = r".*(time|date|stamp|second|elapsed).*|t|ts|sec"
_DATE = r"\w[-./ ]\w+,?[-./ ]\d"
_NUMBER_WITH_UNIT = r"^[\p{Sc}\s]*[-+]?\d[\d.,]*\s*([^\d\s.,:/-].{0,15})?$"
_CLOCK = r"^\s*(1899\S+ )?\d\d?:\d\d"


@dataclass(frozen=True)
class Survey:
    """A log's samples, and the `log` table with which they were read."""

    samples: Samples
    keys: dict[str, Any]
    """What the file shows, and what was given."""
    choices: list[OpenChoice]
    """What remains to be settled. The samples were read with the trial values."""
    texts: list[str]
    """The tags that hold no numbers."""
    form: LogFormat
    """The `keys` together with the trial values."""


def survey(source: Source, given: Mapping[str, Any]) -> Survey:
    """Read every tag in `source`. `given` holds keys of the `log` table that are known."""
    choices: list[OpenChoice] = []
    while True:
        trials = {key: value for choice in choices for key, value in choice.trial.items()}
        with at("log"):
            form = LogFormat.parse({**trials, **given})
        try:
            with at(describe(source, 0)), open_table(source, form, ()) as table:
                head = table.rows.head(HEAD_ROWS).collect().select(pl.all().cast(pl.String))
                keys = {**_layout(table.names, head), **given}
                form = LogFormat.parse(trials | keys)
                numbers, texts = _tags(table, head, form)
            return Survey(gather(source, numbers, form, "UTC"), keys, choices, texts, form)
        except InputError as error:
            choice = open_choice(error)
            if not choice or choice.trial.keys() & (trials | dict(given)):
                raise
            choices.append(choice)


def _layout(names: list[str], head: pl.DataFrame) -> dict[str, Any]:
    """The keys that name the time column, and the others that have their usual names."""

    def named(pattern: str) -> list[int]:
        return [place for place, name in enumerate(names) if re.fullmatch(pattern, fold(name))]

    def showing(pattern: str) -> list[int]:
        return [
            place
            for place in range(len(names))
            if 2 * (head[str(place)].str.contains(pattern) & timelike[place]).sum() >= len(head) > 0
        ]

    def key(place: int) -> str | int:
        return names[place] if names[place] and names.count(names[place]) == 1 else place

    timelike = [head[str(index)].str.contains(LIKE_A_TIME) for index in range(len(names))]
    # A column with one date throughout may be the start or the end of the exported range.
    dates = sorted(
        showing(_DATE),
        key=lambda index: (
            head[str(index)].filter(timelike[index]).n_unique() == 1
            and index + 1 not in showing(_CLOCK)
        ),
    )
    time = [*dates, *named(_TIME_NAME), 0][0]
    keys: dict[str, Any] = {"time": key(time)}
    if clocks := [place for place in showing(_CLOCK) if place == time + 1]:
        keys["time"] = [key(time), key(clocks[0])]
    found = {role: names[hit[0]] for role, usual in _USUAL_NAMES.items() if (hit := named(usual))}
    long = "tag" in found and "value" in found
    return keys | {role: name for role, name in found.items() if long or role == "episode"}


def _tags(table: Table, head: pl.DataFrame, form: LogFormat) -> tuple[list[str], list[str]]:
    """The tags that hold numbers, and those that hold text, judged by their first cells."""
    if form.tag and form.value:
        tag, value = (str(table.column(name, "log")) for name in (form.tag, form.value))
        stamp = pl.col(str(table.column(form.time_columns[0], "log.time"))).cast(pl.String)
        groups = (
            table.rows.filter(stamp.str.contains(r"\d" if form.time_format else LIKE_A_TIME))
            .select(tag=pl.col(tag).cast(pl.String).str.strip_chars(), value=value)
            .filter(pl.col("tag") != form.tag)
            .group_by("tag", maintain_order=True)
            .agg(pl.col("value").head(HEAD_ROWS))
            .collect()
        )
        cells = dict(zip(groups["tag"], groups["value"], strict=True))
    else:
        taken = [table.column(name, "log.time") for name in form.time_columns]
        cells = {}
        for place, name in enumerate(table.names):
            rating = rates(name, table.names[place - 1])
            if place not in taken and name != form.episode and not rating:
                cells.setdefault(name, head[str(place)])
    numeric = {name: _holds_numbers(column) for name, column in cells.items() if name}
    if sum(numeric.values()) < 2:  # read numbers with units too, so that the error names a cell
        numeric = {name: numeric[name] or _holds_units(cells[name]) for name in numeric}
    return [tag for tag in numeric if numeric[tag]], [tag for tag in numeric if not numeric[tag]]


def _holds_units(cells: pl.Series) -> bool:
    return tidy(cells).str.contains(_NUMBER_WITH_UNIT).any()


def _holds_numbers(cells: pl.Series) -> bool:
    text = meanings(cells).drop_nulls()
    return text.is_empty() or text.str.contains(r"^(NaN|[-+]?\d[\d.,]*(e[-+]?\d+)?)$").any()
