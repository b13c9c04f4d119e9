"""Reading the plant loop's journal: as cycles, as a data frame, and as a log."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice, pairwise, product
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import ValidationError

from iac_control.errors import InputError, at, suggest
from iac_control.logs.alignment import plant_tags, tags_of
from iac_control.logs.journal_format import FORMAT, SUFFIX, Cycle, Header
from iac_control.logs.samples import Samples, gather
from iac_control.logs.times import show
from iac_control.plant.log_format import LogFormat
from iac_control.plant.spec import Plant, labels
from iac_control.plant.variables import Logged

Paths = str | PathLike[str] | Sequence[str | PathLike[str]]
_TIME, _EPISODE = "journal time", "journal episode"
_FORM = LogFormat(time=_TIME, episode=_EPISODE, missing=[], quality=False)
_BATCH = 10_000


def is_journal(source: object) -> bool:
    return isinstance(source, str | PathLike) and Path(source).suffix == SUFFIX


def files_of(source: Any) -> list[Any]:
    """A journal's files if `source` is its folder or the loop's state folder, or else `source`."""
    if not isinstance(source, str | PathLike) or not Path(source).is_dir():
        return [source]
    for folder in (Path(source), Path(source) / "journal"):
        if found := sorted(folder.glob(f"*{SUFFIX}")):
            return found
    raise InputError(f"{source}: this folder holds no journal. Name a log's files themselves.")


def read_cycles(paths: Paths, notes: Counter[str] | None = None) -> Iterator[tuple[Header, Cycle]]:
    """Each cycle once, in order. Lines that a crash has damaged are counted in `notes`."""
    listed = [paths] if isinstance(paths, str | PathLike) else paths
    files = {Path(file) for path in listed for file in files_of(path)}
    starts: dict[str, list[tuple[int, Path]]] = {}
    headers: dict[Path, Header] = {}
    for path in sorted(files):
        for header, cycle in islice(_lines(path, Counter()), 1):
            headers[path] = header
            starts.setdefault(header.start, []).append((cycle.cycle, path))
    _require_one_plant(headers)
    for parts in starts.values():
        reached = 0
        for _, path in sorted(parts):
            for header, cycle in _lines(path, Counter() if notes is None else notes):
                if cycle.cycle > reached:
                    reached = cycle.cycle
                    yield header, cycle


def _require_one_plant(headers: Mapping[Path, Header]) -> None:
    """Refuse files that differ in the plant's name, its sample time or a variable's unit."""
    first_values: dict[str, tuple[object, Path]] = {}
    for path, header in headers.items():
        values = {"the name": header.plant, "the sample time": header.sample_time}
        values |= {f"the unit of {name}": unit for name, unit in header.units.items()}
        for key, value in values.items():
            expected, first_path = first_values.setdefault(key, (value, path))
            if value != expected:
                raise InputError(
                    f"{first_path} and {path}: these are different plants, as {key} is "
                    f"{expected!r} in one and {value!r} in the other. Give one plant's files."
                )


def _lines(path: Path, notes: Counter[str]) -> Iterator[tuple[Header, Cycle]]:
    try:
        with at(path), path.open("rb") as file:
            if not (first := file.readline()).endswith(b"\n"):
                return  # it was only just begun
            header = _header(first)
            for line in file:
                try:
                    yield header, Cycle.model_validate_json(line)
                except ValidationError:
                    notes["journal lines that are cut off or damaged"] += 1
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None


def _header(line: bytes) -> Header:
    try:
        header = Header.model_validate_json(line)
    except ValidationError:
        raise InputError(
            "it does not start with a journal's header. Give a file that `iac-control run` "
            "wrote, or a CSV, Parquet or Excel log."
        ) from None
    if header.format > FORMAT:
        raise InputError(f"format {header.format} is from a later release. Upgrade iac-control.")
    return header


def _with_sequels(
    paths: Paths, notes: Counter[str] | None
) -> Iterator[tuple[Header, Cycle, Cycle | None]]:
    """Each cycle with the one that read the plant a sample time later, if any did."""
    for this, following in pairwise(chain(read_cycles(paths, notes), [None])):
        assert this is not None
        (header, cycle), (theirs, sequel) = this, following or this
        linked = theirs.start == header.start and sequel.cycle == cycle.cycle + 1
        yield header, cycle, sequel if linked and sequel.follows else None


def read_journal(paths: Paths) -> pl.DataFrame:
    """A row for each cycle, with a column such as "advice.buy[0]" for each named value.

    "applied.*" is what was in force from that cycle on, as the next one read it back.
    """

    def row(cycle: Cycle, sequel: Cycle | None) -> dict[str, Any]:
        fields: dict[str, Any] = dict(
            cycle, mode=str(cycle.mode), applied=sequel.read_back if sequel else {}
        )
        flat = {key: value for key, value in fields.items() if not isinstance(value, dict)}
        for key in fields.keys() - flat.keys():
            flat |= {f"{key}.{name}": value for name, value in fields[key].items()}
        return flat

    frame = _frame(row(cycle, sequel) for _, cycle, sequel in _with_sequels(paths, None))
    if frame.is_empty():
        return frame
    instants = pl.from_epoch((pl.col("time") * 1e6).round().cast(pl.Int64), "us")
    named = sorted(column for column in frame.columns if "." in column)
    frame = frame.with_columns(time=instants.dt.replace_time_zone("UTC"))
    return frame.select(*(column for column in frame.columns if "." not in column), *named)


def journal_samples(plant: Plant, paths: Sequence[str | PathLike[str]]) -> Samples:
    """The plant's tags. Predictions never stand in for them."""
    notes, sources = Counter[str](), f"the journal in {Path(paths[0]).parent}"
    measured, actions = _tags({**plant.states, **plant.signals}), _tags(plant.actions)

    def rows() -> Iterator[dict[str, Any]]:
        episode = 0
        for header, cycle, sequel in _with_sequels(paths, notes):
            _need_fit(plant, header, cycle, measured)
            row: dict[str, Any] = {_TIME: cycle.time, _EPISODE: episode} | {
                tag: None if name in cycle.rejected else cycle.measured.get(name)
                for name, tag in measured.items()
            }
            row |= {tag: sequel and sequel.read_back.get(name) for name, tag in actions.items()}
            if plant.cost.column:
                row[plant.cost.column] = sequel and sequel.cost
            if cycle.follows or sequel:
                yield row
                episode += sequel is None
            else:
                notes["journal cycles next to no other"] += 1

    with at(sources):
        if (frame := _frame(rows())).is_empty():
            raise InputError("no two of its cycles are one sample time apart. Run it for longer.")
    frame = frame.with_columns(
        pl.selectors.exclude(_EPISODE).cast(pl.Float64).fill_null(float("nan"))
    )
    samples = gather([frame], plant_tags(plant), _FORM, plant.timezone)
    episodes = [replace(episode, journalled=True) for episode in samples.episodes]
    return Samples(
        sources, episodes, samples.absent, plant_tags(plant), samples.faults, dict(notes)
    )


