"""Commands to a running loop, over a socket that only its own user can open."""

import asyncio
import json
import logging
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from iac_control.errors import InputError
from iac_control.plant.fields import Table

Reply = dict[str, Any]
_SOCKET = "commands.sock"
_MAX_REQUEST_BYTES = 65_536
_MAX_PATH_LENGTH = 4_000
_REQUEST_TIMEOUT = 10.0  # seconds
_REPLY_TIMEOUT = 600.0  # seconds: a swap waits for the cycle, and a large bundle is slow to check


class Request(Table):
    command: Literal["status", "arm", "disarm", "swap", "rollback"]
    bundle: str = Field("", max_length=_MAX_PATH_LENGTH)
    override_verdict: bool = False


@contextmanager
def _address(state: Path) -> Iterator[str]:
    """A socket's path may have only about 100 bytes, so on Linux it goes by the open folder."""
    folder = os.open(state, os.O_RDONLY)
    try:
        short = Path(f"/proc/self/fd/{folder}")
        yield str((short if short.exists() else state) / _SOCKET)
    finally:
        os.close(folder)


@asynccontextmanager
async def serve_commands(
    state: Path, execute: Callable[[Request], Awaitable[Reply]]
) -> AsyncIterator[None]:
    """Answer each request on the socket in `state` with the result of `execute`, or an error."""

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            reply = await execute(await _read_request(reader))
        except InputError as error:
            reply = {"error": str(error)}
        except Exception as error:  # a command must not end the service
            logging.getLogger(__name__).exception("a command raised an error")
            reply = {"error": f"the command failed: {error!r:.200}."}
        with suppress(OSError, TimeoutError):
            writer.write(json.dumps(reply).encode() + b"\n")
            writer.write_eof()
            # Closing a socket that has unread data would discard the reply.
            async with asyncio.timeout(_REQUEST_TIMEOUT):
                while await reader.read(_MAX_REQUEST_BYTES):
                    pass
        writer.close()

    with socket.socket(socket.AF_UNIX) as channel:
        try:
            (state / _SOCKET).unlink(missing_ok=True)
            with _address(state) as address:
                channel.bind(address)
            (state / _SOCKET).chmod(0o600)  # before it listens
        except OSError as error:
            raise InputError(
                f"{state}: it cannot hold a socket ({error}). Name another in service.state."
            ) from None
        server = await asyncio.start_unix_server(answer, sock=channel, limit=_MAX_REQUEST_BYTES)
        try:
            yield
        finally:
            server.close()
            (state / _SOCKET).unlink(missing_ok=True)


async def _read_request(reader: asyncio.StreamReader) -> Request:
    try:
        data = json.loads(await asyncio.wait_for(reader.readline(), _REQUEST_TIMEOUT))
    except ValueError, RecursionError, OSError:
        raise InputError(
            f"expected a JSON object on one line of up to {_MAX_REQUEST_BYTES:,} bytes, within "
            f"{_REQUEST_TIMEOUT:g} s."
        ) from None
    return Request.parse(data)


def send(state: Path, request: Request) -> Reply:
    """The running loop's reply. A refusal is an `InputError`."""
    with socket.socket(socket.AF_UNIX) as channel:
        channel.settimeout(_REPLY_TIMEOUT)
        try:
            with _address(state) as address:
                channel.connect(address)
            channel.sendall(request.model_dump_json().encode() + b"\n")
            with channel.makefile("rb") as lines:
                reply = json.loads(lines.readline())
        except (OSError, ValueError) as error:
            raise InputError(
                f"{state}: no loop answers ({getattr(error, 'strerror', None) or 'no reply'}). "
                "Check that it is running, and that you are its user."
            ) from None
    if "error" in reply:
        raise InputError(reply["error"])
    return reply
