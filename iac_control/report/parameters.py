"""What each parameter became: a row for a number, a curve for one that varies."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from iac_control.plant.design import Design
from iac_control.plant.fields import DAY, WEEK
from iac_control.plant.spec import Plant
from iac_control.report.axes import Axis, elapsed, linear, number
from iac_control.report.chart import Chart, held, plot
from iac_control.report.page import MOST_ROWS, Charts, Notes, Section, Table
from iac_control.stacks.arrays import entry_name

_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")


def parameter_section(design: Design, start: Design, undetermined: list[str]) -> Section:
    names = ", ".join(undetermined[:30]) + " and others" * (len(undetermined) > 30)
    rows = list(islice(_rows(design, start), MOST_ROWS + 1))
    return Section(
        "Parameters",
        [
            "These are tuned for what the plant really pays, so a learned price or target need "
            "not be the physical one. parameters.csv in the bundle lists every number."
            if design.values
            else "The plant file has no parameters to learn.",
            Charts.of(_curves(design, start)),
            Table(
                ["Parameter", "Unit", "Note", "Plant file", "Starting point", "Learned"], rows, 3
            ),
            Notes([f"The log does not determine {names}."] * bool(undetermined)),
        ],
    )


def _rows(design: Design, start: Design) -> Iterator[list[str]]:
    for name, parameter in design.plant.parameters.items():
        value = design.values[name]
        lower, upper = parameter.limits(value.shape)
        stages = design.plant.initial(name), start.values[name], value
        for index in np.ndindex(value.shape) if parameter.vary == "constant" else ():
            notes = {
                "fitted to the log": name in design.fit.identified,
                "at its min": value[index] <= lower[index],
                "at its max": value[index] >= upper[index],
            }
            note = ", ".join(text for text, holds in notes.items() if holds)
            yield [
                entry_name(name, index),
                parameter.unit,
                note,
                *(number(s.item(index), 4) for s in stages),
            ]


def _curves(design: Design, start: Design) -> Iterator[Chart]:
    plant = design.plant
    varying = {name: entry for name, entry in plant.parameters.items() if entry.vary != "constant"}
    few = sum(design.values[name][0].size for name in varying) <= 2
    for name, parameter in varying.items():
        value = design.values[name]
        x = _slots(plant, parameter.period)
        edges, bounds = np.linspace(0, x.high, len(value) + 1), parameter.limits(value.shape)
        for index in np.ndindex(value.shape[1:]):
            entry = (slice(None), *index)
            series = [
                held("starting point", "start", edges, start.values[name][entry]),
                held("learned", "learned", edges, value[entry]),
            ]
            limits = [side[entry][0] for side in bounds if np.all(side[entry] == side[entry][0])]
            yield plot(entry_name(name, index), parameter.unit, x, series, limits=limits, wide=few)


def _slots(plant: Plant, period: float | None) -> Axis:
    if period is None:
        return linear(0, plant.mpc.horizon, "step of the plan", whole=True)
    if period == WEEK:
        return Axis(0, 7, {float(n): day for n, day in enumerate(_WEEKDAYS)}, plant.timezone)
    if period == DAY:
        hours = {float(hour): f"{hour:02}:00" for hour in range(0, 25, 4)}
        return Axis(0, 24, hours, f"time of day, {plant.timezone}")
    return elapsed(period, "into the period")
