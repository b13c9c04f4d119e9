"""MQTT, through paho."""

import asyncio
import json
import math
import secrets
import ssl
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from iac_control.errors import InputError
from iac_control.runtime.io.link import Link, Sample
from iac_control.runtime.io.mqtt_session import MqttSession
from iac_control.runtime.io.points import Point
from iac_control.runtime.io.protocols import Mqtt
from iac_control.runtime.io.secrets import reveal
from iac_control.runtime.io.tcp import limit_retransmission

_FIRST_VALUES_TIMEOUT = 0.25  # seconds that the first read waits for a message on each topic
_MESSAGE_EXPIRY_SECONDS = 1  # the shortest that the protocol has


class MqttLink(Link):
    """Publishes at QoS 0 and never retains, so a broker stores no move for an absent device."""

    def __init__(self, settings: Mqtt, directory: Path) -> None:
        self._settings = settings
        self._password = reveal(settings.password, directory, "mqtt.password")
        self._tls = _create_tls_context(settings, directory) if settings.tls else None
        self._messages: dict[str, tuple[bytes, float]] = {}
        """Each topic's last payload and its time of arrival. They outlive a connection."""
        self._properties = None
        if settings.version == "5":  # some brokers queue even QoS 0
            self._properties = Properties(PacketTypes.PUBLISH)
            self._properties.MessageExpiryInterval = _MESSAGE_EXPIRY_SECONDS

    async def open(self, inputs: Sequence[Point], outputs: Sequence[Point]) -> None:
        settings, self._open_time = self._settings, time.monotonic()
        client = paho.Client(
            CallbackAPIVersion.VERSION2,
            # Every broker must accept up to 23 letters and digits.
            settings.client_id or f"iaccontrol{secrets.token_hex(6)}",
            protocol=paho.MQTTv5 if settings.version == "5" else paho.MQTTv311,
        )
        client.connect_timeout = settings.timeout
        if settings.user:
            client.username_pw_set(settings.user, self._password)
        if self._tls:
            client.tls_set_context(self._tls)
        client.on_message = self._store_message
        self._session = MqttSession(client)
        await self._session.connect(
            settings.host, settings.port or (8883 if settings.tls else 1883)
        )
        self._new_topics = list(dict.fromkeys(point.at for point in inputs))
        await self._session.subscribe(self._new_topics)

    async def read(self, points: Sequence[Point]) -> list[Sample]:
        topics, self._new_topics, messages = self._new_topics, [], self._messages
        with suppress(TimeoutError):
            async with asyncio.timeout(min(_FIRST_VALUES_TIMEOUT, self._settings.timeout / 4)):
                await self._session.wait_until(
                    lambda: all(t in messages and messages[t][1] >= self._open_time for t in topics)
                )
        await self._session.synchronize()
        return [_parse_message(point, messages.get(point.at)) for point in points]

    async def write(self, values: Mapping[Point, float]) -> dict[Point, str]:
        payloads: dict[str, Any] = {}
        for point, value in values.items():
            number = int(value) if value.is_integer() else value
            fields = payloads.get(point.at, {})
            payloads[point.at] = number if point.key is None else fields | {point.key: number}
        for topic, payload in payloads.items():
            self._session.client.publish(topic, json.dumps(payload), properties=self._properties)
        await self._session.synchronize()
        return dict.fromkeys(values, "")

    def _store_message(self, _client: Any, _data: Any, message: paho.MQTTMessage) -> None:
        topic, payload = message.topic, bytes(message.payload)
        if not message.retain:
            self._messages[topic] = payload, time.monotonic()
        elif topic not in self._messages or self._messages[topic][0] != payload:
            self._messages[topic] = payload, -math.inf  # it may be from any time

    def select_request(self, points: Sequence[Point]) -> Sequence[Point]:
        return [point for point in points if point.at == points[0].at]

    async def limit_delivery_time(self, seconds: float | None) -> None:
        limit_retransmission(self._session.get_socket(), seconds)

    async def close(self, *, graceful: bool) -> None:
        self._session.close(graceful=graceful)


def _parse_message(point: Point, message: tuple[bytes, float] | None) -> Sample:
    if message is None:
        return Sample.from_fault("nothing received", math.inf)
    payload, received = message
    age = time.monotonic() - received
    try:
        content = json.loads(payload)
    except ValueError, RecursionError:
        content = payload.decode(errors="replace")
    if point.key is not None:
        if not isinstance(content, dict) or point.key not in content:
            return Sample.from_fault(f"no field {point.key!r}", age)
        content = content[point.key]
    return Sample.parse(content, age)


def _create_tls_context(settings: Mqtt, directory: Path) -> ssl.SSLContext:
    password = reveal(settings.key_password, directory, "mqtt.key_password")
    key = "ca"
    try:
        context = ssl.create_default_context(cafile=settings.ca and directory / settings.ca)
        if settings.certificate and settings.private_key:
            key = "certificate"
            files = directory / settings.certificate, directory / settings.private_key
            context.load_cert_chain(*files, password or "")
    except OSError as error:
        raise InputError(
            f"mqtt.{key}: it cannot be loaded ({error.strerror}). Give PEM files, and the key's "
            "password in `key_password`."
        ) from None
    return context
