"""The service's log: a JSON object on each line of standard error, only when something changes."""

import json
import logging
import os
import socket
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from iac_control.logs.journal_format import Cycle, Mode

_LOG = logging.getLogger("iac_control.loop")


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["error"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


def log_as_json() -> None:
    """The protocols' libraries are silenced: they repeat themselves, and may quote a login."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Json())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("iac_control").setLevel(logging.INFO)
    for library in ("asyncua", "pymodbus"):
        logging.getLogger(library).setLevel(logging.CRITICAL + 1)


def event(name: str, *, bad: bool = False, **fields: Any) -> None:
    _LOG.log(logging.WARNING if bad else logging.INFO, name, extra={"fields": fields})


def log_changes(before: Cycle | None, now: Cycle) -> None:
    if before is None or (before.mode, before.reason) != (now.mode, now.reason):
        bad = bool(now.reason) or now.mode not in (Mode.ADVISORY, Mode.CONTROL)
        event("mode", bad=bad, cycle=now.cycle, mode=now.mode, reason=now.reason)
    for key in ("trouble", "rejected", "alarms", "late", "missed"):
        value, old = getattr(now, key), getattr(before, key, None)
        if value != old and (value or old):
            event(key, bad=bool(value), cycle=now.cycle, **{key: value})


def notify(state: str) -> None:
    """Tell systemd, if it is listening (see sd_notify(3))."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            abstract = address.startswith("@")
            channel.sendto(
                state.encode(), socket.MSG_DONTWAIT, "\0" + address[1:] if abstract else address
            )
