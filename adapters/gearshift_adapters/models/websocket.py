"""The Responses API over WebSockets. Each socket remembers its last turn, so the next sends only what is new."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Coroutine, Hashable
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass, field
from typing import Any, TypeVar

import aiohttp

from gearshift import ModelError
from gearshift_adapters.models.chat_request import encode
from gearshift_adapters.models.connections import NETWORK_ERRORS, WARM_SECONDS, Address, new_session
from gearshift_adapters.models.history import Json
from gearshift_adapters.models.response_body import read_events
from gearshift_adapters.models.responses_request import without_id
from gearshift_adapters.models.responses_stream import ResponsesReader
from gearshift_adapters.models.sse import EVENT_BYTES
from gearshift_adapters.models.target import ProviderTarget

T = TypeVar("T")

_IDLE_SECONDS = 300
_OLDEST_SECONDS = 55 * 60  # OpenAI ends a socket after an hour
_MOST_IDLE = 256
_CLOSE_SECONDS = 0.25
_NOT_SENT = ("stream", "background")
_NOT_IN_HANDSHAKE = ("content-type", "accept", "accept-encoding")
_FORGOTTEN = ("previous_response_not_found", "websocket_connection_limit_reached")


class UpgradeRefusedError(Exception):
    """The endpoint would not open a WebSocket. `status` is None if it hung up."""

    def __init__(self, status: int | None) -> None:
        self.status = status


@dataclass(slots=True, eq=False)
class _Socket:
    """A WebSocket, and the last turn on it, which the server also holds."""

    owner: Hashable = field(repr=False)
    """The address and headers, key included, that it was opened with."""
    wire: aiohttp.ClientWebSocketResponse
    opened: float
    response_id: str | None = None
    model: str = ""
    sent: list[Json] = field(default_factory=list)
    output: list[Json] = field(default_factory=list)
    listening: asyncio.Task[aiohttp.WSMessage] | None = None
    """The wait for its next message, which also answers pings while it is idle."""

    @property
    def is_mid_loop(self) -> bool:
        return any(item.get("type") == "function_call" for item in self.output)

    def holds(self, body: Json) -> int:
        """How many items at the start of a request's input need not be sent again."""
        items, known = body["input"], len(self.sent) + len(self.output)
        if not self.response_id or body["model"] != self.model or len(items) <= known:
            return 0
        same_reply = list(map(_gist, items[len(self.sent) : known])) == self.output
        return known if same_reply and items[: len(self.sent)] == self.sent else 0


