"""What the protocol servers of a simulated control system share."""

from abc import ABC, abstractmethod
from typing import ClassVar

from iac_control.errors import InputError
from iac_control.simulators.dcs.proxy import HOST, TcpProxy
from iac_control.simulators.dcs.system import SimulatedDcs


class DcsServer(ABC):
    """Serves a `SimulatedDcs` to this machine alone."""

    default_port: ClassVar[int]

    def __init__(self, dcs: SimulatedDcs) -> None:
        self.dcs, self.port = dcs, 0
        self._proxy: TcpProxy | None = None

    async def start(self, port: int) -> None:
        """Listen on `port`, or on any free one if it is 0."""
        try:
            if self.dcs.behavior.idle_timeout:
                self._proxy = TcpProxy(await self._listen(0), self.dcs.behavior.idle_timeout)
                self.port = await self._proxy.start(port)
            else:
                self.port = await self._listen(port)
        except OSError:
            raise InputError(f"--port: cannot listen on {HOST}:{port}. Choose another.") from None

    async def stop(self) -> None:
        if self._proxy:
            self._proxy.stop()
        await self._shut_down()

    @abstractmethod
    def format_io_file(self, period: str) -> str:
        """Return an IO.toml for this server, with `period` as `loop.period`."""

    @abstractmethod
    async def _listen(self, port: int) -> int:
        """Start serving, and return the port."""

    @abstractmethod
    async def _shut_down(self) -> None: ...
