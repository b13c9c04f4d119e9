"""What a check of the logs has to say, as plain data."""

from enum import StrEnum

from iac_control.plant.fields import Table


class Kind(StrEnum):
    UNUSABLE = "unusable"
    MISSING = "missing"
    CONSTANT = "constant"
    FROZEN = "frozen"
    GAPS = "gaps"
    TIMESTAMP = "timestamp"
    CUMULATIVE = "cumulative"
    LIMIT = "limit"
    NEVER_MOVES = "never-moves"
    FOLLOWS_STATE = "follows-state"
    UNCERTAIN_GAIN = "uncertain-gain"
    RESIDUALS = "residuals"
    UNSTABLE = "unstable"
    POOR_FIT = "poor-fit"
    OUTLIER = "outlier"
    JUMP = "jump"
    MISALIGNED = "misaligned"
    SHORT_HORIZON = "short-horizon"
    UNUSED = "unused"


class Finding(Table):
    kind: Kind
    subject: str
    """The tag or the variable that it is about."""
    fault: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.subject}: {self.fault} {self.remedy}"


class Coverage(Table):
    """How much of the logged time can be learned from."""

    transitions: int
    trajectories: int
    seconds: float
    """The time that the logs span, less the time between episodes."""
    share: float
    """Of that time, the share that lies in transitions."""


def spell(seconds: float) -> str:
    """A duration, in the largest unit of which it holds two."""
    for unit, size in (("d", 86_400), ("h", 3_600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.1f}".removesuffix(".0") + f" {unit}"
    return f"{seconds:.3g} s"
