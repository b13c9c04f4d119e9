"""A simulated control system's OPC UA server."""

import json
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import asyncua
from asyncua import ua
from asyncua.common.utils import ServiceError

from iac_control.simulators.dcs.io_template import format_io_file
from iac_control.simulators.dcs.proxy import HOST
from iac_control.simulators.dcs.server import DcsServer
from iac_control.simulators.dcs.system import SimulatedDcs

NAMESPACE = "urn:iac-control"
_LIMIT_NODES = (
    ua.ObjectIds.Server_ServerCapabilities_OperationLimits_MaxNodesPerRead,
    ua.ObjectIds.Server_ServerCapabilities_OperationLimits_MaxNodesPerWrite,
)


class OpcUaServer(DcsServer):
    """Each tag is a Double with its name as its identifier."""

    default_port = 4840

    def __init__(self, dcs: SimulatedDcs) -> None:
        super().__init__(dcs)
        self.namespaces = {NAMESPACE: dcs}
        """The control system under each URI. They get the indices from 2, in this order."""
        self._tags: dict[ua.NodeId, tuple[SimulatedDcs, str]] = {}

    def format_io_file(self, period: str) -> str:
        table = f'[opcua]\nurl = "opc.tcp://{HOST}:{self.port}"'
        plant = self.dcs.simulator.plant
        return format_io_file(plant, table, lambda name: json.dumps(f"ns=2;s={name}"), period)

    async def configure_security(self, server: asyncua.Server) -> None:
        server.set_security_policy([ua.SecurityPolicyType.NoSecurity])

    def read_node(self, node: ua.NodeId, _attribute: Any = None) -> ua.DataValue:
        dcs, name = self._tags[node]
        variant = ua.Variant(float(dcs.tags[name]), ua.VariantType.Double)
        return ua.DataValue(variant, ServerTimestamp=_get_timestamp())

    def write_node(self, node: ua.NodeId, value: ua.DataValue) -> int:
        """Return the status code. As a PLC does, refuse another type, and any timestamp."""
        dcs, name = self._tags[node]
        if not dcs.can_write(name):
            return ua.StatusCodes.BadNotWritable
        if value.SourceTimestamp or value.ServerTimestamp:
            return ua.StatusCodes.BadWriteNotSupported
        if value.Value is None or value.Value.VariantType != ua.VariantType.Double:
            return ua.StatusCodes.BadTypeMismatch
        dcs.write(name, value.Value.Value)
        return ua.StatusCodes.Good

    async def _listen(self, port: int) -> int:
        self._server = server = asyncua.Server()
        await server.init()
        server.set_endpoint(f"opc.tcp://{HOST}:{port}")
        await self.configure_security(server)
        for uri, dcs in self.namespaces.items():
            index = await server.register_namespace(uri)
            for name in dcs.tags:
                self._tags[node_id := ua.NodeId(ua.String(name), ua.Int16(index))] = dcs, name
                node = await server.nodes.objects.add_variable_with_id(
                    node_id, ua.QualifiedName(name, index), ua.Variant(0.0, ua.VariantType.Double)
                )
                await node.set_writable(name in dcs.writable)
                server.set_attribute_value_callback(node_id, self.read_node)
        for limit_node in _LIMIT_NODES:
            await server.get_node(ua.NodeId(ua.Int32(limit_node))).write_value(
                self.dcs.behavior.max_request_size or 0, ua.VariantType.UInt32
            )
        self._intercept_requests(server.iserver.attribute_service)
        await server.start()
        return server.bserver.port  # type: ignore[union-attr,return-value]

    def _intercept_requests(self, service: Any) -> None:
        """Limit the size of requests, and give each entry of a write its own result."""
        default_read, default_write = service.read, service.write
        clock = ua.NodeId(ua.Int32(ua.ObjectIds.Server_ServerStatus_CurrentTime))

        def read(parameters: ua.ReadParameters, **options: Any) -> list[ua.DataValue]:
            self._check_request_size(parameters.NodesToRead)
            now = ua.DataValue(ua.Variant(_get_timestamp(), ua.VariantType.DateTime))
            results = zip(parameters.NodesToRead, default_read(parameters, **options), strict=True)
            return [
                now if (item.NodeId, item.AttributeId) == (clock, ua.AttributeIds.Value) else result
                for item, result in results
            ]

        async def write(parameters: ua.WriteParameters, **options: Any) -> list[ua.StatusCode]:
            self._check_request_size(items := parameters.NodesToWrite)
            if not all(item.NodeId in self._tags for item in items):
                return await default_write(parameters, **options)
            return [ua.StatusCode(ua.UInt32(self.write_node(i.NodeId, i.Value))) for i in items]

        service.read, service.write = read, write

    def _check_request_size(self, items: Sequence[Any]) -> None:
        if len(items) > (self.dcs.behavior.max_request_size or len(items)):
            raise ServiceError(ua.StatusCodes.BadTooManyOperations)

    async def _shut_down(self) -> None:
        await self._server.stop()


def _get_timestamp() -> Any:
    return datetime.fromtimestamp(time.time(), UTC)
