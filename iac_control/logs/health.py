"""Faults of the logs themselves: missing, constant and frozen tags, gaps and broken limits."""

import json
from collections.abc import Iterator, Sequence

import numpy as np

from iac_control.errors import InputError, suggest
from iac_control.logs.alignment import FILLED_NOTE, plant_tags, tags_of
from iac_control.logs.findings import Coverage, Finding, Kind, spell
from iac_control.logs.intervals import find_meter
from iac_control.logs.journals import is_journal
from iac_control.logs.log import Log
from iac_control.logs.meters import is_cumulative
from iac_control.logs.reading import listed
from iac_control.logs.samples import Samples, gather
from iac_control.logs.silences import find_silence_findings
from iac_control.logs.tables import Source
from iac_control.logs.times import show
from iac_control.plant.spec import Plant, labels, stacked

_MUCH_MISSING = 0.01
_FROZEN_SAMPLES, _FROZEN_RATIO = 30, 10  # at least so long, and so many times a long pause
_LITTLE_COVERED = 0.95
_ROUNDING = 1e-3  # of the logged range
_MOST_UNUSED = 200
_LIMIT_REMEDIES = {
    "states": "The MPC will work hard to keep this limit: check it, and the unit.",
    "actions": "The MPC will never do so: check the limit, and the unit.",
    "signals": "Profile forecasts are cut off at this limit: check it, and the unit.",
}


def tag_findings(plant: Plant, samples: Samples) -> list[Finding]:
    """What is wrong with each of the plant's tags, however unfit for training the logs are."""
    return [
        *samples.findings,
        *find_silence_findings(plant, samples),
        *(finding for tag in plant_tags(plant) for finding in _about_tag(plant, samples, tag)),
    ]


def _about_tag(plant: Plant, samples: Samples, tag: str) -> Iterator[Finding]:
    def finding(kind: Kind, fault: str, remedy: str) -> Finding:
        return Finding(kind=kind, subject=tag, fault=fault, remedy=remedy)

    if tag in samples.absent:
        yield finding(Kind.MISSING, "no log has this tag.", suggest(tag, samples.offered))
        return
    usable, missing = _usable(samples, tag)
    if missing:
        remedy = "Rows without it are left out: export it again, or take it out of the plant."
        yield finding(Kind.MISSING, f"{missing}.", remedy)
    traces = [episode.traces[tag] for episode in samples.episodes if not episode.journalled]
    if find_meter(plant.log, tag) is None and is_cumulative(traces):
        fault = "apart from any resets it only rises, as a cumulative meter does."
        remedy = (
            f"Set log.cumulative = {{ {json.dumps(tag, ensure_ascii=False)} = true }} to use its "
            "increase per sample, or set that entry to false to use its values as they are."
        )
        yield finding(Kind.CUMULATIVE, fault, remedy)
    is_action = tag in tags_of(plant.actions)
    if _constant(usable) and is_action:
        remedy = (
            "The log cannot show what it does: log some steps in it, or take it out of the plant."
        )
        yield finding(Kind.NEVER_MOVES, f"this action never moves from {usable[0]:g}.", remedy)
    elif _constant(usable):
        remedy = "Check the sensor and the export; a true constant belongs in [constants]."
        yield finding(Kind.CONSTANT, f"it is constant at {usable[0]:g}.", remedy)
    elif not is_action and not plant.log.logs_on_change(tag) and (frozen := _frozen(usable)):
        remedy = "If the sensor or the logger had failed, cut that span from the log."
        yield finding(Kind.FROZEN, frozen, remedy)


def _usable(samples: Samples, tag: str) -> tuple[np.ndarray, str]:
    """A tag's usable values, and what to say if many are not."""
    values = samples.values(tag) if samples.episodes else np.empty(0)
    usable = values[~np.isnan(values)]
    if not len(usable):
        return usable, "it has no usable value"
    if (bad := len(values) - len(usable)) > _MUCH_MISSING * len(values):
        return usable, f"it is missing or bad in {bad:,} of {len(values):,} samples"
    return usable, ""


def _constant(values: np.ndarray) -> bool:
    return len(values) > 1 and values.min() == values.max()


def _frozen(values: np.ndarray) -> str:
    """A pause far longer than the tag's others. Resting at zero or at an extreme is no fault."""
    starts = np.flatnonzero(np.diff(values, prepend=np.nan))
    lengths = np.diff(starts, append=len(values))
    if len(starts) < _FROZEN_SAMPLES or lengths.max() < _FROZEN_SAMPLES:
        return ""
    levels = values[starts]
    suspect = lengths * ~np.isin(levels, [0, levels.min(), levels.max()])
    longest = int(np.argmax(suspect))
    if suspect[longest] < max(_FROZEN_SAMPLES, _FROZEN_RATIO * np.quantile(lengths, 0.95)):
        return ""
    return (
        f"it is frozen at {levels[longest]:g} for {lengths[longest]:,} samples, "
        f"from its sample {starts[longest] + 1:,} on."
    )


