"""The report of a plant loop's journal: its state now, then what has happened."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from os import PathLike

import numpy as np

from iac_control.errors import InputError
from iac_control.logs.journal_format import Mode
from iac_control.logs.journals import read_cycles, read_journal
from iac_control.plant.spec import Plant
from iac_control.report.axes import count, duration, moment, number
from iac_control.report.health import Health, health_of, names_under
from iac_control.report.page import Charts, Figure, Page, Section, Table, Tone
from iac_control.report.timeline import Line, Timeline

_HEADLINES: dict[Mode, tuple[Tone, str]] = {
    Mode.ADVISORY: ("good", "Advising: the base controller runs the plant"),
    Mode.CONTROL: ("good", "In control of the plant"),
    Mode.FALLBACK: ("bad", "In trouble: following its last good plan"),
    Mode.HOLD: ("bad", "In trouble: holding the actions where they are"),
    Mode.SHED: ("bad", "Shed: the base controller has the plant until the loop is armed again"),
}
_MOVES: dict[str, Line] = {"applied": ("applied", "logged"), "advice": ("advised", "learned")}
_READINGS: dict[str, Line] = {
    "measured": ("measured", "logged"),
    "stood_in": ("predicted in its place", "start"),
}
_OWN: Line = ("", "learned")
_OFTEN = 0.01  # of the cycles


@dataclass(frozen=True)
class JournalReport:
    health: Health
    html: bytes


def journal_report(
    paths: Sequence[str | PathLike[str]], plant: Plant | None = None
) -> JournalReport:
    """`plant` adds units, limits and local time, which a journal does not hold."""
    source = ", ".join(map(str, paths))
    headers = [header for header, _ in islice(read_cycles(paths), 1)]
    if not headers:
        raise InputError(f"{source}: the journal holds no cycle yet. Let the loop run first.")
    if len(names := {h.plant for h in headers} | ({plant.name} if plant else set())) > 1:
        raise InputError(
            f"{source}: these are different plants, {' and '.join(map(repr, sorted(names)))}. "
            "Give one plant's journal and bundle."
        )
    cycles, zone = read_journal(paths), plant.timezone if plant else "UTC"
    health = health_of(headers[0].plant, cycles)
    draw = Timeline(cycles, plant)
    tone, headline = _HEADLINES[health.mode]
    worries = list(_worries(health))
    page = Page(
        plant=health.plant,
        subtitle=f"The plant loop from {moment(health.first, zone)} to {moment(health.last, zone)}"
        f", {zone}. A step is {duration(headers[0].sample_time)}.",
        tone="unsure" if worries and tone == "good" else tone,
        headline=headline,
        reasons=[
            f"This is its state in the journal's last cycle, at {moment(health.last, zone)}.",
            *(worries or ["No alarm stands, and trouble is rare or absent."]),
        ],
        figures=_figures(health),
        sections=[*_history(draw), _events(health, draw)],
    )
    return JournalReport(health, page.html())


def _worries(health: Health) -> Iterator[str]:
    if health.reason:
        yield f"The cause: {health.reason}"
    if health.standing:
        yield (
            f"A drift alarm stands for {', '.join(health.standing)}. The plant no longer behaves "
            "as in training: check its sensors, then train on this journal."
        )
    elif health.alarms:
        yield f"Drift alarms were raised, and have cleared, for {', '.join(health.alarms)}."
    for what, cycles in {
        "Trouble": health.troubled,
        "Late": health.late,
        "Missed": health.missed,
        "No plan kept every limit": health.statuses.get("relaxed", 0),
    }.items():
        if cycles > _OFTEN * health.cycles:
            yield f"{what}: {count(cycles, 'cycle')}."


def _figures(health: Health) -> list[Figure]:
    def share(cycles: int) -> str:
        """Never rounded to all or none."""
        exact = cycles / health.cycles
        return f"{exact if exact in (0, 1) else np.clip(exact, 0.001, 0.999):.1%}"

    figures = [
        Figure("Cycles", f"{health.cycles:,}", f"{health.late:,} late, {health.missed:,} missed"),
        Figure("In control", share(health.modes.get(Mode.CONTROL, 0)), "of the cycles"),
        Figure("Solved to optimality", share(health.statuses.get("optimal", 0)), "of the cycles"),
    ]
    if health.extra_cost is not None:
        note = "a step while advising, by the critic: an estimate, not a saving"
        figures.append(Figure("Cost of not taking the advice", number(health.extra_cost), note))
    return figures


def _history(draw: Timeline) -> list[Section]:
    watched = [
        *(
            draw.chart(
                f"Drift of {name}", "as a share of its limit", {f"drift.{name}": _OWN}, [1.0]
            )
            for name in names_under(draw.cycles, "drift")
        ),
        draw.chart("Cost a step", "as the plant reported it", {"cost": _OWN}),
        draw.chart("Cost to go", "by the critic", {"cost_to_go": _OWN}),
        draw.chart("Cost of not taking the advice", "by the critic", {"extra_cost": _OWN}),
    ]
    return [
        Section("Moves", [Charts.of([draw.modes()]), Charts.of(draw.variables(_MOVES))]),
        Section("Measurements", [Charts.of(draw.variables(_READINGS))]),
        Section(
            "Drift and cost",
            [
                "An alarm stands while an error is above the limit that training set for it. To "
                "compare costs fairly, run iac-control evaluate on this journal.",
                Charts.of(chart for chart in watched if chart.series),
            ],
        ),
    ]


def _events(health: Health, draw: Timeline) -> Section:
    tables = {
        "Mode": health.modes,
        "Solve": health.statuses,
        "Trouble": health.troubles,
        "Rejected measurement": health.rejected,
        "Drift alarm": health.alarms,
        "Bundle": health.bundles,
    }
    rows = [[kind, text, f"{n:,}"] for kind, table in tables.items() for text, n in table.items()]
    timing = draw.chart("Time taken", "seconds a cycle", {"seconds": _OWN})
    return Section("Events", [Table(["", "", "Cycles"], rows, words=2), Charts([timing])])
