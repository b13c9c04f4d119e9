"""Detection of unusually long intervals without samples, and of isolated timestamps."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from iac_control.logs.findings import Finding, Kind, spell
from iac_control.logs.grid import JITTER
from iac_control.logs.samples import Episode, Samples
from iac_control.logs.times import show
from iac_control.plant.spec import Plant

_SILENCE_RATIO = 10
_MIN_OUTAGE_SAMPLES = 30
_USUAL_QUANTILE = 0.95
_MIN_EXCLUDED_INTERVALS = 3
_MAX_LISTED_TIMES = 3


@dataclass(frozen=True)
class Activity:
    """When the logger wrote rows during one episode. All times are in seconds."""

    spans: np.ndarray
    """The first and last time of each period between outages, of shape (span_count, 2)."""
    isolated_times: np.ndarray
    """Timestamps that only outages adjoin. They are in no span."""

    def contains(self, instants: np.ndarray, sample_time: float) -> np.ndarray:
        """Return whether each of `instants` lies in a span, within the tolerance for jitter."""
        tolerance = JITTER * sample_time
        indices = np.searchsorted(self.spans[:, 0] - tolerance, instants, side="right") - 1
        return (indices >= 0) & (instants <= self.spans[indices, 1] + tolerance)


def estimate_usual_silence(times: Iterable[np.ndarray]) -> float:
    """Return a high quantile of the intervals within the ascending arrays in `times`.

    The few longest intervals never count, so that outages do not hide each other in a short log.
    The result is infinite if there is no interval.
    """
    intervals = np.concatenate([np.diff(time) for time in times])
    intervals = intervals[intervals > 0]
    if not len(intervals):
        return np.inf
    last = len(intervals) - 1
    rank = max(min(int(_USUAL_QUANTILE * last), last - _MIN_EXCLUDED_INTERVALS), last // 2)
    return float(np.partition(intervals, rank)[rank])


def estimate_max_silence(times: Iterable[np.ndarray], sample_time: float) -> float:
    """Return the longest silence, in seconds, that is ordinary for on-change samples at `times`.

    A burst of samples within one `sample_time` counts as one sample.
    """
    periods = (np.floor(time / sample_time) for time in times)
    return _SILENCE_RATIO * sample_time * estimate_usual_silence(periods)


def find_activity(plant: Plant, episode: Episode) -> Activity:
    """Split `episode` at each outage: an unusual silence of all tags that exceeds `log.hold`."""
    times, sample_time = episode.row_times, plant.sample_time
    if not len(times):
        return Activity(np.array([[-np.inf, np.inf]]), times)
    max_silence = max(
        estimate_max_silence([times], sample_time),
        _MIN_OUTAGE_SAMPLES * sample_time,
        plant.log.hold or 0,
    )
    outages = np.flatnonzero(np.diff(times) > max_silence)
    spans = np.column_stack([times[np.r_[0, outages + 1]], times[np.r_[outages, -1]]])
    isolated = spans[:, 1] - spans[:, 0] < sample_time / 2
    if isolated.all():
        return Activity(spans, np.empty(0))
    return Activity(spans[~isolated], spans[isolated, 0])


def find_silence_findings(plant: Plant, samples: Samples) -> Iterator[Finding]:
    """Report isolated timestamps, and the outages of a log that has on-change tags."""
    activities = [find_activity(plant, episode) for episode in samples.episodes]
    if isolated := [time for activity in activities for time in activity.isolated_times]:
        listed = ", ".join(map(show, isolated[:_MAX_LISTED_TIMES]))
        yield Finding(
            kind=Kind.TIMESTAMP,
            subject="the log",
            fault=f"{len(isolated):,} timestamp(s) lie far from all others: {listed}.",
            remedy="No transition is made there. Correct each timestamp that is wrong.",
        )
    outages = [
        (end, start)
        for activity in activities
        for end, start in zip(activity.spans[:-1, 1], activity.spans[1:, 0], strict=True)
    ]
    if outages and plant.log.on_change:
        start, end = max(outages, key=lambda outage: outage[1] - outage[0])
        yield Finding(
            kind=Kind.GAPS,
            subject="the log",
            fault=f"all tags are silent for unusually long {len(outages):,} time(s); the longest "
            f"silence is {spell(end - start)}, from {show(start)} to {show(end)}.",
            remedy="No value is held through it. If the plant was steady and the logger was "
            "running, set log.hold to a longer duration.",
        )
