"""Charts as SVG paths. However long a series is, its path stays short and keeps its peaks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from iac_control.report.axes import Axis, linear

Colour = Literal["logged", "start", "learned", "limit", "warning"]
_BUCKETS = 400
_LARGEST = 1e25  # beyond it, a value only says that something ran away


@dataclass(frozen=True)
class Series:
    label: str
    colour: Colour
    x: np.ndarray
    y: np.ndarray
    """NaN breaks the line."""
    form: Literal["line", "steps", "area", "dots", "bar"] = "line"
    """Steps and areas hold each value until the next `x`."""

    def points(self) -> tuple[np.ndarray, np.ndarray]:
        x, y = np.asarray(self.x, dtype=float), np.asarray(self.y, dtype=float)
        y = np.where(np.abs(y) < _LARGEST, y, np.nan)
        if len(x) > 2 * _BUCKETS:
            x, y = _extremes(x, y)
        elif self.form in ("steps", "area"):
            x, y = np.repeat(x, 2)[1:], np.repeat(y, 2)[:-1]
        if self.form == "area":
            x, y = np.r_[x[0], x, x[-1]], np.r_[0, np.nan_to_num(y), 0]
        return x, y


def held(
    label: str, colour: Colour, edges: np.ndarray, values: np.ndarray, area: bool = False
) -> Series:
    """A value between each two `edges`."""
    return Series(label, colour, edges, np.r_[values, values[-1]], "area" if area else "steps")


@dataclass(frozen=True)
class Chart:
    title: str
    note: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    limits: Sequence[float] = ()
    """Levels that are drawn as dashed lines."""
    wide: bool = False

    @property
    def width(self) -> int:
        return 1020 if self.wide else 328

    @property
    def height(self) -> int:
        return 140 if self.wide else 176

    @property
    def frame(self) -> tuple[int, int, int, int]:
        """The left, top, right and bottom of the plot."""
        longest = max(map(len, self.y.ticks.values()), default=0)
        left = max(12 + round(6.3 * longest), 66 if self.wide else 14)
        return left, 6, self.width - 16, self.height - (36 if self.x.title else 22)

    def across(self, x: np.ndarray | float) -> np.ndarray:
        left, _, right, _ = self.frame
        return np.round(left + self.x.share(x) * (right - left), 1)

    def down(self, y: np.ndarray | float) -> np.ndarray:
        _, top, _, bottom = self.frame
        return np.round(bottom - self.y.share(y) * (bottom - top), 1)

    def path(self, series: Series) -> str:
        x, y = series.points()
        drawn = np.isfinite(y)
        starts = ~np.r_[False, drawn[:-1]] | (series.form == "dots")
        points = zip(self.across(x[drawn]), self.down(y[drawn]), starts[drawn], strict=True)
        # A stroke of no length has round caps, so a point on its own shows as a dot.
        return "".join(f"M{a:g} {b:g}h0" if new else f"L{a:g} {b:g}" for a, b, new in points)


def plot(
    title: str,
    note: str,
    x: Axis,
    series: Sequence[Series],
    *,
    limits: Sequence[float] = (),
    from_zero: bool = False,
    wide: bool = False,
    suffix: str = "",
) -> Chart:
    """A chart whose vertical axis fits the series, and those limits that lie near them."""
    values = np.concatenate([[0.0] * from_zero, *(one.points()[1] for one in series)])
    values = values[np.isfinite(values)]
    low, high = (values.min(), values.max()) if len(values) else (0.0, 1.0)
    reach = high - low or abs(high)
    near = [limit for limit in limits if low - reach <= limit <= high + reach]
    low, high = min([low, *near]), max([high, *near])
    margin = (high - low) / 20
    y = linear(low - margin * (not from_zero or low < 0), high + margin, most=5)
    y = replace(y, ticks={tick: text + suffix for tick, text in y.ticks.items()})
    return Chart(title, note, x, y, series, near, wide)


def _extremes(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and highest value in each of equal spans of `x`. An empty span breaks the line."""
    edges = np.linspace(x[0], x[-1], _BUCKETS + 1)
    starts = np.searchsorted(x, edges[:-1])
    ends = np.column_stack([np.fmin.reduceat(y, starts), np.fmax.reduceat(y, starts)])
    ends[np.diff(starts, append=len(x)) == 0] = np.nan
    return np.repeat((edges[:-1] + edges[1:]) / 2, 2), ends.ravel()
