"""A simulated control system's MQTT gateway, for a broker on this machine."""

import asyncio
import json
from contextlib import suppress
from typing import Any

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion

from iac_control.errors import InputError
from iac_control.runtime.io.link import LinkError
from iac_control.runtime.io.mqtt_session import MqttSession
from iac_control.simulators.dcs.io_template import format_io_file
from iac_control.simulators.dcs.proxy import HOST
from iac_control.simulators.dcs.server import DcsServer
from iac_control.simulators.dcs.system import SimulatedDcs

_CONNECT_TIMEOUT = 10.0  # seconds
_LOOP_OUTPUTS = ("write", "advice", "mode", "heartbeat")


class MqttGateway(DcsServer):
    """Publishes each tag under `plant/` when it changes, and all of them every `publish_interval`.

    A number that is published under `set/` is written to the tag of that name.
    """

    default_port = 1883

    def __init__(self, dcs: SimulatedDcs, prefix: str = "", publish_interval: float = 0.5) -> None:
        """`prefix` precedes every topic."""
        super().__init__(dcs)
        self.prefix, self._publish_interval = prefix, publish_interval
        self.silent_tags: set[str] = set()
        self._published: dict[str, float] = {}

    async def start(self, port: int) -> None:
        """Connect to the broker on `port`."""
        self.port = await self._listen(port)

    def format_io_file(self, period: str) -> str:
        def format_topic(name: str) -> str:
            direction = "set" if name.rpartition(".")[2] in _LOOP_OUTPUTS else "plant"
            return json.dumps(f"{self.prefix}{direction}/{name}")

        table = f'[mqtt]\nhost = "{HOST}"\nport = {self.port}\ntls = false'
        return format_io_file(self.dcs.simulator.plant, table, format_topic, period)

    def publish_changes(self) -> None:
        """Publish the clock last, so that a client that sees it has all of that sample."""
        tags = self.dcs.tags
        for name in sorted(
            tags.keys() - self.silent_tags, key=lambda name: (name == "clock", name)
        ):
            if tags[name] != self._published.get(name):
                self._published[name] = tags[name]
                self.session.client.publish(f"{self.prefix}plant/{name}", json.dumps(tags[name]))

    async def _listen(self, port: int) -> int:
        self.session = MqttSession(paho.Client(CallbackAPIVersion.VERSION2))
        self.session.client.on_message = self._handle_message
        try:
            async with asyncio.timeout(_CONNECT_TIMEOUT):
                await self.session.connect(HOST, port)
                await self.session.subscribe([f"{self.prefix}set/#"])
        except OSError, LinkError:
            raise InputError(
                f"--port: no MQTT broker accepts an anonymous client on {HOST}:{port}. Start one, "
                f"such as `mosquitto -p {port}`."
            ) from None
        self.dcs.scan_listeners.append(self.publish_changes)
        self._publish_all()
        return port

    def _publish_all(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(
            self._publish_interval, self._publish_all
        )
        self._published.clear()
        self.publish_changes()

    def _handle_message(self, _client: Any, _data: Any, message: paho.MQTTMessage) -> None:
        name = message.topic.removeprefix(f"{self.prefix}set/")
        with suppress(ValueError):  # MQTT has no reply in which to refuse a message
            value = float(message.payload)
            if self.dcs.can_write(name):  # paho cannot publish from within its own callback
                asyncio.get_running_loop().call_soon(self.dcs.write, name, value)

    async def _shut_down(self) -> None:
        self._timer.cancel()
        self.dcs.scan_listeners.remove(self.publish_changes)
        self.session.close(graceful=True)
