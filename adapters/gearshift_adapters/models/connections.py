"""The direct backend's connections: opened ahead of need, and replaced when they have gone stale."""

from __future__ import annotations

import asyncio
import socket
import ssl
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from types import SimpleNamespace

import aiohttp
from yarl import URL

from gearshift.internal import keep_from_children

WARM_SECONDS = 1
"""How long warm-up waits for a connection. Failing to get one is left for the first call to report."""
_IDLE_SECONDS = 30
NETWORK_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)
_HUNG_UP = (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, ConnectionResetError)


@dataclass(frozen=True, slots=True)
class Address:
    """Where a request goes, and how. Any part may hold a secret."""

    url: URL = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    """Their names are in lower case."""
    proxy: URL | None = field(repr=False)
    trust: ssl.SSLContext | bool


class Connections:
    """One event loop's pool."""

    def __init__(self) -> None:
        tracing = aiohttp.TraceConfig()
        tracing.on_connection_reuseconn.append(_note_reuse)
        self._pool = aiohttp.TCPConnector(
            limit=0, keepalive_timeout=_IDLE_SECONDS, ttl_dns_cache=60, socket_factory=_socket
        )
        self._pooled = new_session(tracing, pool=self._pool)
        self._fresh = new_session()

    async def open(self, address: Address) -> None:
        """Have a connection ready, its handshakes done. No request is sent."""
        if address.headers.get("connection") == "close":
            return
        loop = asyncio.get_running_loop()
        request = aiohttp.ClientRequest("POST", address.url, loop=loop, proxy=address.proxy, ssl=address.trust)
        with suppress(aiohttp.ClientError, OSError):
            async with asyncio.timeout(WARM_SECONDS):
                (await self._pool.connect(request, [], aiohttp.ClientTimeout())).release()

    async def post(self, address: Address, body: bytes) -> aiohttp.ClientResponse:
        """A server may close an idle connection just as it is used. The request then goes out on a new one."""
        use = SimpleNamespace(reused=False)
        try:
            return await _post(self._pooled, address, body, use)
        except _HUNG_UP:
            if not use.reused:
                raise
        return await _post(self._fresh, address, body, use)

    async def aclose(self) -> None:
        await self._pooled.close()
        await self._fresh.close()


def _socket(address: aiohttp.AddrInfoType) -> socket.socket:
    keep_from_children(opened := socket.socket(*address[:3]))
    return opened


def new_session(*tracing: aiohttp.TraceConfig, pool: aiohttp.TCPConnector | None = None) -> aiohttp.ClientSession:
    """Without a `pool`, every request has a new connection."""
    return aiohttp.ClientSession(
        connector=pool or aiohttp.TCPConnector(limit=0, force_close=True, socket_factory=_socket),
        timeout=aiohttp.ClientTimeout(total=None),
        cookie_jar=aiohttp.DummyCookieJar(),
        trace_configs=list(tracing),
    )


async def _post(
    session: aiohttp.ClientSession, address: Address, body: bytes, use: SimpleNamespace
) -> aiohttp.ClientResponse:
    return await session.post(
        address.url,
        data=body,
        headers=address.headers,
        proxy=address.proxy,
        ssl=address.trust,
        allow_redirects=False,
        trace_request_ctx=use,
    )


async def _note_reuse(_session: aiohttp.ClientSession, context: SimpleNamespace, _details: object) -> None:
    context.trace_request_ctx.reused = True
