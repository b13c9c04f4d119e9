"""IO.toml: how to reach the plant, and where each of its variables lives."""

from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PlainValidator,
    PositiveFloat,
    StrictInt,
    model_validator,
)

from iac_control.errors import at
from iac_control.plant.fields import Duration, Limit, Table, seconds
from iac_control.plant.file import read_toml
from iac_control.runtime.io.points import Address, Addresses
from iac_control.runtime.io.protocols import Host, Lines, Modbus, Mqtt, OpcUa, Protocol, Simulated

PROTOCOLS = ("opcua", "modbus", "mqtt", "lines", "simulator")
Cycles = Annotated[StrictInt, Field(ge=0, le=10_000)]
Check = Annotated[
    Any,
    PlainValidator(
        lambda value: False if value is False else seconds(value),
        json_schema_input_type=Literal[False] | str | float,
    ),
]
"""A duration, or false to turn a check off."""


def _bare(key: str, table: Any) -> BeforeValidator:
    """Let addresses alone stand for the table that holds them under `key`."""
    return BeforeValidator(
        lambda value: value if isinstance(value, dict) and "at" not in value else {key: value},
        json_schema_input_type=Addresses | table,
    )


class Measured(Table):
    """A state's addresses, one for each entry, and the checks on its values."""

    read: Addresses
    min: Limit | None = None
    max: Limit | None = None
    """Beyond these the sensor is wrong. The default follows from the limits and the log."""
    jump: Limit | None = None
    """The largest credible change in a sample time. A state's default follows from the log."""
    frozen: Check = None
    """How long the value may stay exactly the same. By default a state's model decides."""
    stale: Check = None
    """How old the value may be. The default is 3 sample times for MQTT and lines, else any."""


class Forecast(Measured):
    """A signal's addresses and checks."""

    forecast: Addresses | None = None
    """Their numbers, in order, are the rows for now and for each later sample."""


class Actuator(Table):
    """An action's addresses, one for each entry."""

    write: Addresses
    read: Addresses | None = None
    """The setpoint in force, whoever set it. The default is `write`."""
    low: Addresses | None = None
    high: Addresses | None = None
    """The operator's limits."""
    on: Addresses | None = None
    """The operator's switch. At 0 the action is planned as fixed, and is not written."""
    advice: Addresses | None = None
    """Where to show the advised move, in every mode."""
    tolerance: Limit | None = None
    """How far `read` may lie from the last move. By default, 0.5% of the range or 3 rates."""
    stale: Check = None
    """How old `read` may be. The default is 1.5 sample times for MQTT and lines, else any."""


class LoopTable(Table):
    """The handshake with the base control system, and how the loop treats trouble."""

    heartbeat: Address
    """Written last in each finished cycle: a count that wraps, or a bit that toggles."""
    mode: Address
    """Written in each cycle: 0 advisory, 1 control, 2 fallback, 3 hold, 4 shed."""
    enable: Address | None = None
    """The operator's switch. A change from 0 to 1 arms the loop, and 0 makes it advisory."""
    stale: Check = None
    """How old `enable`, `low`, `high` and `on` may be. The default is as for a state."""
    heartbeat_timeout: Duration | None = None
    """After this long with no heartbeat delivered, the loop sheds. The default is 2.5 samples."""
    clock: Address | None = None
    """The plant's time in seconds since 1970. With it, each cycle waits for a new sample."""
    cost: Address | None = None
    """The cost of the sample time just ended, for a plant whose cost is a logged column."""
    period: Duration | None = None
    """With `clock`, the shortest time between cycles. The default is about the sample time."""
    offset: Duration | None = None
    """How long after the local clock's multiples of the sample time each cycle starts."""
    deadline: Duration | None = None
    """How long a cycle may take. The default is the period, up to a minute."""
    stand_in_cycles: Cycles = 3
    """For how many cycles in a row a bad measurement is replaced by its prediction."""
    fallback_cycles: Cycles = 3
    """For how many cycles of trouble the last plan is followed."""
    hold_cycles: Cycles = 5
    """For how many more the move is held, before control is shed."""

    @model_validator(mode="after")
    def _pace_is_the_plants(self) -> Self:
        if self.period and not self.clock:
            raise ValueError(
                "`period` needs `clock`, since a move is right only once in each of the plant's "
                "sample times. Remove it, or name the plant's clock."
            )
        if self.offset and self.clock:
            raise ValueError("`offset` has no effect with `clock`. Remove one of them.")
        return self


class ServiceTable(Table):
    state: str = Field("state", min_length=1)
    """The folder for the journal, the bundles in use and failed solves."""
    journal_mb: PositiveFloat | None = None
    """Delete the journal's oldest files beyond this size. By default nothing is deleted."""
    host: Host = "127.0.0.1"
    port: Annotated[StrictInt, Field(ge=0, le=65_535)] = 9464
    """Where /metrics and /health are served. Port 0 takes any that is free."""


class IoFile(Table):
    """How `iac-control run` reaches a plant. Paths count from this file's folder."""

    format: Literal[1]
    opcua: OpcUa | None = None
    modbus: Modbus | None = None
    mqtt: Mqtt | None = None
    lines: Lines | None = None
    simulator: Simulated | None = None
    loop: LoopTable
    service: ServiceTable = ServiceTable()
    states: dict[str, Annotated[Measured, _bare("read", Measured)]] = {}
    signals: dict[str, Annotated[Forecast, _bare("read", Forecast)]] = {}
    actions: dict[str, Annotated[Actuator, _bare("write", Actuator)]] = {}

    @property
    def protocol(self) -> Protocol:
        return next(table for name in PROTOCOLS if (table := getattr(self, name)) is not None)

    @model_validator(mode="after")
    def _one_protocol(self) -> Self:
        if sum(getattr(self, name) is not None for name in PROTOCOLS) != 1:
            raise ValueError(f"give exactly one of the tables [{'], ['.join(PROTOCOLS)}].")
        return self


def load_io(path: str | PathLike[str]) -> IoFile:
    with at(path):
        return IoFile.parse(read_toml(Path(path)))


def state_folder(path: str | PathLike[str], io: IoFile) -> Path:
    return Path(path).parent / io.service.state
