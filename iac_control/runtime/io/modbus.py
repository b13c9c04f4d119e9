"""Modbus TCP, through pymodbus."""

import asyncio
from collections.abc import Awaitable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from pymodbus.client import AsyncModbusTcpClient
from pymodbus.constants import ExcCodes

from iac_control.runtime.io.link import Link, LinkError, Sample
from iac_control.runtime.io.points import Point
from iac_control.runtime.io.protocols import Modbus
from iac_control.runtime.io.registers import Register, group_adjacent
from iac_control.runtime.io.tcp import discard_unsent_data_on_close, limit_retransmission

# A device answers with either code to a request that is too long or includes one bad register.
_SPLIT_CODES = (ExcCodes.ILLEGAL_ADDRESS, ExcCodes.ILLEGAL_VALUE)
# After these, a write may still have been carried out.
_UNKNOWN_OUTCOME_CODES = (
    ExcCodes.DEVICE_FAILURE,
    ExcCodes.ACKNOWLEDGE,
    ExcCodes.GATEWAY_NO_RESPONSE,
)


class ModbusLink(Link):
    def __init__(self, settings: Modbus) -> None:
        self._settings, self._get_register = settings, cache(settings.register)
        self._max_write_count: int | None = None
        self._single_write_tables: set[str] = set()
        """The tables for which the device has function 5 or 6 only."""

    async def open(self, inputs: Sequence[Point], outputs: Sequence[Point]) -> None:
        host, port, timeout = self._settings.host, self._settings.port, self._settings.timeout
        self._disconnected = disconnected = asyncio.get_running_loop().create_future()

        def handle_state_change(connected: bool) -> None:
            if not connected and not disconnected.done():
                disconnected.set_result(None)

        self._client = AsyncModbusTcpClient(
            host,
            port=port,
            timeout=2 * timeout,
            retries=0,
            reconnect_delay=0,
            trace_connect=handle_state_change,
        )
        if not await self._client.connect():
            raise LinkError(f"{host}:{port} does not accept the connection")
        discard_unsent_data_on_close(self._get_socket())

    async def read(self, points: Sequence[Point]) -> list[Sample]:
        registers = [self._get_register(point) for point in points]
        blocks = group_adjacent(sorted(set(registers), key=lambda r: (r.table, r.start)))
        samples = await self._read_blocks(blocks, registers[0])
        return [samples[register] for register in registers]

    async def _read_blocks(
        self, blocks: list[list[Register]], first_register: Register
    ) -> dict[Register, Sample]:
        """Read the block of `first_register` first, and bisect any block that is refused."""
        client, samples = self._client, dict[Register, Sample]()
        for block in sorted(blocks, key=lambda block: first_register not in block):
            start, count = block[0].start, block[-1].end - block[0].start
            function = {
                "holding": client.read_holding_registers,
                "input": client.read_input_registers,
                "coil": client.read_coils,
                "discrete": client.read_discrete_inputs,
            }[block[0].table]
            reply = await self._send(function(start, count=count, device_id=self._settings.device))
            if not reply.isError():
                words = reply.bits if block[0].kind.kind == "b" else reply.registers
                if len(words) < count:
                    raise LinkError(f"received {len(words)} registers, expected {count}")
                for r in block:
                    samples[r] = Sample.parse(r.decode(words[r.start - start : r.end - start]))
            elif reply.exception_code in _SPLIT_CODES and (half := len(block) // 2):
                samples |= await self._read_blocks([block[:half], block[half:]], first_register)
            else:
                samples |= dict.fromkeys(block, Sample.from_fault(_describe_exception(reply)))
        return samples

    def select_request(self, points: Sequence[Point]) -> Sequence[Point]:
        block = group_adjacent(map(self._get_register, points[: self._max_write_count]))[0]
        return points[: 1 if block[0].table in self._single_write_tables else len(block)]

    async def write(self, values: Mapping[Point, float]) -> dict[Point, str]:
        block = list(map(self._get_register, values))
        words: Any = [
            word
            for register, value in zip(block, values.values(), strict=True)
            for word in register.encode(value)
        ]
        client, table, start = self._client, block[0].table, block[0].start
        # A value of several registers is never split: the device could scan half of it.
        is_single = table in self._single_write_tables and len(words) == 1
        if is_single:
            function: Any = client.write_coil if table == "coil" else client.write_register
        else:
            function = client.write_coils if table == "coil" else client.write_registers
        payload = words[0] if is_single else words
        reply = await self._send(function(start, payload, device_id=self._settings.device))
        if not reply.isError():
            return dict.fromkeys(values, "")
        if reply.exception_code in _UNKNOWN_OUTCOME_CODES:
            raise LinkError(f"{table}:{start}: {_describe_exception(reply)}")
        if reply.exception_code in _SPLIT_CODES and len(block) > 1:
            self._max_write_count = len(block) // 2
            return {}
        if reply.exception_code == ExcCodes.ILLEGAL_FUNCTION:
            if table not in self._single_write_tables:
                self._single_write_tables.add(table)
                return {}
            self._single_write_tables.remove(table)
            if len(words) > 1:
                return dict.fromkeys(values, "the device lacks function 16; use a 16-bit `type`")
        return dict.fromkeys(values, _describe_exception(reply))

    async def _send(self, request: Awaitable[Any]) -> Any:
        """Await `request`. pymodbus would wait for its timeout if the server disconnects."""
        reply = asyncio.ensure_future(request)
        try:
            await asyncio.wait([reply, self._disconnected], return_when=asyncio.FIRST_COMPLETED)
            if not reply.done():
                raise LinkError("the server closed the connection")
            return reply.result()
        finally:
            reply.cancel()
            await asyncio.gather(reply, return_exceptions=True)

    async def limit_delivery_time(self, seconds: float | None) -> None:
        limit_retransmission(self._get_socket(), seconds)

    async def close(self, *, graceful: bool) -> None:
        self._client.close()

    def get_wire_type(self, point: Point) -> np.dtype:
        return self._get_register(point).kind

    def _get_socket(self) -> Any:
        if not (transport := self._client.ctx.transport):
            raise LinkError("the server closed the connection")
        return transport.get_extra_info("socket")


def _describe_exception(reply: Any) -> str:
    return f"Modbus exception {reply.exception_code}"
