"""A journal's columns as charts over one axis of time."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import polars as pl

from iac_control.logs.journal_format import Mode
from iac_control.plant.spec import Plant
from iac_control.report.axes import Axis, calendar
from iac_control.report.chart import Chart, Colour, Series, plot
from iac_control.report.health import names_under
from iac_control.report.page import entries

Line = tuple[str, Colour]
"""A label and its colour."""
_HELD = ("applied.", "advice.", "code")


class Timeline:
    def __init__(self, cycles: pl.DataFrame, plant: Plant | None) -> None:
        code = pl.col("mode").replace_strict({str(mode): mode.code for mode in Mode})
        self.cycles = cycles.sort("time", maintain_order=True).with_columns(code=code)
        self._entries = {entry.label: entry for entry in entries(plant.variables if plant else {})}
        times = self.cycles["time"].dt.epoch("us").to_numpy() / 1e6
        self._gaps = np.flatnonzero(~self.cycles["follows"].to_numpy()[1:]) + 1
        self._times = np.insert(times, self._gaps, times[self._gaps - 1])
        self._x = calendar(times[0], times[-1], plant.timezone if plant else "UTC")

    def chart(
        self, title: str, note: str, lines: Mapping[str, Line], limits: Sequence[float] = ()
    ) -> Chart:
        """Of those columns, the keys of `lines`, that hold any number."""
        series = [
            self._series(column, line)
            for column, line in lines.items()
            if column in self.cycles.columns and self.cycles[column].count()
        ]
        return plot(title, note, self._x, series, limits=limits, wide=True)

    def variables(self, lines: Mapping[str, Line]) -> Iterator[Chart]:
        """A chart for each variable that has a column under any key of `lines`."""
        for name in dict.fromkeys(name for key in lines for name in names_under(self.cycles, key)):
            columns = {f"{key}.{name}": line for key, line in lines.items()}
            entry = self._entries.get(name)
            yield self.chart(
                name, entry.note if entry else "", columns, entry.limits if entry else ()
            )

    def modes(self) -> Chart:
        y = Axis(len(Mode) - 0.5, -0.5, {float(mode.code): str(mode) for mode in Mode})
        return Chart("Mode", "", self._x, y, [self._series("code", ("", "learned"))], wide=True)

    def _series(self, column: str, line: Line) -> Series:
        values = np.insert(self.cycles[column].cast(pl.Float64).to_numpy(), self._gaps, np.nan)
        return Series(*line, self._times, values, "steps" if column.startswith(_HELD) else "line")
