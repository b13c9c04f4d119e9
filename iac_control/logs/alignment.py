"""Laying each tag's samples on the plant's sample grid."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from itertools import groupby, pairwise

import numpy as np

from iac_control.errors import InputError, at, suggest
from iac_control.logs.extraction import MAX_VALUES
from iac_control.logs.grid import JITTER, Grid, fixed_grid, keeps_pace, paced_grid, usual_step
from iac_control.logs.holding import Rule, read
from iac_control.logs.intervals import find_meter, is_interval_ending
from iac_control.logs.log import Log
from iac_control.logs.samples import Episode, Samples
from iac_control.logs.silences import estimate_max_silence, estimate_usual_silence, find_activity
from iac_control.logs.traces import Trace
from iac_control.plant.log_format import LogFormat
from iac_control.plant.spec import Plant
from iac_control.plant.variables import Logged

FILLED_NOTE = "held across a gap in its samples"
AVERAGED_NOTE = "averaged over a sample time"


def tags_of(variables: Mapping[str, Logged]) -> list[str | None]:
    """The tag of each entry of `variables`, or None for one that is not measured."""
    return [
        tag if getattr(variable, "measured", True) else None
        for name, variable in variables.items()
        for tag in variable.columns(name)
    ]


def plant_tags(plant: Plant) -> list[str]:
    """The tags that a plant's logs must hold, states first."""
    tags = [*tags_of({**plant.states, **plant.actions, **plant.signals}), plant.cost.column]
    return list(dict.fromkeys(tag for tag in tags if tag is not None))


def align(plant: Plant, samples: Samples) -> Log:
    """The transitions in `samples`."""
    with at(samples.sources):
        _require_every_tag(plant, samples)
        notes = Counter(samples.notes)
        for tag, faults in samples.faults.items():
            notes.update({f"{tag}: {cause}": count for cause, count in faults.items()})
        parts = []
        for journalled, episodes in groupby(samples.episodes, lambda episode: episode.journalled):
            own = plant.model_copy(update={"log": LogFormat()}) if journalled else plant
            rules, pacer = _rules(own, alike := replace(samples, episodes=list(episodes)))
            parts += [_rows(own, e, _grid(own, e, pacer), rules, notes) for e in alike.episodes]
        log = _joined(parts, dict(+notes))
        if not log.linked.any():
            causes = "; ".join(f"{cause} ({n:,})" for cause, n in (+notes).most_common(4))
            raise InputError(
                f"no two usable rows are one sample of {plant.sample_time:g} s apart, so the log "
                f"has no transition. {causes and f'Counted: {causes}. '}Check `sample_time` and "
                "the [log] table, or export a longer log."
            )
        return log


def _require_every_tag(plant: Plant, samples: Samples) -> None:
    for tag in samples.absent:
        others = ", ".join(map(repr, samples.absent[1:6]))
        raise InputError(
            f"no {'tag' if plant.log.tag else 'column'} {tag!r}{others and f' (nor {others})'}. "
            f"{suggest(tag, samples.offered)} Name a variable's column in its `tag`"
            + ("." if plant.log.tag else "; for a row per sample, set log.tag and log.value.")
        )
    for tag, faults in samples.faults.items():
        holding = (e for e in samples.episodes if tag in e.traces or tag in e.conditions)
        if all(np.isnan(_trace(episode, tag).value).all() for episode in holding):
            causes = ", ".join(f"{cause} ({count:,})" for cause, count in faults.items())
            raise InputError(
                f"tag {tag!r} has no usable value: {causes or 'it is empty'}. Check log.words "
                "and log.good, or leave it out of the plant."
            )


def _trace(episode: Episode, tag: str) -> Trace:
    return episode.traces.get(tag) or episode.conditions[tag]


def _rules(plant: Plant, samples: Samples) -> tuple[dict[str, Rule], str | None]:
    """How to hold each tag, and the tag whose samples are the log's rows, if one is."""
    form, rules, pacer = plant.log, {}, None
    states = [tag for tag in tags_of(plant.states) if tag]
    for tag in [*plant_tags(plant), *form.keep]:
        times = [_trace(episode, tag).time for episode in samples.episodes]
        step, on_change = usual_step(times), form.logs_on_change(tag)
        if tag == plant.cost.column:  # each step has a cost of its own
            step = min(step, plant.sample_time)
        rules[tag] = Rule.choose(step, plant.sample_time, on_change, form.hold)
        if tag not in states:
            continue
        if on_change:
            max_silence = estimate_max_silence(times, plant.sample_time)
        else:
            max_silence = max(1.5 * estimate_usual_silence(times), plant.sample_time)
        rules[tag] = replace(rules[tag], max_silence=max_silence)
        if on_change:
            continue
        if not pacer and keeps_pace(times, plant.sample_time):
            pacer = tag
        elif step > (1 + JITTER) * plant.sample_time:
            raise InputError(
                f"the state {tag!r} is logged every {step:g} s, but `sample_time` is "
                f"{plant.sample_time:g} s. Make it {step:g} s or longer, or set log.on_change "
                "if the tag is logged only when it changes."
            )
    return rules, pacer


