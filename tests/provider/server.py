"""The HTTP side of the provider: it checks each request, picks a reply, and plays it with its timing and faults."""

import asyncio
import inspect
import itertools
import json
from collections import deque
from functools import partial

from aiohttp import web
from tests.provider import anthropic_messages, gemini, model_rules, openai_chat, openai_responses
from tests.provider.script import Answer, Exchange, Failure, Hangup, Raw, RefusalError, event
from tests.provider.websocket import Session

_DIALECTS = (openai_chat, anthropic_messages, openai_responses, gemini)
_KEEPALIVE_SECONDS = 0.02


class Provider:
    """Plays `replies` in order, then asks `respond(exchange)`. A reply is text or one of `script`'s classes.

    With `strict`, a request that the real provider would refuse gets a 400. With `key`, any other key gets a 401.
    `upgrade` is the status with which a WebSocket is answered.
    """

    def __init__(self, *replies, respond=None, key=None, strict=True, record=True, port=0, ssl=None, upgrade=101):
        self._replies = deque(replies)
        self._respond = respond
        self._key = key
        self._strict = strict
        self._record = record
        self._port = port
        self._ssl = ssl
        self._numbers = itertools.count(1)
        self._upgrade = upgrade
        self.exchanges = []
        self.refusals = 0
        self.upgrades = 0
        self.sessions = set()
        """The WebSockets that are open."""

    def play(self, *replies):
        self._replies.extend(replies)

    @property
    def peers(self):
        """The clients' ends of the connections that are open."""
        transports = (connection.transport for connection in self._runner.server.connections)
        return {transport.get_extra_info("peername") for transport in transports if transport}

    @property
    def last(self):
        return self.exchanges[-1]

    async def __aenter__(self):
        app = web.Application(client_max_size=2**26)
        app.add_routes(web.post(dialect.PATH, partial(self._serve, dialect)) for dialect in _DIALECTS)
        app.add_routes([web.get(openai_responses.PATH, self._serve_socket)])
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.05, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port, backlog=4096, ssl_context=self._ssl).start()
        self.url = f"{'https' if self._ssl else 'http'}://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    def _receive(self, dialect, body, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        peer = request.transport and request.transport.get_extra_info("peername")
        model = request.match_info.get("model") or body.get("model", "")
        exchange = Exchange(next(self._numbers), dialect.NAME, headers, body, peer, model)
        if self._record:
            self.exchanges.append(exchange)
        return exchange

    async def _serve_socket(self, request):
        self.upgrades += 1
        if self._upgrade != 101:
            return web.Response(status=self._upgrade, headers={"Location": "/v1/responses"})
        if self._key and request.headers.get("Authorization") != f"Bearer {self._key}":
            return web.Response(status=401)
        session = Session(request, partial(self._receive, openai_responses), partial(self._choose, openai_responses))
        self.sessions.add(session)
        try:
            return await session.serve()
        finally:
            self.sessions.remove(session)

    async def _serve(self, dialect, request):
        exchange = self._receive(dialect, await request.json(), request)
        try:
            reply = await self._choose(dialect, exchange)
            if isinstance(reply, Failure):
                text = json.dumps(dialect.error(reply.status, reply.message)) if reply.body is None else reply.body
                return web.Response(
                    status=reply.status, text=text, content_type="application/json", headers=reply.headers
                )
            if isinstance(reply, Raw):
                return await _play_raw(reply, request)
            if isinstance(reply, Hangup):
                request.transport.close()
                return web.Response()
            if dialect is not gemini and not exchange.body.get("stream"):
                await asyncio.sleep(reply.first_token + reply.gap * len(reply.pieces()))
                return web.json_response(dialect.whole(reply, exchange))
            return await _play(reply, dialect, exchange, request)
        except (asyncio.CancelledError, ConnectionError):
            exchange.disconnected.set()
            raise asyncio.CancelledError from None

    async def _choose(self, dialect, exchange):
        if self._key and exchange.key != self._key:
            return Failure(401, f"Incorrect API key provided: {exchange.key}")
        try:
            if self._strict:
                dialect.check(exchange)
                model_rules.check(exchange)
        except (RefusalError, LookupError, ValueError) as error:
            self.refusals += 1
            exchange.refusal = repr(error)
            return Failure(getattr(error, "status", 400), exchange.refusal)
        if self._replies:
            reply = self._replies.popleft()
        elif self._respond:
            reply = self._respond(exchange)
            reply = await reply if inspect.isawaitable(reply) else reply
        else:
            reply = Failure(400, "the script has no reply left")
        return Answer(reply) if isinstance(reply, str) else reply


async def _play_raw(raw, request):
    response = web.StreamResponse(headers={"Content-Type": raw.content_type})
    await response.prepare(request)
    for block in raw.blocks:
        await response.write(block if isinstance(block, bytes) else event(block))
        await asyncio.sleep(0)
    return response


async def _play(answer, dialect, exchange, request):
    opening, deltas, closing = dialect.frames(answer, exchange)
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    if dialect is gemini and answer.lane:
        response.headers["x-gemini-service-tier"] = answer.lane
    await response.prepare(request)
    await response.write(b"".join(opening))
    await asyncio.sleep(answer.first_token)
    for delta in deltas[: answer.after if answer.fault else None]:
        await response.write(delta)
        if answer.gap:
            await asyncio.sleep(answer.gap)
    match answer.fault:
        case None:
            await response.write_eof(b"".join(closing))
        case "error":
            await response.write(dialect.STREAM_ERROR)
        case "reset":
            request.transport.abort()
        case "stall":
            await asyncio.Event().wait()
        case "keepalive":
            while True:
                await response.write(dialect.KEEPALIVE)
                await asyncio.sleep(_KEEPALIVE_SECONDS)
    return response
