"""A light client for the chat, Messages and Responses protocols."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import partial

import aiohttp

from gearshift import Model, ModelError
from gearshift.backend import Backend, Profile, Reply, Request
from gearshift.internal import LoopLocal, in_thread
from gearshift_adapters.models import catalog
from gearshift_adapters.models.chat_request import encode
from gearshift_adapters.models.connections import NETWORK_ERRORS, Connections
from gearshift_adapters.models.failures import UnknownPathError, failure
from gearshift_adapters.models.protocols import PROTOCOLS, DirectModel
from gearshift_adapters.models.response_body import read_response
from gearshift_adapters.models.responses_stream import ResponsesReader
from gearshift_adapters.models.websocket import UpgradeRefusedError, WebSockets
from gearshift_adapters.models.wire_log import note_request

_UNREADABLE_REASONING = re.compile(r"encrypted content.{0,200}could not be|item with id '\w+' not found", re.I)
"""What OpenAI says of reasoning that has expired, or that was written under another account's key."""
_PASSING = (401, 429, 503)
"""Refusals of an upgrade that say nothing of whether the endpoint has WebSockets."""
_OF_AN_ACCOUNT = (402, 403)


class DirectBackend(Backend):
    """The backend for Anthropic, OpenAI and any compatible endpoint, with one connection pool per event loop."""

    def __init__(self) -> None:
        self._connections = LoopLocal(Connections, Connections.aclose)
        self._sockets = LoopLocal(WebSockets, WebSockets.aclose)
        self._prepared: dict[Model, DirectModel] = {}
        self._without_sockets: set[Model] = set()

    def describe(self, model: Model) -> Profile:
        return catalog.describe(model)

    async def warm(self, model: Model) -> None:
        prepared = await self._prepare(model)
        address = prepared.address(prepared.target, {})
        if self._uses_sockets(model) and not callable(model.api_key):
            await (await self._sockets.get()).open(address)
        else:
            await (await self._connections.get()).open(address)

    async def aclose(self) -> None:
        self._prepared.clear()
        await self._sockets.aclose()
        await self._connections.aclose()

    async def stream(self, request: Request, reply: Reply) -> None:
        prepared = await self._prepare(request.model)
        try:
            await self._send(request, prepared, reply)
        except ModelError as error:
            if reply.size:
                raise
            if error.fault == "bad_request" and _UNREADABLE_REASONING.search(str(error)):
                messages = [replace(each, opaque={}) for each in request.messages]
                await self._send(replace(request, messages=messages), prepared, reply)
            elif prepared.may_be_chat_only and (isinstance(error, UnknownPathError) or _wants_bearer(error, prepared)):
                await self._try_chat(request, reply, error)
            else:
                raise

    async def _try_chat(self, request: Request, reply: Reply, refusal: ModelError) -> None:
        """If the address serves the chat protocol, keep to that. If not, its first refusal stands."""
        prepared = await in_thread(partial(DirectModel.of, request.model, "chat"))
        try:
            await self._send(request, prepared, reply)
        except UnknownPathError:
            raise refusal from None
        self._prepared[request.model] = prepared

    async def _send(self, request: Request, prepared: DirectModel, reply: Reply) -> None:
        target = prepared.target.for_request(request)
        body = prepared.body(request, target, reply)
        address, reader = prepared.address(target, body), prepared.protocol.reader(reply, target)
        note_request(prepared.protocol.path, address.headers, body, reader, target)
        try:
            if isinstance(reader, ResponsesReader) and self._uses_sockets(request.model):
                try:
                    await (await self._sockets.get()).send(address, body, reader, target)
                    return
                except UpgradeRefusedError as refusal:
                    self._give_up_sockets(request.model, refusal.status, reply)
            data = encode(body)
            del body  # a copy of the whole history, which the garbage collector would go over while the reply streams
            # Leaving this block before the body has ended closes the connection, which stops the model.
            async with await (await self._connections.get()).post(address, data) as response:
                await read_response(response, reader, target)
        except NETWORK_ERRORS as error:
            if reader.finish is None:  # after the finish reason, only the token counts are lost
                # aiohttp's errors are not chained, since they hold the request's headers.
                detail = error.message if isinstance(error, aiohttp.ClientResponseError) else str(error)
                what = f"lost its connection to {address.url.host}"
                raise failure(target, "connection", what, detail or type(error).__name__) from None
        reader.end()

    def _uses_sockets(self, model: Model) -> bool:
        return model.transport == "websocket" and model not in self._without_sockets

    def _give_up_sockets(self, model: Model, status: int | None, reply: Reply) -> None:
        is_one_users = callable(model.api_key) and status in _OF_AN_ACCOUNT
        if status not in _PASSING and not is_one_users and model not in self._without_sockets:
            self._without_sockets.add(model)
            how = f"with status {status}" if status else "by hanging up"
            reply.notices["transport"] = f"{model.id} refused a WebSocket {how}. Using HTTP."

    async def _prepare(self, model: Model) -> DirectModel:
        if (prepared := self._prepared.get(model)) is None:
            prepared = self._prepared.setdefault(model, await in_thread(partial(DirectModel.of, model)))
        return prepared


def _wants_bearer(error: ModelError, prepared: DirectModel) -> bool:
    """A chat gateway may look for its key before the path, and Messages puts the key in another header."""
    return error.fault == "auth" and prepared.protocol is PROTOCOLS["messages"]
