"""What the log holds, and whether the new controller stays on that ground."""

from collections.abc import Iterator

import numpy as np

from iac_control.logs.findings import Kind
from iac_control.model.findings import Checkup
from iac_control.plant.spec import Plant
from iac_control.report.axes import count, duration, linear, moment
from iac_control.report.chart import Chart, Colour, held, plot
from iac_control.report.evidence import Evidence
from iac_control.report.page import Charts, Entry, Notes, Section, Table, entries

_PARTS = ("learning", "choosing when to stop", "judging")
Key = tuple[str, Colour]
_FITTED: Key = ("logged, in the fitted part", "logged")
_JUDGED: Key = ("logged, in the judged part", "start")
_REPLAYED: Key = ("new, in replay", "learned")
_SAMPLE, _BINS = 20_000, 24
_ROUNDING = 0.01  # of the logged range


def data_section(plant: Plant, evidence: Evidence, checkup: Checkup) -> Section:
    log, coverage = evidence.log, checkup.coverage
    covered = (
        f"Its rows fill {coverage.share:.0%} of {duration(coverage.seconds)}. " if coverage else ""
    )
    parts = [
        [use, *(moment(log.time[row], plant.timezone) for row in rows[[0, -1]]), f"{len(rows):,}"]
        for use, rows in zip(_PARTS, evidence.parts, strict=True)
    ]
    return Section(
        "Data",
        [
            f"The log has {len(log):,} rows in {count(int(np.sum(~log.linked)), 'unbroken span')}. "
            f"{covered}The part for judging had no share in fitting or tuning.",
            Notes([str(found) for found in checkup.findings if found.kind != Kind.UNUSED]),
            Table(["Used for", "From", "To", "Steps"], parts, words=3),
            Table(["In reading", "Count"], [[cause, f"{n:,}"] for cause, n in log.notes.items()]),
            "Where each variable lay while the model was fitted, and where it lies in the judged "
            "part. Beyond the logged range, the model is untested.",
            Charts.of(_histograms(plant, evidence)),
        ],
    )


def _histograms(plant: Plant, evidence: Evidence) -> Iterator[Chart]:
    log, replayed, (*fitted, judged) = evidence.log, evidence.replayed, evidence.parts
    seen, judged = (rows[:: -(-len(rows) // _SAMPLE)] for rows in (np.concatenate(fitted), judged))
    later = {"states": replayed.states, "actions": replayed.moves} if replayed else {}
    for group in ("states", "actions", "signals"):
        logged = getattr(log, group)
        name = _REPLAYED if group in later else _JUDGED
        before, after = logged[seen], later.get(group, logged[judged])
        for column, entry in enumerate(entries(getattr(plant, group))):
            if np.isfinite(before[:, column]).all():  # a state that is not measured has no log
                yield _histogram(entry, before[:, column], after[:, column], name)


def _histogram(entry: Entry, seen: np.ndarray, new: np.ndarray, name: Key) -> Chart:
    low, high = seen.min(), seen.max()
    span = high - low or abs(high) or 1.0
    outside = np.mean(~(np.abs(new - new.clip(low, high)) <= _ROUNDING * span))
    new = np.nan_to_num(new, nan=np.inf).clip(low - 3 * span, high + 3 * span)
    x = linear(min(low, new.min()), max(high, new.max()), entry.unit, most=5)
    edges = np.linspace(x.low, x.high, _BINS + 1)
    series = [
        held(*key, edges, 100 * np.histogram(values, edges)[0] / len(values), area=True)
        for key, values in zip([_FITTED, name], (seen, new), strict=True)
    ]
    note = f"{outside:.0%} beyond the logged range" * bool(outside >= 0.005)
    return plot(entry.label, note, x, series, from_zero=True, suffix="%")
