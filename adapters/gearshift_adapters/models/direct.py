"""A light client for OpenAI-compatible chat endpoints."""

from __future__ import annotations

import asyncio
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import aiohttp
from pydantic_core import from_json
from yarl import URL

from gearshift import ConfigError, Model
from gearshift.backend import Backend, Profile, Reply, Request
from gearshift.internal import Lane, LoopLocal, in_thread
from gearshift_adapters.models import catalog
from gearshift_adapters.models.chat_request import ask_for_lane, chat_request, encode
from gearshift_adapters.models.chat_stream import ChatReader
from gearshift_adapters.models.connections import Address, Connections
from gearshift_adapters.models.failures import failure, http_failure
from gearshift_adapters.models.history import Json
from gearshift_adapters.models.network import proxy_for, trust_for
from gearshift_adapters.models.sse import EVENT_BYTES, EventSplitter
from gearshift_adapters.models.target import ProviderTarget

_ERROR_BYTES = 2**16
_LINGER_SECONDS = 0.05
_NETWORK_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)


@dataclass(frozen=True, slots=True)
class _DirectModel:
    """All that is the same for every request to one model."""

    target: ProviderTarget
    address: Address
    lanes: Mapping[Lane, Mapping[str, str]]

    @classmethod
    def of(cls, model: Model) -> _DirectModel:
        target = ProviderTarget.of(model)
        url = _chat_url(target)
        headers = {"Content-Type": "application/json", "Accept": "text/event-stream", "Accept-Encoding": "identity"}
        if target.key:
            headers["Authorization"] = f"Bearer {target.key}"
            url = url.with_user(None)
        headers.update(model.params.get("extra_headers") or {})
        try:
            encode(dict(model.params))
        except (TypeError, ValueError) as error:
            raise ConfigError(f"The params of {model.id} must be JSON values: {error}.") from None
        return cls(target, Address(url, headers, proxy_for(url), trust_for(url)), catalog.lanes(model))


class DirectBackend(Backend):
    """The backend for any OpenAI-compatible chat endpoint, with one connection pool per event loop."""

    def __init__(self) -> None:
        self._connections = LoopLocal(Connections, Connections.aclose)
        self._prepared: dict[Model, _DirectModel] = {}

    def describe(self, model: Model) -> Profile:
        return catalog.describe(model)

    async def warm(self, model: Model) -> None:
        prepared = await self._prepare(model)
        await (await self._connections.get()).open(prepared.address)

    async def aclose(self) -> None:
        self._prepared.clear()
        await self._connections.aclose()

    async def stream(self, request: Request, reply: Reply) -> None:
        prepared = await self._prepare(request.model)
        target, address = prepared.target, prepared.address
        connections = await self._connections.get()
        reader = ChatReader(reply, target)
        try:
            # Leaving this block before the body has ended closes the connection, which stops the model.
            async with await connections.post(address, encode(_body(request, prepared, reply))) as response:
                if response.status != 200:
                    body = (await _read_up_to(response, _ERROR_BYTES)).decode(errors="replace")
                    raise http_failure(target, response.status, body, response.headers)
                if response.headers.get("Content-Type", "").startswith("application/json"):
                    _read_whole(await _read_up_to(response, EVENT_BYTES), reader, target)
                else:
                    await _read_stream(response.content, reader, target)
        except _NETWORK_ERRORS as error:
            if reader.finish is None:  # after the finish reason, only the token counts are lost
                # aiohttp's errors are not chained, since they hold the request's headers.
                detail = error.message if isinstance(error, aiohttp.ClientResponseError) else str(error)
                what = f"lost its connection to {address.url.host}"
                raise failure(target, "connection", what, detail or type(error).__name__) from None
        reader.end()

    async def _prepare(self, model: Model) -> _DirectModel:
        if (prepared := self._prepared.get(model)) is None:
            prepared = self._prepared.setdefault(model, await in_thread(partial(_DirectModel.of, model)))
        return prepared


def _chat_url(target: ProviderTarget) -> URL:
    model, provider = target.model, target.provider
    base = model.base_url or os.environ.get(provider.url_variable or "") or provider.chat_url
    if provider.own_url and not model.base_url:  # its variable names a server of another dialect
        base = None
    if not base or not target.prefix or not target.name:
        raise ConfigError(
            f"The direct backend does not know where {model.id} is served. "
            "Give Model('openai/NAME', base_url='http://HOST:PORT/v1')."
        )
    try:
        url = URL(base)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        source = "its base_url" if model.base_url else provider.url_variable
        raise ConfigError(f"The address of {model.id} is not a valid http(s) URL. Correct {source}.")
    path = url.path.rstrip("/").removesuffix("/chat/completions")
    if not path and target.prefix.startswith("ollama"):
        path = "/v1"
    return url.with_path(f"{path}/chat/completions", keep_query=True)


def _body(request: Request, prepared: _DirectModel, reply: Reply) -> Json:
    lane = ask_for_lane(request, prepared.lanes, reply)
    body = {**lane, **chat_request(request, prepared.target, reply), "model": prepared.target.name}
    body.pop("extra_headers", None)
    body.update(body.pop("extra_body", None) or {})
    return body


async def _read_up_to(response: aiohttp.ClientResponse, limit: int) -> bytes:
    body = bytearray()
    with suppress(*_NETWORK_ERRORS):
        while len(body) < limit and (block := await response.content.readany()):
            body += block
    return bytes(body[:limit])


async def _read_stream(content: aiohttp.StreamReader, reader: ChatReader, target: ProviderTarget) -> None:
    splitter = EventSplitter()
    while block := await content.readany():
        if _read_events(splitter.feed(block), reader, target):
            if not content.is_eof():  # the connection can be used again only once the body has ended
                with suppress(TimeoutError):
                    async with asyncio.timeout(_LINGER_SECONDS):
                        await content.readany()
            return
    _read_events(splitter.end(), reader, target)


def _read_events(events: list[bytes], reader: ChatReader, target: ProviderTarget) -> bool:
    """Returns whether the server has said that it is done."""
    for event in events:
        try:
            chunk = from_json(event)
        except ValueError:
            if event == b"[DONE]":
                reader.finish = reader.finish or "stop"
                return True
            chunk = _decode_leniently(event, target)
        try:
            reader.read(chunk)
        except (AttributeError, TypeError, KeyError) as error:
            raise failure(target, "incomplete", "sent a malformed chunk", repr(event)) from error
    return False


def _read_whole(body: bytes, reader: ChatReader, target: ProviderTarget) -> None:
    """Read a reply labelled as JSON: from a server that does not stream, or one that mislabels its stream."""
    if not body.lstrip().startswith(b"{"):
        _read_events(EventSplitter().feed(body + b"\n\n"), reader, target)
        return
    whole = _decode_leniently(body, target)
    with suppress(AttributeError, TypeError):
        for choice in whole.get("choices") or ():
            choice["delta"] = choice.get("message")
    _read_events([json.dumps(whole).encode()], reader, target)


def _decode_leniently(data: bytes, target: ProviderTarget) -> Any:
    """The standard parser takes what the fast one refuses: half a surrogate pair, or a raw control character."""
    text = data.decode(errors="replace")
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError):
        raise failure(target, "incomplete", "sent something that is not JSON", text) from None
