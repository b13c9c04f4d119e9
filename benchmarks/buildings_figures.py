"""The iAC paper's two figures, drawn from our runs."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

_SHOWN = {"cube": "#1f5fa8", "peak": "#e08a1e", "ramping": "#6a9f58"}


def draw(
    path: Path,
    scores: dict[str, dict[str, float]],
    curves: dict[str, tuple[list[int], list[float]]],
    constant: str,
) -> None:
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    bars, lines = figure.subplots(1, 2, width_ratios=[2, 1])
    places = np.arange(len(scores))
    for shift, (metric, colour) in enumerate(_SHOWN.items(), -1):
        heights = [score[metric] for score in scores.values()]
        bars.bar(places + 0.27 * shift, heights, 0.27, color=colour, label=metric)
    bars.axhline(1, color="black", linewidth=0.8)
    names = [name.split(", ")[-1].replace(" price", "\nprice") for name in scores]
    bars.set_xticks(places, names, fontsize=9)
    bars.set(ylabel="ratio to the rule-based controller", title="July: lower is better")
    bars.legend(ncols=3, frameon=False, loc="upper left")
    for name, curve in curves.items():
        lines.plot(*curve, marker="o", markersize=4, label=name)
    lines.axhline(scores[constant]["cube"], color="grey", linestyle="--", label="constant price")
    lines.set(xlabel="training iterations", ylabel="cube", title="Learning from price 0")
    lines.legend(frameon=False)
    for axes in (bars, lines):
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
