"""What a cycle read and wrote, under the plant file's names."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from iac_control.plant.spec import spans
from iac_control.runtime.io.connection import Outcome, WriteResult
from iac_control.runtime.loop.cycle_planner import Advice
from iac_control.runtime.loop.drift import outlook
from iac_control.runtime.loop.monitor import Assessment
from iac_control.runtime.loop.operator_inputs import OperatorInputs
from iac_control.runtime.loop.sampler import Reading
from iac_control.runtime.loop.tag_mapping import TagMapping
from iac_control.runtime.loop.writer import WriteReport


def build_cycle_fields(
    mapping: TagMapping,
    reading: Reading,
    inputs: OperatorInputs | None,
    cost: float,
    advice: Advice,
    report: WriteReport,
    assessment: Assessment,
) -> dict[str, Any]:
    """Return fields of the journal's `Cycle`, without the values that are not known."""
    names = mapping.actions

    def name_actions(values: np.ndarray) -> dict[str, float]:
        return _select_finite(zip(names, values.tolist(), strict=True))

    def select_writes(results: Mapping[int, WriteResult], *outcomes: Outcome) -> dict[str, float]:
        return {names[i]: r.value for i, r in results.items() if r.outcome in outcomes}

    figures = ("cost_to_go", "extra_cost", "bellman_residual")
    fields = {
        "time": reading.time,
        "follows": reading.follows,
        "missed": reading.missed,
        "status": advice.status,
        "measured": advice.measured,
        "rejected": advice.rejected,
        "stood_in": _select_finite(advice.substitutes.items()),
        "initialized": select_writes(report.initial, Outcome.ACCEPTED, Outcome.UNCONFIRMED),
        "written": select_writes(report.moves, Outcome.ACCEPTED),
        "unconfirmed": select_writes(report.moves, Outcome.UNCONFIRMED),
        "refused": select_writes(report.initial | report.moves, Outcome.REFUSED),
        "write_faults": {
            names[i]: r.fault for i, r in (report.initial | report.moves).items() if r.fault
        },
        "drift": {name: round(level, 4) for name, level in assessment.drift.items()},
        "alarms": assessment.alarms,
        **_select_finite([("cost", cost), *((n, getattr(assessment, n)) for n in figures)]),
    }
    if inputs:
        fields |= {key: name_actions(getattr(inputs, key)) for key in ("read_back", "low", "high")}
        fields["off"] = [names[index] for index in np.flatnonzero(~inputs.on)]
    if advice.move and advice.plan is not None:
        plant, forecasts = mapping.plant, outlook(advice.move)
        fields["forecasts"] = {
            name: forecasts[:, columns].tolist()
            for name, columns in spans(plant.signals).items()
            if plant.signals[name].period or mapping.io.signals[name].forecast
        }
        fields |= {"advice": name_actions(advice.plan[0]), "solver": advice.move.solver}
        fields["detail"] = advice.move.detail
    return fields


def _select_finite(pairs: Iterable[tuple[str, float]]) -> dict[str, float]:
    return {name: value for name, value in pairs if math.isfinite(value)}
