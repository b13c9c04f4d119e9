"""What held-out data says about a set of parameters. It travels from the run to the bundle."""

from enum import StrEnum

from iac_control.model.findings import PredictionError
from iac_control.plant.fields import Table


class Decision(StrEnum):
    DEPLOY = "deploy"
    """Shown to beat the logged controller, and no worse than the starting point."""
    NOT_SHOWN = "not shown to be better"
    """The evidence is too thin, or rests on a model that cannot be trusted."""
    DO_NOT_DEPLOY = "do not deploy"
    """Shown to cost more, or to break limits more often."""


class Interval(Table):
    """An estimate with its 95% interval. With too little data, or a doubt, there are no ends."""

    mean: float
    low: float | None = None
    high: float | None = None


class Outcome(Table):
    """How one controller does on the held-out data."""

    cost: float
    """The mean true cost per step."""
    violations: float
    """The share of steps in which a state's limit or a hard rule is broken."""


class Replayed(Table):
    """Three controllers on the same held-out disturbances.

    A gain is the cost saved per step, after a charge for what is taken out of storage. The gain
    over the logged controller covers all the plant models that the log does not rule out.
    """

    logged: Outcome
    start: Outcome
    learned: Outcome
    gain_over_logged: Interval
    gain_over_start: Interval
    steps: int
    blocks: int
    """How many nearly independent spans the intervals rest on."""
    is_credible: bool = True
    """False if the model is in doubt. The gains then have no ends, and neither they nor the costs
    of `start` and `learned` are estimates of what the plant would do."""


class Decay(Table):
    """How strongly the first action answers to a change at each step of the plan."""

    by_step: list[float]
    """As a share of the strongest."""
    rate: float | None
    """The fitted factor per step. None if fewer than two steps matter."""


class Sensitivity(Table):
    decay: Decay
    warnings: list[str]
    undetermined: list[str]
    """Parameters that the log could not fit, or that no move in it depends on."""


class Verdict(Table):
    decision: Decision
    reasons: list[str]
    replay: Replayed | None
    """None for a plant whose cost is a logged column."""
    prediction_error: dict[str, PredictionError]
    action_distance: dict[str, float]
    """The RMS distance of each new action from the logged one, as a share of its range."""
    sensitivity: Sensitivity | None = None
