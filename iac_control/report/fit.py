"""How well the model predicts, and how it answers a step."""

from collections.abc import Sequence

import numpy as np

from iac_control.model.findings import StepResponse
from iac_control.plant.spec import Plant
from iac_control.report.axes import duration, elapsed, number
from iac_control.report.chart import Chart, Series, plot
from iac_control.report.page import Charts, Section, Table, entries
from iac_control.stacks.arrays import per
from iac_control.store.verdict import PredictionError


def model_section(
    plant: Plant, errors: dict[str, PredictionError], responses: Sequence[StepResponse]
) -> Section:
    units = {entry.label: entry.unit for entry in entries(plant.variables)}
    settling = [response for response in responses if response.gain is not None]
    return Section(
        "Model",
        [
            "Replay is only as good as the model. Its RMS error on held-out data should lie well "
            "below that of assuming no change.",
            Charts.of(
                _error(name, units[name], error, plant.sample_time)
                for name, error in errors.items()
            ),
            "How each state answers a step of one unit in each input. Check the signs, sizes and "
            "delays against what you know of the plant." * bool(responses),
            Charts.of(_response(response, units) for response in responses),
            Table(
                ["Response", "Unit", "Gain", "Its spread", "Dead time", "Time constant"],
                [_row(response, units) for response in settling],
                words=2,
            ),
        ],
    )


def _error(name: str, unit: str, error: PredictionError, sample_time: float) -> Chart:
    times = np.arange(len(error.model) + 1) * sample_time
    series = [
        Series("assuming no change", "logged", times, np.r_[0, error.no_change]),
        Series("model", "learned", times, np.r_[0, error.model]),
    ]
    return plot(f"Error in {name}", unit, elapsed(times[-1], "ahead"), series, from_zero=True)


def _response(response: StepResponse, units: dict[str, str]) -> Chart:
    series = [Series("", "learned", np.array(response.times), np.array(response.values))]
    notes = [_unit(response, units), "does not settle" * (response.gain is None)]
    x = elapsed(response.times[-1], "after the step")
    return plot(_title(response), ", ".join(filter(None, notes)), x, series, from_zero=True)


def _row(response: StepResponse, units: dict[str, str]) -> list[str]:
    spread = "" if not response.gain_spread else f"± {number(response.gain_spread, 2)}"
    times = map(duration, (response.dead_time, response.time_constant))
    return [_title(response), _unit(response, units), number(response.gain), spread, *times]


def _title(response: StepResponse) -> str:
    return f"{response.input} → {response.state}"


def _unit(response: StepResponse, units: dict[str, str]) -> str:
    return per(units[response.state], units[response.input]).strip()
