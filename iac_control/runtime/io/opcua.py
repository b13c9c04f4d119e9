"""OPC UA, through asyncua."""

import asyncio
import sys
import time
from collections.abc import Hashable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from asyncua import Client, ua

from iac_control.runtime.io.link import Link, LinkError, Sample
from iac_control.runtime.io.opcua_namespaces import NamespaceResolver
from iac_control.runtime.io.opcua_security import ClientIdentity
from iac_control.runtime.io.points import Point
from iac_control.runtime.io.protocols import OpcUa
from iac_control.runtime.io.secrets import reveal
from iac_control.runtime.io.tcp import discard_unsent_data_on_close, limit_retransmission

_TYPES = {
    ua.VariantType(number): np.dtype(kind)
    for number, kind in enumerate(
        ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f", "d"], 1
    )
}
_SESSION_TIMEOUT = 30.0  # seconds for which an aborted session occupies one of a PLC's few
_DISCONNECT_TIMEOUT = 0.5
_NAMESPACES, _CURRENT_TIME, _MAX_NODES_PER_READ, _MAX_NODES_PER_WRITE = (
    ua.NodeId(ua.Int32(identifier))
    for identifier in (
        ua.ObjectIds.Server_NamespaceArray,
        ua.ObjectIds.Server_ServerStatus_CurrentTime,
        ua.ObjectIds.Server_ServerCapabilities_OperationLimits_MaxNodesPerRead,
        ua.ObjectIds.Server_ServerCapabilities_OperationLimits_MaxNodesPerWrite,
    )
)


