"""The server's metrics, for Prometheus. No label holds anything that a client wrote."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from aiohttp import web
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.exposition import choose_encoder

from gearshift import Result
from gearshift_adapters.server.replies import route_of

_BUCKETS = (0.05, 0.1, 0.25, 0.5, 1, 2, 3, 5, 10, 20, 30, 60, 120, 300)


class Metrics:
    """The counts of one process, since it started."""

    def __init__(self, in_flight: Callable[[], float]) -> None:
        self._registry = CollectorRegistry()
        common: dict[str, Any] = {"namespace": "gearshift", "registry": self._registry}
        ProcessCollector(registry=self._registry)
        Gauge("requests_in_flight", "Requests being served.", **common).set_function(in_flight)
        self._requests = Counter("requests", "Requests, by their finish reason or error code.", ["outcome"], **common)
        self._turns = Histogram("turn_seconds", "The time of turns.", ["route"], buckets=_BUCKETS, **common)
        self._calls = Counter("model_calls", "Requests to models.", ["model", "status"], **common)
        self._tokens = Counter("tokens", "Tokens of every call.", ["model", "kind"], **common)
        self._usd = Counter("usd", "The cost of every call that has a price.", ["model"], **common)
        self._tools = Counter("client_tool_seconds", "Time between tool calls and their results.", **common)

    def count_request(self, outcome: str) -> None:
        self._requests.labels(outcome).inc()

    def count_turn(self, result: Result[Any]) -> None:
        spans = result.trace.spans
        in_tools = next((span.seconds for span in spans if span.attributes.get("caller")), 0.0)
        self._tools.inc(in_tools)
        self._turns.labels(route_of(result) or "none").observe(spans[0].seconds - in_tools)
        for span in spans:
            if span.kind == "model" and span.usage:
                self._calls.labels(span.name, span.status).inc()
                self._tokens.labels(span.name, "input").inc(max(0, span.usage.input))
                self._tokens.labels(span.name, "output").inc(max(0, span.usage.output))
                self._usd.labels(span.name).inc(max(0.0, span.usd or 0.0))

    def response(self, accept: str) -> web.Response:
        encode, kind = choose_encoder(accept)
        return web.Response(body=encode(self._registry), headers={"Content-Type": kind})
