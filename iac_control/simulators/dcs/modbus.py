"""A simulated control system's Modbus TCP server."""

from typing import Any

from pymodbus.constants import ExcCodes
from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from iac_control.runtime.io.registers import Register
from iac_control.simulators.dcs.io_template import format_io_file
from iac_control.simulators.dcs.proxy import HOST
from iac_control.simulators.dcs.server import DcsServer
from iac_control.simulators.dcs.system import SimulatedDcs


class ModbusServer(DcsServer):
    """The tags fill the holding registers as float32, except for the clock, which is a float64."""

    default_port = 5020

    def __init__(self, dcs: SimulatedDcs, order: str = "abcd") -> None:
        super().__init__(dcs)
        self._order, start = order, 0
        self.registers: dict[str, Register] = {}
        for name in dcs.tags:
            kind = "float64" if name == "clock" else "float32"
            self.registers[name] = Register.parse(f"holding:{start}", kind, order)
            start = self.registers[name].end

    def format_io_file(self, period: str) -> str:
        def format_address(name: str) -> str:
            register = self.registers[name]
            address = f'"holding:{register.start}"'
            is_default = register.kind == "float32"
            return address if is_default else f'{{ at = {address}, type = "{register.kind}" }}'

        keys = f'host = "{HOST}"\nport = {self.port}\ntype = "float32"\norder = "{self._order}"'
        return format_io_file(self.dcs.simulator.plant, f"[modbus]\n{keys}", format_address, period)

    async def handle_request(
        self, function_code: int, first: int, start: int, count: int, words: list[int], new: Any
    ) -> Any:
        """Read `count` registers from `start` into `words`, or write `new` to them, all or none.

        `words` begins at the address `first`. Returns a Modbus exception code, or None.
        """
        if count > (self.dcs.behavior.max_request_size or count):
            return ExcCodes.ILLEGAL_VALUE
        end = start + count
        tags = {n: r for n, r in self.registers.items() if r.start < end and r.end > start}
        if new and not all(
            self.dcs.can_write(name) and start <= r.start and r.end <= end
            for name, r in tags.items()
        ):
            return ExcCodes.ILLEGAL_ADDRESS
        for name, r in tags.items():
            if new:
                self.dcs.write(name, r.decode(new[r.start - start : r.end - start]))
            else:
                words[r.start - first : r.end - first] = r.encode(self.dcs.tags[name])
        return None

    async def _listen(self, port: int) -> int:
        count = max(register.end for register in self.registers.values())
        block = SimData(0, count=count, values=0, datatype=DataType.REGISTERS)
        device = SimDevice(1, [block], action=self.handle_request)
        self._server = ModbusTcpServer(device, address=(HOST, port))
        try:
            await self._server.serve_forever(background=True)
        except RuntimeError as error:  # pymodbus's report of a port in use
            raise OSError from error
        return self._server.transport.sockets[0].getsockname()[1]  # type: ignore[attr-defined]

    async def _shut_down(self) -> None:
        await self._server.shutdown()
