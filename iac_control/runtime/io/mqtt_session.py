"""A paho client on the asyncio event loop."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from typing import Any

from paho.mqtt import client as paho
from paho.mqtt.reasoncodes import ReasonCode

from iac_control.runtime.io.link import LinkError
from iac_control.runtime.io.tcp import discard_unsent_data_on_close

_KEEPALIVE_SECONDS = 15
_UNUSED_TOPIC = "iac-control/unused"


class MqttSession:
    """One connection of a paho client, driven by the event loop so `publish` sends at once."""

    def __init__(self, client: paho.Client) -> None:
        self.client, self._loop = client, asyncio.get_running_loop()
        self._replies: dict[int | None, list[ReasonCode]] = {}
        self._fault, self._received = "", asyncio.Event()
        self._socket: Any = None
        client.on_connect = lambda _c, _u, _f, code, _p: (
            self._fail(code) if code.is_failure else None
        )
        client.on_disconnect = lambda _c, _u, _f, code, _p: self._fail(code)
        client.on_subscribe = client.on_unsubscribe = self._store_reply

    async def connect(self, host: str, port: int) -> None:
        await asyncio.to_thread(self.client.connect, host, port, _KEEPALIVE_SECONDS)
        self._socket = self.client.socket()
        stream = self.get_socket()
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        discard_unsent_data_on_close(stream)
        self.client.on_socket_close = lambda *_: self._detach_socket()
        self._loop.add_reader(stream, self._receive)
        self._keep_alive()
        await self.wait_until(self.client.is_connected)

    async def subscribe(self, topics: list[str]) -> None:
        _, packet_id = self.client.subscribe([(topic, 0) for topic in topics])
        for topic, code in zip(topics, await self._wait_for_reply(packet_id), strict=True):
            if code.is_failure:
                raise LinkError(f"the broker refuses {topic}: {code}")

    async def synchronize(self) -> None:
        """Make a round trip, after which all earlier packets in both directions have arrived."""
        await self._wait_for_reply(self.client.unsubscribe(_UNUSED_TOPIC)[1])

    async def wait_until(self, condition: Callable[[], bool]) -> None:
        while self.get_socket() and not condition():
            if self.client.want_write():
                await asyncio.sleep(0.001)
                self.client.loop_write()
            else:
                self._received.clear()
                await self._received.wait()

    def get_socket(self) -> Any:
        if self._socket is None:
            raise LinkError(
                f"the broker closed the connection ({self._fault or 'no reason given'})"
            )
        return self._socket

    def close(self, *, graceful: bool) -> None:
        if graceful:
            self.client.disconnect()
        if stream := self._socket:
            self._detach_socket()
            stream.close()

    async def _wait_for_reply(self, packet_id: int | None) -> list[ReasonCode]:
        await self.wait_until(lambda: packet_id in self._replies)
        return self._replies.pop(packet_id)

    def _store_reply(self, _client: Any, _data: Any, packet_id: int, codes: Any, _: Any) -> None:
        self._replies[packet_id] = codes

    def _receive(self) -> None:
        self._received.set()
        self.client.loop_read()
        while isinstance(self._socket, ssl.SSLSocket) and self._socket.pending():
            self.client.loop_read()

    def _keep_alive(self) -> None:
        self._timer = self._loop.call_later(_KEEPALIVE_SECONDS / 3, self._keep_alive)
        self.client.loop_misc()

    def _fail(self, code: ReasonCode) -> None:
        self._fault = self._fault or str(code)

    def _detach_socket(self) -> None:
        if self._socket is not None:
            self._loop.remove_reader(self._socket)
            self._timer.cancel()
            self._socket = None
            self._received.set()
