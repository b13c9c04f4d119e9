"""Prometheus metrics and the health check, over HTTP."""

import json
import socket
from collections.abc import Callable, Iterable
from threading import Thread
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, make_server

import prometheus_client as prometheus
from prometheus_client.exposition import ThreadingWSGIServer

from iac_control.errors import InputError
from iac_control.logs.journal_format import Cycle, Mode
from iac_control.runtime.loop.journal import Journal
from iac_control.runtime.move import Status

_SECONDS = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
_FIGURES = {
    "cost_to_go": "The critic's discounted cost from now on, under the advice.",
    "extra_cost": "What the move in force costs over the one that was advised.",
    "bellman_residual": "By how much the last step was dearer than the critic had said.",
}
_BY_NAME = {
    "measured": "Each measurement, as read.",
    "read_back": "Each action in force.",
    "advice": "Each advised action.",
    "drift": "Each watched error's running RMS, as a share of its limit.",
}


class Metrics:
    def __init__(self, problems: Callable[[], list[str]]) -> None:
        self._problems, self._registry = problems, prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=self._registry)

        def make(kind: Any, name: str, text: str, *labels: str, **options: Any) -> Any:
            return kind(f"iac_{name}", text, labels, registry=self._registry, **options)

        gauge, counter = prometheus.Gauge, prometheus.Counter
        healthy = make(gauge, "healthy", "1 while the health check passes.")
        healthy.set_function(lambda: not problems())
        self._mode = make(gauge, "mode", "1 for the supervisor's present mode.", "mode")
        self._bundle = make(gauge, "bundle", "1 for the bundle in use.", "bundle")
        self._cycles = make(counter, "cycles", "Cycles, by the solve's status.", "status")
        self._late = make(counter, "missed_deadlines", "Cycles that were late or never ran.")
        self._rejected = make(counter, "rejected", "Measurements that failed a check.", "name")
        self._alarm = make(gauge, "drift_alarm", "1 while a drift alarm stands.", "name")
        self._backlog = make(gauge, "journal_backlog", "Cycles that wait for the disk.")
        self._free_bytes = make(gauge, "journal_free_bytes", "Free space on the journal's disk.")
        self._disk_alarm = make(gauge, "journal_disk_alarm", "1 while that disk is nearly full.")
        self._seconds = make(
            prometheus.Histogram, "cycle_seconds", "From due to the heartbeat.", buckets=_SECONDS
        )
        self._figures = {key: make(gauge, key, text) for key, text in _FIGURES.items()}
        self._by_name = {key: make(gauge, key, text, "name") for key, text in _BY_NAME.items()}
        self._names: dict[str, set[str]] = {key: set() for key in _BY_NAME}
        for status in Status:
            self._cycles.labels(status)
        self._server: ThreadingWSGIServer | None = None

    def show_mode(self, present: Mode) -> None:
        for mode in Mode:
            self._mode.labels(mode).set(mode == present)

    def observe(self, cycle: Cycle, journal: Journal) -> None:
        self._bundle.clear()
        self._bundle.labels(cycle.bundle).set(1)
        self._cycles.labels(cycle.status).inc()
        self._late.inc(cycle.late + cycle.missed)
        self._seconds.observe(cycle.seconds)
        self._backlog.set(len(journal.backlog))
        self._free_bytes.set(journal.free_bytes)
        self._disk_alarm.set(bool(journal.disk_alarm))
        for name in cycle.rejected:
            self._rejected.labels(name).inc()
        for key, gauge in self._figures.items():
            gauge.set(float("nan") if (value := getattr(cycle, key)) is None else value)
        for key, gauge in self._by_name.items():
            self._names[key].update(values := getattr(cycle, key))
            for name in self._names[key]:
                gauge.labels(name).set(values.get(name, float("nan")))
        for name in self._names["drift"]:
            self._alarm.labels(name).set(name in cycle.alarms)

    def serve(self, host: str, port: int) -> int:
        """Returns the port."""
        metrics = prometheus.make_wsgi_app(self._registry)

        def app(request: dict[str, Any], respond: Callable[..., Any]) -> Iterable[bytes]:
            if request["PATH_INFO"] != "/health":
                return metrics(request, respond)
            problems = self._problems()
            status = "503 Service Unavailable" if problems else "200 OK"
            respond(status, [("Content-Type", "application/json")])
            return [json.dumps({"healthy": not problems, "problems": problems}).encode()]

        class Server(ThreadingWSGIServer):
            address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

        try:
            self._server = server = make_server(host, port, app, Server, _Quiet)
        except OSError as error:
            raise InputError(
                f"service.port: cannot listen on {host}:{port} ({error.strerror}). Choose another."
            ) from None
        Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        return server.server_port

    def close(self) -> None:
        if self._server:
            self._server.shutdown()
            self._server.server_close()


class _Quiet(WSGIRequestHandler):
    timeout = 10

    def log_message(self, *_: Any) -> None:
        pass
