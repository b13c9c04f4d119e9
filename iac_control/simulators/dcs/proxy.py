"""A TCP proxy that closes idle connections, as protocol gateways and firewalls do."""

import asyncio
from contextlib import suppress

HOST = "127.0.0.1"


class TcpProxy:
    def __init__(self, target_port: int, idle_timeout: float | None = None) -> None:
        """A connection is closed once its client has sent nothing for `idle_timeout` seconds."""
        self._target_port, self.idle_timeout = target_port, idle_timeout
        self.clients: set[asyncio.StreamWriter] = set()

    async def start(self, port: int) -> int:
        """Listen on `port`, or on any free one if it is 0, and return the port."""
        self._server = await asyncio.start_server(self._serve_client, HOST, port)
        return self._server.sockets[0].getsockname()[1]

    def stop(self) -> None:
        self._server.close()
        self._server.abort_clients()

    async def _serve_client(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self.clients.add(writer)
        try:
            with suppress(OSError, asyncio.CancelledError):
                server_reader, server_writer = await asyncio.open_connection(
                    HOST, self._target_port
                )
                await asyncio.gather(
                    self._forward(reader, server_writer, writer),
                    self._forward(server_reader, writer, None),
                )
        finally:
            self.clients.discard(writer)
            writer.close()

    async def _forward(
        self,
        source: asyncio.StreamReader,
        sink: asyncio.StreamWriter,
        client: asyncio.StreamWriter | None,
    ) -> None:
        """Copy `source` to `sink`. `client` is the source's connection, if that is a client."""
        try:
            with suppress(OSError):  # which includes the timeout
                while data := await asyncio.wait_for(
                    source.read(65_536), self.idle_timeout if client else None
                ):
                    sink.write(data)
        finally:
            sink.close()
