"""The HTTP server: its addresses, limits and life."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import anyio
from aiohttp import ClientError, web
from aiohttp.http import HttpProcessingError
from yarl import URL

from gearshift import Budget, ConfigError, Orchestrator
from gearshift.internal import engine_of, in_thread, require_count, require_number, schema_output
from gearshift_adapters.server.access import Access, require_safe_address
from gearshift_adapters.server.chat_writer import ChatWriter
from gearshift_adapters.server.errors import ApiError, try_later
from gearshift_adapters.server.metrics import Metrics
from gearshift_adapters.server.requests import read_feedback
from gearshift_adapters.server.responses_writer import ResponsesWriter
from gearshift_adapters.server.turns import APIS, TurnEndpoint, internal_error

_POSTED = (*APIS, "/v1/feedback")
_BODY_SECONDS = 60
_SAVING_SECONDS = 1.5
"""How long another process may take to put a run into a state folder that both share."""
_silent = logging.Logger("gearshift.server.http", logging.CRITICAL + 1)
"""For aiohttp, whose complaints about a malformed request quote it."""


class Server:
    """An orchestrator behind OpenAI's chat API: `async with agent, Server(agent).listen() as url`.

    Args:
        agent: Routes each request as one turn. Its own tools are not offered.
        budget: Each request's, unless its headers say otherwise. They cannot raise `usd`.
        key: What clients must give as their API key. Without one it listens only on loopback.
        aliases: More names for the model "gearshift".
        allow_origins: The web pages that may call it, such as "http://localhost:3000".
        allow_hosts: Other names than loopback's by which it may be reached when it has no key.
        max_requests: The most requests in flight. One more gets a 429.
        max_body: The most bytes in a request. A larger one gets a 413.
        keep_alive: Seconds between the comments that hold a silent stream open.
    """

    def __init__(
        self,
        agent: Orchestrator,
        *,
        budget: Budget | None = None,
        key: str | None = None,
        aliases: Iterable[str] = (),
        allow_origins: Iterable[str] = (),
        allow_hosts: Iterable[str] = (),
        max_requests: int = 2_048,
        max_body: int = 32 * 2**20,
        keep_alive: float = 2.0,
    ) -> None:
        require_count("max_requests", max_requests)
        require_count("max_body", max_body)
        require_number("keep_alive", keep_alive, low=0.01, high=3_600)
        self._agent = agent
        self._budget = budget or Budget()
        self._access = Access(key, allow_origins, allow_hosts)
        self._max_requests = max_requests
        self._max_body = max_body
        self._in_flight = 0
        self._closing = False
        self._metrics = Metrics(lambda: self._in_flight)
        self._turns = TurnEndpoint(agent, self._budget, aliases, keep_alive, self._metrics)

    @asynccontextmanager
    async def listen(self, host: str = "127.0.0.1", port: int = 0, *, grace: float = 30) -> AsyncIterator[str]:
        """Serve until the block is left, and give the base URL. Requests then have `grace` seconds to finish."""
        require_safe_address(host, keyed=self._access.keyed)
        require_number("port", port, high=65_535)
        require_number("grace", grace)
        await self._agent.explain("Is the budget usable?", budget=self._budget, route="standard")
        await in_thread(lambda: schema_output({}))  # its imports would hold up every request in flight
        server = web.Server(self._handle, handler_cancellation=True, access_log=None, logger=_silent)
        runner = web.ServerRunner(server, shutdown_timeout=1)
        await runner.setup()
        try:
            site = web.TCPSite(runner, host, port, backlog=4_096)
            try:
                await site.start()
            except OSError as error:
                raise ConfigError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from None
            self._closing = False
            yield str(URL.build(scheme="http", host=host or "localhost", port=runner.addresses[0][1], path="/v1"))
        finally:
            with anyio.CancelScope(shield=True):
                await self._drain(runner, grace)

    async def _drain(self, runner: web.BaseRunner, grace: float) -> None:
        self._closing = True
        for site in runner.sites:
            await site.stop()
        with anyio.move_on_after(grace):
            while self._in_flight:
                await anyio.sleep(0.02)
        self._turns.cut_short()
        await runner.cleanup()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        cors = self._access.cors(request.headers)
        try:
            response = await self._dispatch(request, cors)
        except ApiError as error:
            self._metrics.count_request(error.code)
            response = error.response()
        except (asyncio.CancelledError, ConnectionError):
            self._metrics.count_request("hung_up")
            raise
        except Exception as error:
            self._metrics.count_request("internal_error")
            response = internal_error(error).response()
        if not response.prepared:
            response.headers.update(cors)
        if self._closing or request.content.exception() or not request.content.is_eof():
            response.force_close()
        return response

    async def _dispatch(self, request: web.BaseRequest, cors: dict[str, str]) -> web.StreamResponse:
        self._access.refuse_pages(request.headers)
        if self._closing:
            raise try_later(503, "shutting_down", "The server is shutting down.")
        method, path = "GET" if request.method == "HEAD" else request.method, request.path.rstrip("/")
        if method == "OPTIONS":
            return web.Response(status=204)
        if (method, path) == ("GET", "/health"):
            return web.json_response({"status": "ok"})
        self._access.require_key(request.headers)
        match method, path:
            case "POST", _ if path in _POSTED:
                return await self._admit(request, path, cors)
            case "GET", "/metrics":
                return self._metrics.response(request.headers.get("Accept", ""))
            case "GET", "/v1/models":
                return web.json_response({"object": "list", "data": list(map(_model, self._turns.routes))})
            case "GET", _ if path.startswith("/v1/models/"):
                self._turns.route(name := path.removeprefix("/v1/models/"))
                return web.json_response(_model(name))
            case _ if path in _POSTED:
                raise ApiError(405, "method_not_allowed", f"{path} takes a POST.", headers={"Allow": "POST"})
        raise ApiError(404, "unknown_url", f"{method} {path:.100} is not served. Use POST /v1/chat/completions.")

    async def _admit(self, request: web.BaseRequest, path: str, cors: dict[str, str]) -> web.StreamResponse:
        if self._in_flight >= self._max_requests:
            raise try_later(429, "too_many_requests", f"The server is at its limit of {self._max_requests:,} requests.")
        self._in_flight += 1
        try:
            body = await self._read(request)
            return await (self._turns.serve(request, path, body, cors) if path in APIS else self._feedback(body))
        finally:
            self._in_flight -= 1

    async def _read(self, request: web.BaseRequest) -> bytes:
        size, pieces = request.content_length or 0, []
        if size <= self._max_body:
            if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
                request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            size = 0
            try:
                async with asyncio.timeout(None if request.content.is_eof() else _BODY_SECONDS):
                    while size <= self._max_body and (piece := await request.content.readany()):
                        size += len(piece)
                        pieces.append(piece)
            except TimeoutError:
                raise ApiError(408, "request_timeout", f"The body did not arrive in {_BODY_SECONDS} s.") from None
            except (web.RequestPayloadError, HttpProcessingError, ClientError):
                raise ApiError(400, "invalid_body", "The body is not encoded as its headers say.") from None
        if size > self._max_body:
            raise ApiError(413, "request_too_large", f"The body is over the limit of {self._max_body:,} bytes.")
        return b"".join(pieces)

    async def _feedback(self, body: bytes) -> web.Response:
        told = read_feedback(body)
        run_id = told.run_id.removeprefix(ChatWriter.prefix).removeprefix(ResponsesWriter.prefix)
        config, teach = engine_of(self._agent).config, partial(self._agent.feedback, run_id, correct=told.correct)
        for wait in (0, _SAVING_SECONDS) if config.state else (0,):
            await anyio.sleep(wait)
            try:
                if config.policy.observes_async:  # which must be on this loop
                    teach()
                else:
                    await in_thread(teach)
            except ConfigError:
                continue
            return web.json_response({"run_id": run_id, "correct": told.correct})
        raise ApiError(404, "run_not_found", f"The run {run_id!r} is unknown, unfinished or too old.", "run_id")


def _model(name: str) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "gearshift"}
