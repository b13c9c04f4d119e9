"""IO.toml's table for each protocol. Checking one needs neither its library nor the network."""

import ipaddress
import re
from typing import Annotated, Any, ClassVar, Literal, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, StrictBool, StrictInt, model_validator

from iac_control.plant.fields import Duration, Table
from iac_control.runtime.io.points import Cells, Order, Point, WireType
from iac_control.runtime.io.registers import Register
from iac_control.runtime.io.secrets import Secret

Port = Annotated[StrictInt, Field(ge=1, le=65_535)]
_NODE_ID = re.compile(r"(?:ns=(\d+);|nsu=([^;]+);)?(?:i=(\d+)|([sgb]=.+))")


def _host(host: Any) -> Any:
    if not isinstance(host, str) or not re.fullmatch(r"[\w.-]+|[\da-fA-F]*:[\da-fA-F]*:\S+", host):
        raise ValueError(
            "give a bare host name or address; the port and login have their own keys."
        )
    return host


Host = Annotated[str, BeforeValidator(_host)]


def is_loopback(host: str) -> bool:
    """Whether `host` is this machine, going by its spelling alone."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Protocol(Table):
    timeout: Duration = 4.0
    """The longest wait for the server, at each connection, read or write."""

    point_keys: ClassVar[tuple[str, ...]] = ()
    """The keys of an address that only this protocol has."""
    is_polled: ClassVar[bool] = True
    """Whether a read asks for the present value of any address, even an output."""

    @model_validator(mode="before")
    @classmethod
    def _is_a_table(cls, data: Any) -> Any:
        if not isinstance(data, dict):  # the usual message would quote it, with any password
            raise ValueError("this must be one table. Put its name in single square brackets.")
        return data

    def cells(self, point: Point, *, written: bool) -> Cells:
        """What `point` occupies. A `ValueError` says why it cannot be used."""
        return {point.at}


class Secured(Protocol):
    certificate: str | None = None
    """This client's certificate."""
    private_key: str | None = None
    key_password: Secret | None = None
    user: str | None = None
    password: Secret | None = None
    allow_unencrypted: StrictBool = False
    """Permit a connection to another host that anyone on the network can read and alter."""

    @model_validator(mode="after")
    def _keys_go_together(self) -> Self:
        if (self.certificate is None) != (self.private_key is None):
            raise ValueError("`certificate` and `private_key` go together. Give both.")
        if self.password and not self.user:
            raise ValueError("`password` needs `user`. Add it.")
        return self

    def _refuse_plain_text(self, host: str, remedy: str) -> None:
        if not is_loopback(host) and not self.allow_unencrypted:
            raise ValueError(
                f"the connection to {host} would not be encrypted. {remedy}, "
                "or set allow_unencrypted = true."
            )


class OpcUa(Secured):
    url: str
    """Such as "opc.tcp://plc.example:4840"."""
    server_certificate: str | None = None
    """The certificate that the server must prove to be its own."""
    policy: Literal["Basic256Sha256", "Aes128Sha256RsaOaep", "Aes256Sha256RsaPss"] = (
        "Basic256Sha256"
    )
    """With a certificate, messages are always signed and encrypted."""

    @model_validator(mode="after")
    def _is_safe(self) -> Self:
        if "@" in self.url:
            raise ValueError("`url` must not hold a login. Use `user` and `password`.")
        parts = urlsplit(self.url)
        if parts.scheme != "opc.tcp" or not parts.hostname or not parts.port:
            raise ValueError('`url` is not like "opc.tcp://host:4840". Write it so.')
        if (self.certificate is None) != (self.server_certificate is None):
            raise ValueError("`certificate` and `server_certificate` go together. Give both.")
        if self.certificate is None:
            remedy = "Give `certificate`, `private_key` and `server_certificate`"
            self._refuse_plain_text(parts.hostname, remedy)
        return self

    def cells(self, point: Point, *, written: bool) -> Cells:
        if not (match := _NODE_ID.fullmatch(point.at)):
            raise ValueError('it is not a node id. Write one like "ns=2;s=Tank.Level".')
        return {(match[2] or int(match[1] or 0), match[4] or int(match[3]))}


class Modbus(Protocol):
    host: Host
    port: Port = 502
    device: Annotated[StrictInt, Field(ge=0, le=255)] = 1
    """The unit identifier."""
    type: WireType
    """The type of registers whose address names no other."""
    order: Order
    """The order in which the bytes arrive; "abcd" is big-endian, and "cdab" swaps the words."""

    point_keys = ("type", "order")

    def register(self, point: Point) -> Register:
        return Register.parse(point.at, point.type or self.type, point.order or self.order)

    def cells(self, point: Point, *, written: bool) -> Cells:
        register = self.register(point)
        if written and register.table not in ("holding", "coil"):
            raise ValueError("Modbus cannot write there. Name a holding register or a coil.")
        return {(register.table, at) for at in range(register.start, register.end)}


class Mqtt(Secured):
    host: Host
    port: Port | None = None
    """The default is 8883 with TLS, and 1883 without."""
    tls: StrictBool = True
    ca: str | None = None
    """The authority that signed the broker's certificate, where the system does not know it."""
    version: Literal["5", "3.1.1"] = "5"
    """Only version 5 lets a message expire in the broker."""
    client_id: str | None = Field(None, min_length=1, max_length=1_000)
    """The default is a new random identifier for each connection."""

    point_keys = ("key",)
    is_polled = False

    @model_validator(mode="after")
    def _is_safe(self) -> Self:
        if not self.tls:
            if self.ca or self.certificate:
                raise ValueError("`ca` and `certificate` need TLS. Remove tls = false.")
            self._refuse_plain_text(self.host, "Remove tls = false")
        return self

    def cells(self, point: Point, *, written: bool) -> Cells:
        if set(point.at) & set("+#\0"):
            raise ValueError("a wildcard is not one value. Name a single topic.")
        return {(point.at, point.key)}


class Lines(Protocol):
    """A JSON object on each line of standard input, and one for each cycle on standard output."""

    is_polled = False

    def cells(self, point: Point, *, written: bool) -> Cells:
        return {(written, point.at)}


class Simulated(Protocol):
    """One of the package's simulators, in the same process."""

    name: str
    seed: Annotated[StrictInt, Field(ge=0)] = 0