def beside(log: Samples, journal: Samples) -> Samples:
    """Both together. Time that both cover would be learned from and then judged on."""
    for (start, end), (first, last) in product(_spans(log), _spans(journal)):
        if max(start, first) < min(end, last):
            raise InputError(
                f"{log.sources} and {journal.sources} both cover {show(max(start, first))}. "
                "Give only one of them for that time."
            )
    return replace(
        log,
        sources=f"{log.sources} and {journal.sources}",
        episodes=log.episodes + journal.episodes,
        faults={
            tag: dict(Counter(counts) + Counter(journal.faults.get(tag)))
            for tag, counts in log.faults.items()
        },
        notes=dict(Counter(log.notes) + Counter(journal.notes)),
    )


def _spans(samples: Samples) -> list[tuple[float, float]]:
    times = ([t.time for t in e.traces.values() if len(t.time)] for e in samples.episodes)
    return [(min(t[0] for t in part), max(t[-1] for t in part)) for part in times if part]


def _tags(variables: Mapping[str, Logged]) -> dict[str, str]:
    pairs = zip(labels(variables), tags_of(variables), strict=True)
    return {name: tag for name, tag in pairs if tag is not None}


def _need_fit(plant: Plant, header: Header, cycle: Cycle, measured: Mapping[str, str]) -> None:
    if header.sample_time != plant.sample_time:
        raise InputError(
            f"its sample time is {header.sample_time:g} s, and the plant's is "
            f"{plant.sample_time:g} s. Use the plant file that it was run with."
        )
    for name, unit in header.units.items():
        if name in plant.variables and (expected := plant.variables[name].unit) not in ("", unit):
            raise InputError(
                f"it has {name} in {unit!r}, and the plant file has it in {expected!r}. Use the "
                "plant file that it was run with."
            )
    if cycle.measured and not cycle.rejected:
        for name in measured.keys() - cycle.measured.keys():
            raise InputError(f"it does not hold {name!r}. {suggest(name, cycle.measured)}")


def _frame(rows: Iterator[dict[str, Any]]) -> pl.DataFrame:
    parts = []
    while batch := list(islice(rows, _BATCH)):
        parts.append(pl.from_dicts(batch, infer_schema_length=None))
    return pl.concat(parts, how="diagonal_relaxed") if parts else pl.DataFrame()
