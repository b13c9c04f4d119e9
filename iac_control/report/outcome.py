"""The verdict, the costs behind it, and the replay that they come from."""

from collections.abc import Iterator

import numpy as np

from iac_control.logs.log import Log
from iac_control.plant.spec import Plant
from iac_control.report.axes import Axis, calendar, count, duration, linear, moment, number
from iac_control.report.chart import Chart, Colour, Series, plot
from iac_control.report.evidence import Trajectories
from iac_control.report.page import Charts, Figure, Section, Table, Tone, entries
from iac_control.store.verdict import Decision, Interval, Replayed

HEADLINES: dict[Decision, tuple[Tone, str]] = {
    Decision.DEPLOY: ("good", "Deploy: in replay, this controller beats the logged one"),
    Decision.NOT_SHOWN: ("unsure", "Not shown to be better: keep the present controller"),
    Decision.DO_NOT_DEPLOY: ("bad", "Do not deploy: this controller does worse in replay"),
}
_SHOWN_STEPS = 168


def figures(replay: Replayed, plant: Plant, decision: Decision) -> list[Figure]:
    logged, learned, gain = replay.logged, replay.learned, replay.gain_over_logged
    span = duration(replay.steps * plant.sample_time)
    saved = "Saved a step" + ", unproven" * (decision != Decision.DEPLOY and gain.mean > 0)
    return [
        Figure("Cost a step", f"{number(logged.cost)} → {number(learned.cost)}", "logged → new"),
        Figure(saved, number(gain.mean), f"95% interval: {_ends(gain)}"),
        Figure(
            "Steps that break a limit",
            f"{logged.violations:.1%} → {learned.violations:.1%}",
            "logged → new",
        ),
        Figure("Judged on", span, count(replay.blocks, "independent block")),
    ]


def cost_section(replay: Replayed) -> Section:
    others = {
        "logged controller": (replay.logged, replay.gain_over_logged),
        "starting point": (replay.start, replay.gain_over_start),
    }
    rows = [
        [name, number(other.cost, 4), f"{other.violations:.1%}", number(gain.mean), _ends(gain)]
        for name, (other, gain) in others.items()
    ]
    own = replay.learned
    return Section(
        "Cost",
        [
            "Three controllers met the same held-out disturbances. The starting point is the plant "
            "file's MPC with its model fitted. A saving allows for what is left in storage, so it "
            "is not quite the difference of the costs. It counts only if its whole interval lies "
            "above zero.",
            Table(
                ["", "Cost a step", "Limits broken", "The new one saves", "95% interval"],
                [*rows, ["new controller", number(own.cost, 4), f"{own.violations:.1%}", "", ""]],
            ),
            Charts([_savings({f"against the {n}": gain for n, (_, gain) in others.items()})]),
        ],
    )


def _ends(gain: Interval) -> str:
    return "too little data" if gain.low is None else f"{number(gain.low)} to {number(gain.high)}"


def _savings(gains: dict[str, Interval]) -> Chart:
    series, ticks = [], {}
    for place, (name, gain) in enumerate(gains.items()):
        ticks[float(-place)] = name
        colour: Colour = "learned" if gain.low is not None and gain.low > 0 else "logged"
        colour = "warning" if gain.high is not None and gain.high < 0 else colour
        if gain.low is not None:
            series.append(Series("", colour, np.r_[gain.low, gain.high], np.full(2, -place), "bar"))
        series.append(Series("", colour, np.r_[gain.mean], np.r_[-place], "dots"))
    values = np.concatenate([[0.0], *(one.x for one in series)])
    margin = np.ptp(values) / 8
    x = linear(values.min() - margin, values.max() + margin, most=10)
    y = Axis(0.3 - len(gains), 0.7, ticks)
    return Chart(
        "Saved a step",
        "with its 95% interval; left of zero, the new one costs more",
        x,
        y,
        series,
        wide=True,
    )


def trajectory_section(plant: Plant, log: Log, replayed: Trajectories) -> Section:
    """The start of the replay, whatever it looks like: nothing is picked for show."""
    rows = replayed.rows[:_SHOWN_STEPS]
    far = np.flatnonzero(log.time[rows] - log.time[rows[0]] > 2 * _SHOWN_STEPS * plant.sample_time)
    back = np.flatnonzero(np.diff(log.time[rows]) <= 0) + 1
    rows = rows[: min([len(rows), *far[:1], *back[:1]])]
    return Section(
        "Trajectories",
        [
            f"What the plant did, and what the model says that it would have done under the new "
            f"controller: the first {len(rows):,} of the {len(replayed.rows):,} steps judged, from "
            f"{moment(log.time[rows[0]], plant.timezone)}. After a gap, replay starts again from "
            "the logged state.",
            Charts.of(_trajectories(plant, log, replayed, rows)),
        ],
    )


def _trajectories(
    plant: Plant, log: Log, replayed: Trajectories, rows: np.ndarray
) -> Iterator[Chart]:
    # Each unbroken span gains a point at its start or end, and then a NaN that breaks the line.
    spans = np.split(np.arange(len(rows)), np.flatnonzero(np.diff(rows) != 1) + 1)
    times = np.concatenate([log.time[np.r_[rows[s], [rows[s[-1]] + 1] * 2]] for s in spans])
    x = calendar(times[0], times[-1], plant.timezone)
    for column, entry in enumerate(entries(plant.states)):
        first = log.states[rows, column]
        series = [
            Series(
                label,
                colour,
                times,
                np.concatenate([np.r_[first[s[0]], y[s], np.nan] for s in spans]),
            )
            for label, colour, y in _pair(log.states[rows + 1], replayed.states, column)
        ]
        yield plot(entry.label, entry.note, x, series, limits=entry.limits, wide=True)
    for column, entry in enumerate(entries(plant.actions)):
        series = [
            Series(
                label,
                colour,
                times,
                np.concatenate([np.r_[y[s], y[s[-1]], np.nan] for s in spans]),
                "steps",
            )
            for label, colour, y in _pair(log.actions[rows], replayed.moves, column)
        ]
        yield plot(entry.label, entry.note, x, series, limits=entry.limits, wide=True)


def _pair(logged: np.ndarray, new: np.ndarray, column: int) -> list[tuple[str, Colour, np.ndarray]]:
    return [("logged", "logged", logged[:, column]), ("new, in replay", "learned", new[:, column])]