class WebSockets:
    """One event loop's sockets. Each serves one call at a time, so that closing it cancels that call alone."""

    def __init__(self) -> None:
        tracing = aiohttp.TraceConfig()
        tracing.on_request_redirect.append(_refuse_redirect)
        self._session = new_session(tracing)
        self._loop = asyncio.get_running_loop()
        self._idle: dict[_Socket, asyncio.TimerHandle] = {}
        """From the longest idle, each with the timer that closes it."""
        self._tasks: set[asyncio.Task[Any]] = set()

    async def open(self, address: Address) -> None:
        """Have a socket ready. Failing to get one is left for the first call to report."""
        if not any(socket.owner == _owner(address) for socket in self._idle):
            with suppress(UpgradeRefusedError, *NETWORK_ERRORS):
                async with asyncio.timeout(WARM_SECONDS):
                    self._rest(await self._connect(address))

    async def send(self, address: Address, body: Json, reader: ResponsesReader, target: ProviderTarget) -> None:
        """One call. If an idle socket turns out to be lost, or to have forgotten, a new one is sent everything."""
        if socket := self._take(_owner(address), body):
            try:
                return await self._turn(socket, body, reader, target)
            except NETWORK_ERRORS:
                if reader.has_begun:
                    raise
            except ModelError:
                if reader.has_begun or reader.error_code not in _FORGOTTEN:
                    raise
        return await self._turn(await self._connect(address), body, reader, target)

    async def aclose(self) -> None:
        for socket in list(self._idle):
            self._close(socket)
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._session.close()

    async def _turn(self, socket: _Socket, body: Json, reader: ResponsesReader, target: ProviderTarget) -> None:
        event = {"type": "response.create", **{name: value for name, value in body.items() if name not in _NOT_SENT}}
        if held := socket.holds(body):
            event.update(previous_response_id=socket.response_id, input=body["input"][held:])
        try:
            await socket.wire.send_frame(encode(event), aiohttp.WSMsgType.TEXT)
            message = await (socket.listening or socket.wire.receive())
            socket.listening = None
            while not read_events([_data(message)], reader, target):
                message = await socket.wire.receive()
            reader.end()
        except BaseException:
            self._close(socket)  # which stops the model
            raise
        socket.response_id = reader.response_id if reader.finish == "stop" else None
        socket.model, socket.sent, socket.output = body["model"], body["input"], list(map(_gist, reader.items()))
        self._rest(socket)

    async def _connect(self, address: Address) -> _Socket:
        headers = {name: value for name, value in address.headers.items() if name not in _NOT_IN_HANDSHAKE}
        try:
            wire = await self._session.ws_connect(
                address.url, headers=headers, proxy=address.proxy, ssl=address.trust, max_msg_size=EVENT_BYTES
            )
        except aiohttp.ClientResponseError as error:
            raise UpgradeRefusedError(error.status) from None
        except aiohttp.ServerDisconnectedError:
            raise UpgradeRefusedError(None) from None
        return _Socket(_owner(address), wire, self._loop.time())

    def _take(self, owner: Hashable, body: Json) -> _Socket | None:
        """The socket that holds the most of this request, or else one that no tool loop is coming back to."""
        own = [socket for socket in self._idle if socket.owner == owner]
        best = max(own, key=lambda socket: socket.holds(body), default=None)
        if best is None or not best.holds(body):
            best = next((socket for socket in own if not socket.is_mid_loop), None)
        if best:
            self._idle.pop(best).cancel()
        return best

    def _rest(self, socket: _Socket) -> None:
        def close_if_idle(_: object) -> None:
            if socket in self._idle and socket.listening is listening:
                self._close(socket)

        seconds = min(_IDLE_SECONDS, socket.opened + _OLDEST_SECONDS - self._loop.time())
        self._idle[socket] = self._loop.call_later(seconds, self._close, socket, context=Context())
        listening = socket.listening = self._start(socket.wire.receive())
        listening.add_done_callback(close_if_idle, context=Context())
        if len(self._idle) > _MOST_IDLE:
            self._close(next(iter(self._idle)))

    def _close(self, socket: _Socket) -> None:
        """In a task of its own, since the caller may have been cancelled."""

        async def close() -> None:
            with suppress(TimeoutError):
                async with asyncio.timeout(_CLOSE_SECONDS):
                    await socket.wire.close()

        if timer := self._idle.pop(socket, None):
            timer.cancel()
        self._start(close())

    def _start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = self._loop.create_task(work, context=Context())  # so that it keeps no run alive
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard, context=Context())
        return task


def _owner(address: Address) -> Hashable:
    return address.url, frozenset(address.headers.items())


def _data(message: aiohttp.WSMessage) -> bytes:
    if message.type is aiohttp.WSMsgType.TEXT:
        return str(message.data).encode()
    if message.type is aiohttp.WSMsgType.BINARY:
        return bytes(message.data)
    raise ConnectionResetError(f"the WebSocket closed ({message.extra or message.data or 'no reason given'})")


def _gist(item: Json) -> Json:
    """What an item of a reply says, whatever ids it is sent with and however its arguments are spaced."""
    if item.get("type") == "function_call":
        with suppress(ValueError):
            arguments = json.dumps(json.loads(item["arguments"] or "{}"))
            return {"type": "function_call", "call_id": item["call_id"], "name": item["name"], "arguments": arguments}
    return without_id(item)


async def _refuse_redirect(_session: object, _context: object, details: aiohttp.TraceRequestRedirectParams) -> None:
    details.response.close()
    raise UpgradeRefusedError(details.response.status)
