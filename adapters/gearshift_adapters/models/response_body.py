"""The body of a response, decoded into events for a reader."""

from __future__ import annotations

import asyncio
import json
from contextlib import suppress
from typing import Any

import aiohttp
from pydantic_core import from_json

from gearshift_adapters.models.connections import NETWORK_ERRORS
from gearshift_adapters.models.failures import failure, http_failure
from gearshift_adapters.models.sse import EVENT_BYTES, EventSplitter
from gearshift_adapters.models.stream_reader import StreamReader
from gearshift_adapters.models.target import ProviderTarget

_ERROR_BYTES = 2**16
_LINGER_SECONDS = 0.05
_MALFORMED = (AttributeError, TypeError, LookupError)


async def read_response(response: aiohttp.ClientResponse, reader: StreamReader, target: ProviderTarget) -> None:
    if response.status != 200:
        body = (await _read_up_to(response, _ERROR_BYTES)).decode(errors="replace")
        raise http_failure(target, response.status, body, response.headers)
    if response.headers.get("Content-Type", "").startswith("application/json"):
        _read_whole(await _read_up_to(response, EVENT_BYTES), reader, target)
        return
    content, splitter = response.content, EventSplitter()
    while block := await content.readany():
        if read_events(splitter.feed(block), reader, target):
            if not content.is_eof():  # the connection can be used again only once the body has ended
                with suppress(TimeoutError):
                    async with asyncio.timeout(_LINGER_SECONDS):
                        while await content.readany():
                            pass
            return
    read_events(splitter.end(), reader, target)


def read_events(events: list[bytes], reader: StreamReader, target: ProviderTarget) -> bool:
    """Returns whether the server has said that it is done."""
    for data in events:
        try:
            event = from_json(data, cache_strings="keys")
        except ValueError:
            if data == b"[DONE]":
                reader.read_done()
                return True
            event = _decode_leniently(data, target)
        try:
            if reader.read(event):
                return True
        except _MALFORMED as error:
            raise failure(target, "incomplete", "sent a malformed chunk", repr(data)) from error
    return False


async def _read_up_to(response: aiohttp.ClientResponse, limit: int) -> bytes:
    body = bytearray()
    with suppress(*NETWORK_ERRORS):
        while len(body) < limit and (block := await response.content.readany()):
            body += block
    return bytes(body[:limit])


def _read_whole(body: bytes, reader: StreamReader, target: ProviderTarget) -> None:
    """Read a reply labelled as JSON: from a server that does not stream, or one that mislabels its stream."""
    if not body.lstrip().startswith(b"{"):
        read_events(EventSplitter().feed(body + b"\n\n"), reader, target)
        return
    try:
        reader.read_whole(_decode_leniently(body, target))
    except _MALFORMED as error:
        raise failure(target, "incomplete", "sent a malformed reply", repr(body)) from error


def _decode_leniently(data: bytes, target: ProviderTarget) -> Any:
    """The standard parser takes what the fast one refuses: half a surrogate pair, or a raw control character."""
    text = data.decode(errors="replace")
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError):
        raise failure(target, "incomplete", "sent something that is not JSON", text) from None
