"""The report of one training: the verdict first, then what it rests on."""

from collections.abc import Iterator

import numpy as np

from iac_control.model.findings import Checkup
from iac_control.plant.design import Design
from iac_control.report.axes import duration, linear, logarithmic
from iac_control.report.chart import Chart, Series, held, plot
from iac_control.report.coverage import data_section
from iac_control.report.evidence import Evidence
from iac_control.report.fit import model_section
from iac_control.report.outcome import HEADLINES, cost_section, figures, trajectory_section
from iac_control.report.page import Charts, Notes, Page, Section, Table
from iac_control.report.parameters import parameter_section
from iac_control.store.run import Provenance, Stage
from iac_control.store.verdict import Sensitivity, Verdict

_KEPT_START = "Tuning added nothing, so this is the plant file's own MPC with its model fitted."


def training_report(
    design: Design,
    verdict: Verdict,
    provenance: Provenance,
    history: list[Stage],
    evidence: Evidence,
    checkup: Checkup | None,
) -> bytes:
    checkup = checkup or Checkup(findings=[])
    plant, replay, sensitivity = design.plant, verdict.replay, verdict.sensitivity
    replay = replay if replay and replay.is_credible else None
    undetermined = sensitivity.undetermined if sensitivity else []
    sections = [
        replay and cost_section(replay),
        evidence.replayed and trajectory_section(plant, evidence.log, evidence.replayed),
        parameter_section(design, evidence.start, undetermined),
        model_section(plant, verdict.prediction_error, checkup.responses),
        data_section(plant, evidence, checkup),
        _learning(history, provenance.stopped_at),
        sensitivity and _horizon(sensitivity),
        _record(provenance),
    ]
    tone, headline = HEADLINES[verdict.decision]
    return Page(
        plant=plant.name,
        subtitle=f"Trained on {provenance.trained[:10]}. A step is {duration(plant.sample_time)}, "
        f"and the MPC plans {plant.mpc.horizon} ahead.",
        tone=tone,
        headline=headline,
        reasons=[*verdict.reasons, *[_KEPT_START] * provenance.kept_start],
        figures=figures(replay, plant, verdict.decision) if replay else [],
        sections=[section for section in sections if section],
    ).html()


def _learning(history: list[Stage], kept: int) -> Section:
    return Section(
        "Learning",
        [
            f"The parameters of iteration {kept} were kept. A cost that still falls at the end "
            "asks for more iterations. The Bellman error is how far the critic, which estimates "
            "the cost to come, disagrees with itself.",
            Charts.of(_curves(history, kept)),
        ],
    )


def _curves(history: list[Stage], kept: int) -> Iterator[Chart]:
    def column(key: str) -> np.ndarray:
        return np.array([getattr(stage, key) for stage in history], dtype=float)

    def curve(values: np.ndarray) -> list[Series]:
        known = np.isfinite(values)
        marked = known & (iterations == kept)
        return [
            Series("", "logged", iterations[known], values[known]),
            Series("kept", "learned", iterations[marked], values[marked], "dots"),
        ]

    iterations, errors = column("iteration"), column("bellman_error")
    x = linear(0, iterations.max(initial=1), "iteration", whole=True)
    if np.isfinite(costs := column("validation_cost")).any():
        yield plot("Cost a step", "on the part for choosing", x, curve(costs))
    if (errors > 0).any():
        powers = np.log10(np.where(errors > 0, errors, np.nan))
        y = logarithmic(np.nanmin(powers), np.nanmax(powers))
        yield Chart("Bellman error", "", x, y, curve(powers))
    if np.isfinite(gates := 100 * column("gate")).any():
        yield plot("Logged behaviour looks better", "of states", x, curve(gates), suffix="%")


def _horizon(sensitivity: Sensitivity) -> Section:
    shares, rate = 100 * np.array(sensitivity.decay.by_step), sensitivity.decay.rate
    x = linear(-0.5, len(shares) - 0.5, "step of the plan", whole=True, most=24)
    series = [held("", "learned", np.arange(len(shares) + 1) - 0.5, shares, area=True)]
    chart = plot("Sway on the first move", "", x, series, from_zero=True, wide=True, suffix="%")
    return Section(
        "Sensitivity",
        [
            "How strongly the first move answers a change of prices at each step of the plan. "
            "Where it has died away, a poor forecast matters little."
            + ("" if rate is None else f" Each step further matters {rate:.2f} times as much."),
            Charts([chart]) if len(shares) > 1 else "This MPC plans one step, so nothing decays.",
            Notes(sensitivity.warnings),
        ],
    )


def _record(provenance: Provenance) -> Section:
    def listed(pairs: dict[str, object]) -> str:
        return ", ".join(f"{key} {value}" for key, value in pairs.items() if value is not None)

    rows = [
        ["Trained", provenance.trained],
        *(["Log", f"{log.name}, SHA-256 {log.sha256 or 'unknown'}"] for log in provenance.logs),
        ["Settings", listed(provenance.settings)],
        ["Versions", listed(dict(provenance.versions))],
    ]
    return Section("Record", [Table([], rows, words=2)])
