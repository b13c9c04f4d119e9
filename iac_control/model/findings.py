"""What a check shows of the fitted model, as plain data that a run can store."""

from iac_control.logs.findings import Coverage, Finding
from iac_control.plant.fields import Table


class StepResponse(Table):
    """How one state answers a unit step in one action or signal. Times are in seconds."""

    state: str
    input: str
    gain: float | None
    """The lasting change. None if the state does not settle."""
    gain_spread: float | None
    """The gain's standard deviation across the ensemble. None unless all its models settle."""
    dead_time: float | None
    """How long the state stands still. None if it never moves."""
    time_constant: float | None
    """From the end of the dead time until 63% of the gain is reached."""
    times: list[float]
    values: list[float]
    """The change of the state at `times`."""


class PredictionError(Table):
    """Held-out RMS error of one state, 1, 2, ... samples ahead, in its own unit."""

    model: list[float]
    no_change: list[float]


class Checkup(Table):
    """Whether the logs are fit to learn from, and the model that they give."""

    findings: list[Finding]
    coverage: Coverage | None = None
    """None if the logs hold no transition."""
    responses: list[StepResponse] = []
    predictions: dict[str, PredictionError] = {}
    """For each entry of the measured states."""