class OpcUaLink(Link):
    def __init__(self, settings: OpcUa, directory: Path, state_directory: Path) -> None:
        self._settings = settings
        self._password = reveal(settings.password, directory, "opcua.password")
        self._identity = ClientIdentity(settings, directory) if settings.certificate else None
        self._resolver = NamespaceResolver(state_directory / "namespaces.json")
        self._nodes: dict[Point, ua.NodeId] = {}
        self._types: dict[Point, ua.VariantType] = {}

    async def open(self, inputs: Sequence[Point], outputs: Sequence[Point]) -> None:
        settings = self._settings
        probe_interval = max(settings.timeout, 1.0)
        self._client = client = Client(settings.url, 2 * settings.timeout, probe_interval)
        client.name = client.description = "iac-control"
        client.session_timeout = int(1000 * max(_SESSION_TIMEOUT, 4 * probe_interval))
        if settings.user:
            client.set_user(settings.user)
            client.set_password(self._password or "")
        if self._identity:
            await self._identity.configure_security(client)
        await client.connect()
        discard_unsent_data_on_close(self._get_transport().get_extra_info("socket"))

        self._max_read_count = 1
        (limit,) = await self._read_nodes([_MAX_NODES_PER_READ])
        self._max_read_count = _get_value(limit) or sys.maxsize
        limit, namespaces = await self._read_nodes([_MAX_NODES_PER_WRITE, _NAMESPACES])
        self._max_write_count = _get_value(limit) or sys.maxsize
        if not _get_value(namespaces):
            raise LinkError("the server's NamespaceArray cannot be read")
        self._nodes = self._resolver.resolve_points([*inputs, *outputs], _get_value(namespaces))

        self._types, self._outputs = {}, outputs
        await self._read_types(list(self._nodes))

    async def _read_types(self, points: list[Point]) -> None:
        nodes = [self._nodes[point] for point in points]
        declared = await self._read_nodes(nodes, ua.AttributeIds.DataType)
        types = map(_get_variant_type, declared, await self._read_nodes(nodes), strict=True)
        self._types |= {p: kind for p, kind in zip(points, types, strict=True) if kind in _TYPES}

    async def read(self, points: Sequence[Point]) -> list[Sample]:
        # A PLC that is starting may accept a session before its nodes exist.
        await self._read_types([point for point in self._outputs if point not in self._types])
        *values, clock = await self._read_nodes([*(self._nodes[p] for p in points), _CURRENT_TIME])
        # Ages are measured on the server's clock, since a PLC's is often far from ours.
        now = (
            moment.timestamp() if isinstance(moment := _get_value(clock), datetime) else time.time()
        )
        return [_parse_data_value(value, now) for value in values]

    def select_request(self, points: Sequence[Point]) -> Sequence[Point]:
        return points[: self._max_write_count]

    async def write(self, values: Mapping[Point, float]) -> dict[Point, str]:
        # PLCs take only the node's own type, and no status or timestamp with it.
        variants = [
            ua.Variant(_TYPES[self._types[point]].type(value).item(), self._types[point])
            for point, value in values.items()
        ]
        try:
            results = await self._client.uaclient.write_attributes(
                [self._nodes[point] for point in values],
                [ua.DataValue(variant, StatusCode=None) for variant in variants],
            )
        except ua.UaStatusCodeError as error:
            self._max_write_count = _halve_request(error, len(values))
            return {}
        return {
            point: "" if result.is_good() else result.name
            for point, result in zip(values, results, strict=True)
        }

    async def limit_delivery_time(self, seconds: float | None) -> None:
        limit_retransmission(self._get_transport().get_extra_info("socket"), seconds)

    async def close(self, *, graceful: bool) -> None:
        protocol = self._client.uaclient.protocol
        if not graceful and protocol and protocol.transport:
            protocol.transport.abort()
        try:
            await asyncio.wait_for(self._client.disconnect(), _DISCONNECT_TIMEOUT)
        finally:
            self._client.disconnect_socket()

    def get_wire_type(self, point: Point) -> np.dtype | None:
        return _TYPES[self._types[point]] if point in self._types else None

    def resolve_address(self, point: Point) -> Hashable:
        return self._nodes[point].to_string()

    def _get_transport(self) -> Any:
        if not (protocol := self._client.uaclient.protocol) or not protocol.transport:
            raise LinkError("the server closed the connection")
        return protocol.transport

    async def _read_nodes(
        self, nodes: list[ua.NodeId], attribute: ua.AttributeIds = ua.AttributeIds.Value
    ) -> list[ua.DataValue]:
        """Read `attribute` of `nodes` in as many requests as the server's limit requires."""
        values: list[ua.DataValue] = []
        while batch := nodes[len(values) :][: self._max_read_count]:
            # A MaxAge of 0 asks the server for the device's present value, not a cached one.
            parameters = ua.ReadParameters(
                MaxAge=ua.Double(0),
                TimestampsToReturn=ua.TimestampsToReturn.Server,
                NodesToRead=[ua.ReadValueId(NodeId=node, AttributeId=attribute) for node in batch],
            )
            try:
                results = await self._client.uaclient.read(parameters)
            except ua.UaStatusCodeError as error:
                self._max_read_count = _halve_request(error, len(batch))
                continue
            if len(results) != len(batch):
                raise LinkError(f"received {len(results)} values, expected {len(batch)}")
            values += results
        return values


def _halve_request(error: ua.UaStatusCodeError, node_count: int) -> int:
    """Return the next request's size if `error` reports an unadvertised limit, or else raise it."""
    if error.code != ua.StatusCodes.BadTooManyOperations or node_count == 1:
        raise error
    return node_count // 2


def _get_value(value: ua.DataValue) -> Any:
    return value.Value.Value if value.Value else None


def _get_variant_type(declared: ua.DataValue, present: ua.DataValue) -> ua.VariantType | None:
    """Return the `declared` type if it is a built-in one, or else that of the `present` value."""
    if isinstance(node := _get_value(declared), ua.NodeId) and node.NamespaceIndex == 0:
        for kind in _TYPES:
            if kind.value == node.Identifier:
                return kind
    return present.Value.VariantType if present.Value else None


def _parse_data_value(value: ua.DataValue, server_time: float) -> Sample:
    """Convert `value`. Its source timestamp is the time of its last change, and so is no age."""
    if value.StatusCode is not None and not value.StatusCode.is_good():
        return Sample.from_fault(f"quality {value.StatusCode.name}")
    timestamp = value.ServerTimestamp
    age = max(0.0, server_time - timestamp.timestamp()) if timestamp else 0.0
    return Sample.parse(_get_value(value), age)
