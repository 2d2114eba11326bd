"""A reply as server-sent events."""

from __future__ import annotations

import asyncio
from time import monotonic
from typing import Protocol

from aiohttp import web

from gearshift.events import Event, StepRouted, TextDelta
from gearshift_adapters.server.errors import ApiError
from gearshift_adapters.server.replies import TurnReply, as_headers

_HEADERS = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
_KEEP_ALIVE = b": keep-alive\n\n"
_BURST_SECONDS = 0.0005
"""Words that follow a write this closely came with it, and are cheaper as one event."""


class Writer(Protocol):
    """One reply in one API's form: whole, or as the events of a stream, in this order."""

    def whole(self, reply: TurnReply) -> bytes: ...
    def opening(self) -> bytes: ...
    def text(self, delta: str) -> bytes: ...
    def closing(self, reply: TurnReply) -> bytes: ...
    def failure(self, error: ApiError) -> bytes: ...


class ReplyStream:
    """The response to one streamed request.

    It begins with the first text or keep-alive, so that a failure before then still gets its own status.
    """

    def __init__(self, request: web.BaseRequest, writer: Writer, headers: dict[str, str]) -> None:
        self._request = request
        self._writer = writer
        self._headers = _HEADERS | headers
        self._opening = writer.opening()
        self._response: web.StreamResponse | None = None
        self._transport: asyncio.Transport | None = None
        """The client's, once a chunked response has begun on it."""
        self._wrote_at = 0.0
        self._unsent: list[str] = []
        self._spoke = False
        self._news = asyncio.Event()
        self._timer: asyncio.TimerHandle

    def hear(self, event: Event) -> None:
        if isinstance(event, TextDelta):
            self._unsent.append(event.text)
            self._pass_on()
        elif isinstance(event, StepRouted) and not self._response:
            self._headers |= as_headers({"route": str(event.decision.route)})

    async def relay(self, turn: asyncio.Task[TurnReply], keep_alive: float) -> web.StreamResponse:
        """Send the turn's text as it comes, and then its end. Text that waits for a slow client goes as one event."""
        self._wait_to_tick(keep_alive)
        turn.add_done_callback(lambda _: self._news.set())
        try:
            while await self._news.wait() and not turn.done():
                self._news.clear()
                await self._send(self._text() or _KEEP_ALIVE)
        finally:
            self._timer.cancel()
        try:
            reply = turn.result()
        except ApiError as error:
            if self._response is None:
                raise
            return await self._end(self._text() + self._writer.failure(error))
        if not (self._spoke or self._unsent):
            self._unsent.append(reply.text)
        self._headers |= as_headers(reply.account)
        return await self._end(self._text() + self._writer.closing(reply))

    def _pass_on(self) -> None:
        """A client that keeps up is written to at once. Waking `relay` would cost a turn of the loop for each word."""
        transport, in_burst = self._transport, self._news.is_set() or monotonic() < self._wrote_at + _BURST_SECONDS
        if in_burst or transport is None or transport.is_closing() or transport.get_write_buffer_size():
            self._news.set()
        elif events := self._text():
            transport.write(b"%x\r\n%b\r\n" % (len(events), events))
            self._wrote_at = monotonic()

    def _wait_to_tick(self, seconds: float) -> None:
        self._timer = asyncio.get_running_loop().call_later(seconds, self._tick, seconds)

    def _tick(self, seconds: float) -> None:
        self._news.set()
        self._wait_to_tick(seconds)

    def _text(self) -> bytes:
        text, self._unsent = "".join(self._unsent), []
        self._spoke |= bool(text)
        return self._writer.text(text) if text else b""

    async def _send(self, events: bytes) -> None:
        if self._response is None:
            self._response, events = web.StreamResponse(headers=self._headers), self._opening + events
            await self._response.prepare(self._request)
        await self._response.write(events)
        if "Transfer-Encoding" in self._response.headers:  # which HTTP/1.0 does not have
            self._transport = self._request.transport

    async def _end(self, events: bytes) -> web.StreamResponse:
        if self._response is None:
            return web.Response(body=self._opening + events, headers=self._headers)
        await self._response.write_eof(events)
        return self._response
