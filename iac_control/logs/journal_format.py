"""The plant loop's journal: JSON lines, a header and then a line for each cycle.

Within a format, keys may be added but never change their meaning. A key that is left out has
its default. Names are the plant file's, with an index for a vector's entry, as in "stock[0]".
"""

from enum import StrEnum
from typing import Literal

from pydantic import BaseModel, ConfigDict

SUFFIX = ".jsonl"
FORMAT = 1


class Mode(StrEnum):
    ADVISORY = "advisory"
    """The base controller runs the plant. Moves are worked out, but never written."""
    CONTROL = "control"
    """This cycle's move is written."""
    FALLBACK = "fallback"
    """There is trouble, and the last good plan is followed."""
    HOLD = "hold"
    """There is trouble, and the actions stay where they are."""
    SHED = "shed"
    """The plant was handed to the base controller, until someone arms the loop again."""

    @property
    def code(self) -> int:
        """The number that is written to the plant."""
        return list(Mode).index(self)


class _Line(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True, defer_build=True)


class Header(_Line):
    journal: Literal["iac-control"] = "iac-control"
    format: int = FORMAT
    plant: str
    sample_time: float
    units: dict[str, str] = {}
    """The unit of each variable that has one in the plant file."""
    start: str
    """Names one start of the service. Its cycles count from 1, on through its files."""


class Cycle(_Line):
    cycle: int
    time: float
    """Seconds since 1970."""
    follows: bool = False
    """Whether it was read one sample time after the cycle before."""
    missed: int = 0
    """How many cycles before it never ran."""
    mode: Mode
    reason: str = ""
    """Why the mode is not control, where something went wrong."""
    status: str
    """The solve's: optimal, relaxed, bad_input, failed or late."""
    trouble: str = ""
    """What went wrong in this cycle."""
    detail: str = ""
    """The rules that a relaxed plan breaks, and the step's warnings."""
    bundle: str
    solver: str | None = None
    seconds: float
    """From when the cycle was due to its heartbeat."""
    late: bool = False
    measured: dict[str, float] = {}
    """As read, whether or not they passed the checks."""
    rejected: dict[str, str] = {}
    """Those that did not, with the cause."""
    stood_in: dict[str, float] = {}
    """The predictions that took their place."""
    forecasts: dict[str, list[list[float]]] = {}
    """Steps 1 to N of each signal that is not simply held."""
    read_back: dict[str, float] = {}
    """The actions in force as the cycle began: those applied since the cycle before."""
    cost: float | None = None
    """What the plant reported for the sample time since the cycle before."""
    low: dict[str, float] = {}
    high: dict[str, float] = {}
    off: list[str] = []
    """With `low` and `high`, what the operator had set."""
    advice: dict[str, float] = {}
    written: dict[str, float] = {}
    """The moves that the plant took."""
    unconfirmed: dict[str, float] = {}
    """Moves that were sent, and that the plant may or may not have taken."""
    refused: dict[str, float] = {}
    """Values that the plant refused."""
    write_faults: dict[str, str] = {}
    """For each action whose write did not succeed, the cause."""
    initialized: dict[str, float] = {}
    """At a takeover, setpoints in force that were written before the mode, to avoid a bump."""
    cost_to_go: float | None = None
    """The critic's, under the advice."""
    extra_cost: float | None = None
    """The critic's price of `read_back` over the advice of the cycle before."""
    bellman_residual: float | None = None
    drift: dict[str, float] = {}
    """Each watched error's running RMS, as a share of its limit."""
    alarms: list[str] = []
