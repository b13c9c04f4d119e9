"""Taking the samples of the wanted tags out of one table."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from iac_control.errors import InputError, at
from iac_control.logs.decimals import DecimalMark
from iac_control.logs.layouts import Long, Wide
from iac_control.logs.rows import timed_rows
from iac_control.logs.tables import Table
from iac_control.logs.times import Times, read_times
from iac_control.logs.traces import Piece
from iac_control.logs.values import Values
from iac_control.plant.log_format import Cell, LogFormat

MAX_VALUES = 400_000_000
MAX_EPISODES = 20_000


@dataclass(frozen=True)
class Channel:
    """Something to read from a log: a tag's numbers, or whether it is `among` some values."""

    tag: str
    among: tuple[Cell, ...] | None = None


@dataclass(frozen=True)
class Extract:
    """What one table holds."""

    pieces: dict[Hashable, dict[Channel, Piece]]
    """By episode."""
    faults: dict[Channel, Counter[str]]
    """For each channel that the table has, its bad values by cause."""
    notes: Counter[str]
    offered: list[str]
    """All the tags in the table."""
    row_times: dict[Hashable, np.ndarray]
    """For each episode, the distinct times of its rows for any tag, in ascending order."""


def extract(
    table: Table, source: str, form: LogFormat, zone: str, channels: Sequence[Channel]
) -> Extract:
    """Read `channels` from `table`, in one pass."""
    clocks = [table.column(name, "log.time") for name in form.time_columns]
    labels = [table.column(form.episode, "log.episode")] if form.episode else []
    tags = dict.fromkeys(channel.tag for channel in channels)
    layout = Long(table, form, tags) if form.tag else Wide(table, form, tags, {*clocks, *labels})
    mark, notes = DecimalMark(form.decimal, table.separator), Counter[str]()
    readers: defaultdict[str, dict[Channel, Values]] = defaultdict(dict)
    for channel in channels:
        readers[channel.tag][channel] = Values(channel.tag, form, mark, channel.among)

    # A long log repeats each stamp for every tag, so its stamps are kept and parsed only once.
    shared = pl.Categorical(pl.Categories.random())
    places: defaultdict[str, list[np.ndarray]] = defaultdict(list)
    keys, height, count = [], 0, 0
    for batch in timed_rows(table, form, clocks, labels, notes):
        every = np.arange(height, height + len(batch), dtype=np.uint32)
        for part in layout.split(batch):
            places[part.tag].append(every if part.places is None else every[part.places])
            rows = batch["row"] if part.places is None else batch["row"][part.places]
            for reader in readers[part.tag].values():
                reader.add(part.cells, rows, part.unusable)
                if not form.tag and not form.logs_on_change(part.tag):
                    reader.faults["empty"] += len(batch) - len(rows)
            count += len(rows)
        if max(count, height := height + len(batch)) > MAX_VALUES:
            raise InputError(f"more than the limit of {MAX_VALUES:,} values. Export less.")
        if form.tag and batch["stamp"].dtype == pl.String:
            batch = batch.with_columns(pl.col("stamp").cast(shared))
        keys.append(batch.select("row", "stamp", *["episode"] * len(labels)))

    name = table.names[clocks[0]]
    if not keys and not notes.total():
        raise InputError("the log has a header but no rows. Export it again.")
    if not keys:
        raise InputError(
            f"column {clocks[0] + 1}, {name!r}, holds no times. Name the time column in log.time."
        )
    index = pl.concat(keys)
    with at(f"time column {name!r}"):
        times = read_times(index["stamp"].alias(name), index["row"], form, zone, mark)
    mark.confirm()
    found = {channel: reader for tag in places for channel, reader in readers[tag].items()}
    pieces, row_times = _pieces(source, index, times, places, found)
    faults = {channel: reader.faults for channel, reader in found.items()}
    return Extract(pieces, faults, notes, layout.offered, row_times)


def _episodes(index: pl.DataFrame, time: np.ndarray) -> tuple[np.ndarray, list[Hashable]]:
    """The number of each row's episode, and the episodes' names."""
    if "episode" not in index:
        return np.zeros(len(index), np.uint8), [None]
    labels = index.select("episode", run=pl.col("episode").rle_id())
    steps, changes = np.diff(time), np.diff(labels["run"].to_numpy()) > 0
    # Where episodes follow each other in time, a label that returns starts another one.
    in_turn = any(np.all(s >= 0) and np.all(s[changes] > 0) for s in (steps, -steps))
    turn = pl.col("run").rank("dense").over("episode") if in_turn else pl.lit(1)
    keyed = labels.select("episode", turn=turn)
    names = keyed.unique(maintain_order=True)
    if len(names) > MAX_EPISODES:
        raise InputError(f"more than the limit of {MAX_EPISODES:,} episodes. Check log.episode.")
    numbers = keyed.join(names.with_row_index(), on=keyed.columns, maintain_order="left")["index"]
    return numbers.to_numpy(), list(names.rows())


def _groups(numbers: np.ndarray, count: int) -> Sequence[np.ndarray | slice]:
    if count == 1:
        return [slice(None)]
    sizes = np.bincount(numbers, minlength=count)
    return np.split(np.argsort(numbers, kind="stable"), np.cumsum(sizes)[:-1])


def _pieces(
    source: str,
    index: pl.DataFrame,
    times: Times,
    places: Mapping[str, list[np.ndarray]],
    readers: Mapping[Channel, Values],
) -> tuple[dict[Hashable, dict[Channel, Piece]], dict[Hashable, np.ndarray]]:
    numbers, episodes = _episodes(index, times.early)
    extents, row_times = [], {}
    for episode, group in zip(episodes, _groups(numbers, len(episodes)), strict=True):
        instants = row_times[episode] = pl.Series(times.early[group]).unique().sort().to_numpy()
        extents.append(((instants[0], instants[-1]), np.diff(instants).max(initial=0)))
    pieces: dict[Hashable, dict[Channel, Piece]] = {episode: {} for episode in episodes}
    rows = index["row"].to_numpy()
    for channel, reader in readers.items():
        parts = places[channel.tag]
        own = slice(None) if sum(map(len, parts)) == len(rows) else np.concatenate(parts)
        (time, unsure), value, numbered = times.of(own), reader.finish(), rows[own]
        value[unsure] = np.nan
        reader.faults["in the hour that repeats when summer time ends"] += len(unsure)
        groups = _groups(numbers[own], len(episodes))
        for episode, group, extent in zip(episodes, groups, extents, strict=True):
            pieces[episode][channel] = Piece(
                source, time[group], value[group], numbered[group], *extent
            )
    return pieces, row_times
