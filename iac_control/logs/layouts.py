"""Where a table keeps each tag's cells: in a column of its own, or in rows that name it."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from iac_control.errors import InputError
from iac_control.logs.cells import holds, tidy
from iac_control.logs.choices import OpenChoice
from iac_control.logs.names import fold, only, places
from iac_control.logs.tables import HEAD_ROWS, Table
from iac_control.plant.log_format import LogFormat

_QUALITY_NAME = r"[\W_]*((opc|data)?[ _]?quality\w*|status|flags?|validity|questionable)"
_QUALITY_WORDS = {"g", "b", "u", "good", "bad", "uncertain"}
_OUTAGE_MARKERS = ("$rt_off$", "$rt_dis$", "$rt_err$")


@dataclass(frozen=True)
class Cells:
    """One tag's part of a batch of rows."""

    tag: str
    places: np.ndarray | None
    """Where in the batch they are, or None for every row."""
    cells: pl.Series
    unusable: dict[str, np.ndarray]


def rates(name: str, tag: str = "") -> bool:
    """Whether `name` is usual for a column of quality codes, such as "Status" or "TI101.Q"."""
    return bool(re.fullmatch(rf"({re.escape(fold(tag))})?({_QUALITY_NAME}|[\W_]q)", fold(name)))


def _list_tags(names: list[str], form: LogFormat, skip: set[int]) -> list[str]:
    """Return the `names` of a wide log's tags: no unnamed, quality or `skip` column."""
    pattern = form.quality or ""
    quality_names = {fold(pattern.replace("{tag}", name)) for name in names if pattern != "next"}
    tags, is_quality = [], False
    for index, name in enumerate(names):
        is_tag = bool(name) and not (index in skip or is_quality or fold(name) in quality_names)
        if is_tag:
            tags.append(name)
        is_quality = is_tag and pattern == "next" and name not in form.keep
    return tags


class Wide:
    """A column for each tag. An empty cell is no sample; a row of them is an outage."""

    def __init__(self, table: Table, form: LogFormat, tags: Collection[str], skip: set[int]):
        self.form, self.names, self.tags = form, table.names, tags
        self.offered = _list_tags(table.names, form, skip)
        self.head = table.rows.head(HEAD_ROWS).collect()
        self.data = [str(place) for place in range(len(table.names)) if place not in skip]
        self.columns: dict[str, tuple[int, int | None]] = {}
        for tag in tags:
            found = places(tag, table.names, tags)
            if form.quality == "next":
                found = [place for place in found if place - 1 not in found]
            if found and form.quality is None:
                self._refuse_unread_quality(table, found[0])
            if found:
                place = only(tag, found)
                self.columns[tag] = place, self._quality(table, place)

    def _quality(self, table: Table, place: int) -> int | None:
        name, key = self.names[place], self.form.quality
        if not key:
            return None
        pattern = key.replace("{tag}", name)
        following = self.names[place + 1 : place + 2]
        if following and (key == "next" or fold(pattern) == fold(following[0])):
            return place + 1
        if key == "next" and name not in self.form.keep:
            raise InputError(f"no quality column follows {name!r}. Check log.quality.")
        if name in self.form.keep and len(places(pattern, self.names)) != 1:
            return None
        return table.column(pattern, "log.quality")

    def _refuse_unread_quality(self, table: Table, place: int) -> None:
        tag = self.names[place]
        for other, name in enumerate(self.names):
            coded = False
            if other == place + 1 and self.head[str(other)].dtype == pl.String:
                words = tidy(self.head[str(other)]).drop_nulls()
                coded = 2 * words.is_in(_QUALITY_WORDS).sum() > len(words)
            if (name == tag or name not in self.tags) and other != place:
                if rates(name, tag):
                    key = name if rates(name) else "{tag}" + name[len(tag) :]
                    raise _unread_quality(table, other, key)
                if coded:
                    raise _unread_quality(table, other, "next")

    def split(self, batch: pl.DataFrame) -> Iterator[Cells]:
        """The cells of each tag."""
        outage = batch.select(pl.all_horizontal(pl.col(self.data).is_null())).to_series()
        for tag, (place, quality) in self.columns.items():
            rating = None if quality is None else batch[str(quality)]
            cells, bad = batch[str(place)], _unusable(batch["short"], rating, self.form)
            sampled = None
            if cells.null_count():
                told = (cells.is_not_null() | outage | batch["short"]).to_numpy()
                if rating is not None:
                    told = told | (bad["bad quality"] & rating.is_not_null().to_numpy())
                sampled = np.flatnonzero(told)
                cells, bad = cells[sampled], {cause: rows[sampled] for cause, rows in bad.items()}
            yield Cells(tag, sampled, cells, bad)