def _grid(plant: Plant, episode: Episode, pacer: str | None) -> Grid:
    traces = [trace for trace in episode.traces.values() if len(trace.time)]
    empty_grid = Grid(np.empty(0), np.empty(0), np.empty(0, bool))
    if not traces:
        return empty_grid
    activity = find_activity(plant, episode)
    if pacer and len(stamps := episode.traces[pacer].time):
        stamps = stamps[activity.contains(stamps, plant.sample_time)]
        return paced_grid(stamps, plant.sample_time, plant.timezone) if len(stamps) else empty_grid
    start, end = min(trace.time[0] for trace in traces), max(trace.ends[-1] for trace in traces)
    spans = activity.spans[(activity.spans[:, 1] >= start) & (activity.spans[:, 0] <= end)]
    if not len(spans):
        return empty_grid
    most = MAX_VALUES // max(len(traces), 20)
    return fixed_grid(
        traces[0].time, spans.clip(start, end), plant.sample_time, plant.timezone, most
    )


def _rows(
    plant: Plant, episode: Episode, grid: Grid, rules: Mapping[str, Rule], notes: Counter[str]
) -> Log:
    """One episode's usable rows. Each that is left out is counted once, for its first cause."""
    usable, linked = np.ones(len(grid.time), bool), grid.linked.copy()
    filled, state_tags = np.zeros(len(grid.time), bool), tags_of(plant.states)
    notes["gaps between rows"] += int(np.count_nonzero(~linked[:-1]))
    notes["rows dropped: between two samples"] += grid.skipped

    def drop(where: np.ndarray, cause: str) -> None:
        notes[f"rows dropped: {cause}"] += int(np.count_nonzero(usable & where))
        usable[where] = False

    def cut(where: np.ndarray, cause: str) -> None:
        notes[f"transitions dropped: {cause}"] += int(np.count_nonzero(usable & linked & where))
        linked[where] = False

    def block(tags: list[str | None], applied: bool) -> np.ndarray:
        """States and signals at each instant, or what was `applied` from each to the next."""
        columns = np.full((len(tags), len(usable)), np.nan)
        for column, tag in zip(columns, tags, strict=True):
            if tag is None:
                continue
            is_interval = bool(find_meter(plant.log, tag)) or is_interval_ending(
                plant.log, tag, state_tags
            )
            reading = read(episode.traces[tag], grid, rules[tag], applied or is_interval)
            if is_interval and tag in state_tags:  # a state is known only from the past interval
                column[1:] = np.where(grid.linked, reading.mean, np.nan)[:-1]
                drop(np.isnan(column), f"no meter readings of {tag} over the previous sample time")
                filled[1:] |= reading.filled[:-1]
                continue
            column[:] = reading.mean
            lose = cut if applied else drop
            lose(reading.silent, f"no recent sample of {tag}")
            lose(np.isnan(column), f"bad value of {tag}")
            notes[f"{tag}: held from an earlier sample"] += int(
                np.count_nonzero(reading.held & usable)
            )
            if not applied:
                filled[reading.filled] = True
                notes[f"{tag}: {FILLED_NOTE}"] += int(np.count_nonzero(reading.filled & usable))
            averaged = np.abs(reading.mean - reading.value) > 0 if applied else False
            notes[f"{tag}: {AVERAGED_NOTE}"] += int(np.count_nonzero(averaged))
        return columns.T

    for tag, trace in episode.conditions.items():
        met = read(trace, grid, rules[tag], averaged=True)
        drop(met.value != 1, f"log.keep is not met by {tag}")
        cut(~(met.mean > 1 - 1e-9), f"log.keep is not met by {tag}")
    states, signals = block(tags_of(plant.states), False), block(tags_of(plant.signals), False)
    actions = block(tags_of(plant.actions), True)
    cost = block([plant.cost.column], True)[:, 0] if plant.cost.column else None
    log = Log(grid.time, states, actions, signals, linked, cost, filled=filled)
    return log if usable.all() else log.take(np.flatnonzero(usable))


def _joined(parts: list[Log], notes: dict[str, int]) -> Log:
    """Episodes one after another: in the order of time, unless their times overlap."""
    filled = [part for part in parts if len(part)] or parts[:1]
    by_time = sorted(filled, key=lambda part: part.time[:1].tolist())
    if all(early.time[-1] <= late.time[0] for early, late in pairwise(by_time)):
        filled = by_time

    def stack(key: str) -> np.ndarray:
        blocks = [getattr(part, key) for part in filled]
        return np.ascontiguousarray(blocks[0]) if len(blocks) == 1 else np.concatenate(blocks)

    cost = None if filled[0].cost is None else stack("cost")
    return Log(
        stack("time"),
        stack("states"),
        stack("actions"),
        stack("signals"),
        stack("linked"),
        cost,
        notes,
        stack("filled"),
    )
