"""A log before alignment: each tag's own samples, gathered from all the files."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from iac_control.errors import InputError, at, suggest
from iac_control.logs.extraction import Channel, extract
from iac_control.logs.findings import Finding
from iac_control.logs.row_order import check_row_order
from iac_control.logs.tables import Source, describe, open_table
from iac_control.logs.traces import Piece, Trace, join
from iac_control.plant.log_format import Condition, LogFormat


@dataclass(frozen=True)
class Episode:
    """Samples that share one time axis."""

    traces: dict[str, Trace]
    """By tag. A tag without samples has an empty trace."""
    conditions: dict[str, Trace]
    """For each tag in `log.keep`: 1 while its condition is met, and 0 while it is not."""
    journalled: bool = False
    """Whether it is from the plant loop's journal, to which the `log` table does not apply."""
    row_times: np.ndarray = field(default_factory=lambda: np.empty(0))
    """The distinct times of the files' rows for any tag, in ascending order."""


@dataclass(frozen=True)
class Samples:
    """What the logs hold, however unfit for training it is."""

    sources: str
    """What to call the logs in a message."""
    episodes: list[Episode]
    absent: list[str]
    """The wanted tags that no file has."""
    offered: list[str]
    """All the tags that the files have."""
    faults: dict[str, dict[str, int]]
    """For each tag, how many of its samples were bad or repeated, by cause."""
    notes: dict[str, int]
    """How many rows were left out, by cause."""
    findings: list[Finding] = field(default_factory=list)
    """The findings that need the files' own row numbers."""

    def values(self, tag: str) -> np.ndarray:
        """All of a tag's samples, with NaN for the bad ones."""
        return np.concatenate([episode.traces[tag].value for episode in self.episodes])


def gather(
    sources: Source | Sequence[Source], tags: Iterable[str], form: LogFormat, timezone: str
) -> Samples:
    """The samples of `tags`, and of the conditions in `form`, in all of `sources`."""
    listed = (
        sources if isinstance(sources, Sequence) and not isinstance(sources, str) else [sources]
    )
    if not listed:
        raise InputError("no log was given. Name at least one file.")
    numbers = {tag: Channel(tag) for tag in tags}
    tests = {
        tag: Channel(tag, tuple(condition.values) if condition.values else None)
        for tag, condition in form.keep.items()
    }
    faults = {channel: Counter[str]() for channel in [*numbers.values(), *tests.values()]}
    wanted = list(dict.fromkeys(channel.tag for channel in faults))
    for tag in form.on_change if isinstance(form.on_change, list) else []:
        if tag not in wanted:
            raise InputError(f"log.on_change: the plant has no tag {tag!r}. {suggest(tag, wanted)}")
    keys = (*form.time_columns, form.episode, form.tag, form.value)
    expected = [key for key in keys if isinstance(key, str)] + ([] if form.tag else wanted)

    pieces: dict[Hashable, dict[Channel, list[Piece]]] = defaultdict(lambda: defaultdict(list))
    names = [describe(source, position) for position, source in enumerate(listed)]
    notes, offered, present = Counter[str](), [], set()
    row_times: dict[Hashable, list[np.ndarray]] = defaultdict(list)
    findings: dict[str, Finding] = {}
    for position, (source, name) in enumerate(zip(listed, names, strict=True)):
        with at(name), open_table(source, form, expected) as table:
            found = extract(table, name, form, form.timezone or timezone, list(faults))
        for label, parts in found.pieces.items():
            episode_key = position if form.episode_per_file else None, label
            episode = pieces[episode_key]
            row_times[episode_key].append(found.row_times[label])
            for channel, piece in parts.items():
                episode[channel].append(piece)
                if finding := check_row_order(piece, form.logs_on_change(channel.tag)):
                    findings.setdefault(name, finding)
        for channel, counts in found.faults.items():
            faults[channel] += counts
            present.add(channel.tag)
        notes += found.notes
        offered += found.offered
        if not found.faults:
            notes[f"{name} holds none of the plant's tags"] = 1

    together = ", ".join(names[:3]) + f" and {len(names) - 3} more" * (len(names) > 3)
    episodes = []
    for key, held in pieces.items():
        traces = {}
        for channel, counts in faults.items():
            with at(f"{together}: tag {channel.tag!r}"):
                traces[channel] = join(held.pop(channel, []), form.duplicates, counts)
        episodes.append(
            Episode(
                {tag: traces[channel] for tag, channel in numbers.items()},
                {tag: _met(traces[channel], form.keep[tag]) for tag, channel in tests.items()},
                row_times=np.unique(np.concatenate(row_times[key])),
            )
        )
    return Samples(
        sources=together,
        episodes=episodes,
        absent=[tag for tag in wanted if tag not in present],
        offered=list(dict.fromkeys(offered)),
        faults={
            tag: {cause: int(count) for cause, count in faults[channel].items() if count}
            for tag, channel in (tests | numbers).items()
        },
        notes=dict(notes),
        findings=list(findings.values()),
    )


def _met(trace: Trace, condition: Condition) -> Trace:
    if condition.values:
        return trace
    low = -np.inf if condition.min is None else condition.min
    high = np.inf if condition.max is None else condition.max
    inside = (low <= trace.value) & (trace.value <= high)
    return Trace(trace.time, np.where(np.isnan(trace.value), np.nan, inside), trace.ends)
