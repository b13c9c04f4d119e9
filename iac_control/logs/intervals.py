"""Tags whose samples describe an interval: cumulative meters, and interval-ending values.

Both are converted to samples that apply from their own time on, as all other tags do.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from iac_control.errors import InputError, at, suggest
from iac_control.logs.grid import usual_step
from iac_control.logs.meters import compute_rates
from iac_control.logs.names import places
from iac_control.logs.samples import Samples
from iac_control.logs.traces import Trace
from iac_control.plant.log_format import LogFormat, Meter

_MAX_STEP_RATIO = 1.5


def find_meter(form: LogFormat, tag: str) -> Meter | bool | None:
    """Return the `Meter` of `tag`, False if `form` says it is none, or None if it does not say."""
    names = list(form.cumulative)
    indices = places(tag, names)
    entry = form.cumulative[names[indices[0]]] if indices else None
    return Meter() if entry is True else entry


def is_interval_ending(form: LogFormat, tag: str, state_tags: Collection[str | None]) -> bool:
    """Return whether the values of `tag` apply to the interval before their timestamps."""
    if isinstance(form.interval_ending, list):
        return bool(places(tag, form.interval_ending))
    return form.interval_ending and tag not in state_tags


def convert_intervals(
    samples: Samples, form: LogFormat, sample_time: float, state_tags: Collection[str | None]
) -> Samples:
    """Return `samples` with meters as rates, and interval-ending values at their start times."""
    _check_tags(samples, form, state_tags)
    episodes = [
        replace(episode, traces=dict(episode.traces), conditions=dict(episode.conditions))
        for episode in samples.episodes
    ]
    faults = {tag: Counter(counts) for tag, counts in samples.faults.items()}
    for tables in ([e.traces for e in episodes], [e.conditions for e in episodes]):
        for tag in tables[0] if tables else ():
            meter, on_change = find_meter(form, tag), form.logs_on_change(tag)
            if not meter and not is_interval_ending(form, tag, state_tags):
                continue
            step = usual_step(traces[tag].time for traces in tables)
            step = sample_time if np.isnan(step) else step
            for traces in tables:
                if isinstance(meter, Meter):
                    max_interval = max(_MAX_STEP_RATIO * step, sample_time)
                    with at(f"{samples.sources}: tag {tag!r}"):
                        rates = compute_rates(
                            traces[tag], meter, max_interval, on_change, faults[tag]
                        )
                    traces[tag] = replace(rates, value=rates.value * (meter.per or sample_time))
                else:
                    traces[tag] = _move_to_starts(traces[tag], step)
    return replace(
        samples, episodes=episodes, faults={tag: dict(+counts) for tag, counts in faults.items()}
    )


def _move_to_starts(trace: Trace, step: float) -> Trace:
    """Stamp each value with the previous sample's time, or one `step` earlier after a gap."""
    if not len(trace.time):
        return trace
    previous = np.r_[-np.inf, trace.time[:-1]]
    follows = trace.time - previous <= _MAX_STEP_RATIO * step
    return replace(trace, time=np.where(follows, previous, trace.time - step))


def _check_tags(samples: Samples, form: LogFormat, state_tags: Collection[str | None]) -> None:
    known_tags = [*samples.faults, *samples.offered]
    listed = form.interval_ending if isinstance(form.interval_ending, list) else []
    for key, tags in (("cumulative", list(form.cumulative)), ("interval_ending", listed)):
        for tag in tags:
            if not places(tag, known_tags):
                raise InputError(f"log.{key}: there is no tag {tag!r}. {suggest(tag, known_tags)}")
    for tag in samples.faults:
        if find_meter(form, tag):
            if tag in form.keep:
                raise InputError(
                    f"log.keep: {tag!r} is in log.cumulative. Put the condition on another tag."
                )
        elif is_interval_ending(form, tag, state_tags):
            if tag in state_tags:
                raise InputError(
                    f"log.interval_ending: {tag!r} is a state, which is always read at its "
                    "timestamp. Remove it from the list."
                )
            if form.logs_on_change(tag):
                raise InputError(
                    f"log.interval_ending: {tag!r} is also in log.on_change, so the length of its "
                    "intervals is unknown. List each tag under only one of the two keys."
                )
