"""What a report is made of, and its one HTML file: no script, no link out, all text escaped."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Literal

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from iac_control.plant.spec import label
from iac_control.plant.variables import Variable
from iac_control.report.axes import number
from iac_control.report.chart import Chart, Colour

Tone = Literal["good", "unsure", "bad"]
MOST_CHARTS, MOST_ROWS = 60, 300  # in a group and in a table; they bound the file's size


@dataclass(frozen=True)
class Figure:
    """A headline number."""

    title: str
    value: str
    note: str = ""


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    words: int = 1
    """So many columns, the first, hold words; the others hold numbers."""


@dataclass(frozen=True)
class Notes:
    lines: Sequence[str]


@dataclass(frozen=True)
class Charts:
    charts: Sequence[Chart]
    more: bool = False
    """Whether others were left out."""

    @staticmethod
    def of(charts: Iterable[Chart]) -> Charts:
        made = list(islice(charts, MOST_CHARTS + 1))
        return Charts(made[:MOST_CHARTS], len(made) > MOST_CHARTS)

    @property
    def legend(self) -> dict[str, Colour]:
        keys: dict[str, Colour] = {
            one.label: one.colour for chart in self.charts for one in chart.series if one.label
        }
        return keys | {"limit": "limit"} if any(chart.limits for chart in self.charts) else keys


Block = str | Table | Notes | Charts


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
    """A string is a paragraph."""


@dataclass(frozen=True)
class Page:
    plant: str
    subtitle: str
    tone: Tone
    headline: str
    reasons: Sequence[str]
    figures: Sequence[Figure]
    sections: Sequence[Section]

    def html(self) -> bytes:
        templates = Environment(
            loader=PackageLoader("iac_control.report"),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        text = templates.get_template("page.html").render(page=self, most_rows=MOST_ROWS)
        return text.encode(errors="replace")


@dataclass(frozen=True)
class Entry:
    """One number of a variable, as a chart shows it."""

    label: str
    unit: str
    limits: list[float]
    """The finite ones."""
    note: str


def entries(variables: Mapping[str, Variable]) -> list[Entry]:
    """In the order of a log's columns."""
    found = []
    for name, variable in variables.items():
        for index, ends in enumerate(zip(*variable.limits((variable.width,)), strict=True)):
            limits = {
                k: end for k, end in zip(("min", "max"), ends, strict=True) if np.isfinite(end)
            }
            words = [variable.unit, *(f"{key} {number(end, 6)}" for key, end in limits.items())]
            note = ", ".join(filter(None, words))
            found.append(
                Entry(label(name, variable, index), variable.unit, [*limits.values()], note)
            )
    return found