def unused_findings(
    plant: Plant, offered: list[str], sources: Source | Sequence[Source]
) -> list[Finding]:
    """A word on each constant or missing tag that the plant file does not use."""
    used = {tag.strip().casefold() for tag in [*plant_tags(plant), *plant.log.keep]}
    tags = [tag for tag in offered if tag.strip().casefold() not in used][:_MOST_UNUSED]
    if not tags:
        return []
    form = plant.log.model_copy(update={"on_change": False, "keep": {}})
    try:
        logs = [source for source in listed(sources) if not is_journal(source)]
        samples = gather(logs, tags, form, plant.timezone)
    except InputError as error:
        fault = f"they were not examined ({error})"
        return [Finding(kind=Kind.UNUSED, subject="other tags", fault=fault, remedy="")]
    findings = []
    for tag in tags:
        usable, missing = _usable(samples, tag)
        constant = f"it is constant at {usable[0]:g}" if _constant(usable) else ""
        if faults := [fault for fault in (missing, constant) if fault]:
            fault = f"{', and '.join(faults)}."
            findings.append(Finding(kind=Kind.UNUSED, subject=tag, fault=fault, remedy=""))
    return findings


def coverage(plant: Plant, log: Log) -> Coverage:
    transitions = int(log.linked.sum())
    covered = transitions * plant.sample_time
    seconds = covered + float(_gaps(plant, log).sum())
    return Coverage(
        transitions=transitions,
        trajectories=len(log) - transitions,
        seconds=seconds,
        share=covered / seconds,
    )


def _gaps(plant: Plant, log: Log) -> np.ndarray:
    """The seconds between trajectories. Where there are episodes, only the short breaks count."""
    cuts = np.flatnonzero(~log.linked[:-1])
    gaps = log.time[cuts + 1] - log.time[cuts]
    episodic = plant.log.episode is not None or plant.log.episode_per_file
    return gaps[(gaps > 0) & (gaps < (10 * plant.sample_time if episodic else np.inf))]


def log_findings(plant: Plant, log: Log) -> list[Finding]:
    """Gaps, and limits that the logged controller did not keep."""
    findings, gaps, share = (
        list(_broken_limits(plant, log)),
        _gaps(plant, log),
        coverage(plant, log).share,
    )
    if share < _LITTLE_COVERED:
        fault = (
            f"{len(gaps):,} gap(s) take {1 - share:.0%} of its time; the longest is "
            f"{spell(gaps.max())}."
        )
        remedy = "Nothing is learned across a gap. For tags logged on change, set log.on_change."
        findings.insert(0, Finding(kind=Kind.GAPS, subject="the log", fault=fault, remedy=remedy))
    if log.filled.mean() > _MUCH_MISSING:
        tags = [tag for tag in plant_tags(plant) if f"{tag}: {FILLED_NOTE}" in log.notes]
        fault = (
            f"in {log.filled.sum():,} of {len(log):,} rows, from {show(log.time[log.filled][0])} "
            "on, the value is held across an unusually long gap in its samples."
        )
        remedy = "These rows are no evidence. If the sensor was offline, limit log.hold."
        findings.append(
            Finding(kind=Kind.GAPS, subject=", ".join(tags), fault=fault, remedy=remedy)
        )
    return findings


def _broken_limits(plant: Plant, log: Log) -> Iterator[Finding]:
    for group, remedy in _LIMIT_REMEDIES.items():
        variables, values = getattr(plant, group), getattr(log, group)
        slacks = _ROUNDING * (np.fmax.reduce(values) - np.fmin.reduce(values))
        for key, sign in (("min", -1), ("max", 1), ("rate", 1))[: 2 + (group == "actions")]:
            limits = stacked(variables, key)
            for column in np.flatnonzero(np.isfinite(limits)):
                series = values[:, column]
                series = np.abs(np.diff(series))[log.linked[:-1]] if key == "rate" else series
                beyond = series[sign * (series - limits[column]) > slacks[column]]
                if len(beyond):
                    yield Finding(
                        kind=Kind.LIMIT,
                        subject=labels(variables)[column],
                        fault=f"it passes its `{key}` of {limits[column]:g} in {len(beyond):,} "
                        f"row(s), as far as {sign * np.max(sign * beyond):g}.",
                        remedy=remedy,
                    )