class Long:
    """A row for each sample, which names its tag."""

    def __init__(self, table: Table, form: LogFormat, tags: Collection[str]):
        self.form, self.tags = form, tags
        self.offered: list[str] = []
        self._kinds = pl.Enum(list(tags))
        self._owners: dict[str, str | None] = {}
        self.columns = {
            key: pl.col(str(table.column(name, f"log.{key}")))
            for key, name in (("tag", form.tag), ("value", form.value), ("quality", form.quality))
            if name
        }
        self.conditions = {
            name: str(only(name, found))
            for name in form.keep
            if (found := places(name, table.names))
        }
        for place, name in enumerate(table.names):
            if form.quality is None and rates(name):
                raise _unread_quality(table, place, name)

    def _owner(self, spelt: str) -> str | None:
        """The wanted tag that a name in the log stands for."""
        if spelt not in self._owners:
            name, wanted = spelt.strip(), list(self.tags)
            found = places(name, wanted)
            owner = self._owners[spelt] = wanted[found[0]] if len(found) == 1 else None
            for other, tag in self._owners.items():
                if owner and tag == owner and other.strip() != name:
                    raise InputError(
                        f"both {other!r} and {spelt!r} may be the tag {owner!r}. Spell them alike "
                        "if they are one tag; otherwise rename one."
                    )
            self.offered.append(name)
        return self._owners[spelt]

    def split(self, batch: pl.DataFrame) -> Iterator[Cells]:
        """The cells of each tag."""
        part = batch.select("short", **self.columns).with_row_index("place")
        names = part["tag"].cast(pl.String)
        if names.has_nulls() and (nameless := names.is_null() & part["value"].is_not_null()).any():
            raise InputError(f"row {batch['row'].filter(nameless)[0]} names no tag. Fill it in.")
        owners = {
            name: self._owner(name) for name in names.unique(maintain_order=True).drop_nulls()
        }
        owned = part.with_columns(
            tag=names.replace_strict(owners, default=None, return_dtype=self._kinds)
        ).drop_nulls("tag")
        if markers := [name for name in owners if fold(name) in _OUTAGE_MARKERS]:
            # An outage is an empty sample of each tag that would be held through it.
            outages = part.filter(names.is_in(markers))
            empty = pl.lit(None, part["value"].dtype)
            held = [tag for tag in self._owners.values() if tag and self.form.logs_on_change(tag)]
            ended = [
                outages.with_columns(tag=pl.lit(tag, self._kinds), value=empty) for tag in set(held)
            ]
            owned = pl.concat([owned, *ended]).sort("place")
        for (tag,), rows in owned.partition_by("tag", as_dict=True).items():
            bad = _unusable(rows["short"], rows.get_column("quality", default=None), self.form)
            yield Cells(tag, rows["place"].to_numpy(), rows["value"], bad)
        for name, column in self.conditions.items():
            yield Cells(name, None, batch[column], _unusable(batch["short"], None, self.form))


def _unusable(
    short: pl.Series, quality: pl.Series | None, form: LogFormat
) -> dict[str, np.ndarray]:
    causes = {"in a row that lacks cells": short.to_numpy()} if short.any() else {}
    if quality is not None:
        causes["bad quality"] = ~holds(quality, form.good or [])
    return causes


def _unread_quality(table: Table, place: int, key: str) -> OpenChoice:
    codes = table.rows.select(pl.col(str(place)).head(HEAD_ROWS).cast(pl.String)).collect()
    return OpenChoice(
        f"column {place + 1}, {table.names[place]!r}, seems to hold quality codes, which differ "
        'between historians. Set log.quality (a column, a pattern such as "{tag}.Q", or "next") '
        "and log.good, or log.quality = false to ignore it.",
        quality=key,
        good=codes.to_series().drop_nulls().mode().sort().to_list()[:1] or ["Good"],
    )
