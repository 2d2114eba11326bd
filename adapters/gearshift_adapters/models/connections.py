"""The direct backend's connections: opened ahead of need, and replaced when they have gone stale."""

from __future__ import annotations

import asyncio
import socket
import ssl
from collections.abc import Awaitable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakSet

import aiohttp
from yarl import URL

from gearshift.internal import keep_from_children

WARM_SECONDS = 1
"""How long warm-up waits for a connection. Failing to get one is left for the first call to report."""
_IDLE_SECONDS = 30
NETWORK_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)
_HUNG_UP = (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, ConnectionResetError)
_reused = ContextVar("gearshift_connection_reused", default=False)
"""Whether the running task's request took a connection that had been lying idle."""


@dataclass(slots=True)
class Address:
    """Where a request goes, and how. Any part may hold a secret."""

    url: URL = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    """Their names are in lower case."""
    proxy: URL | None = field(repr=False)
    trust: ssl.SSLContext | bool


class _Pool(aiohttp.TCPConnector):
    """A connector that notes when it reuses a connection. aiohttp's tracing would tell, but slows every request."""

    def __init__(self) -> None:
        super().__init__(limit=0, keepalive_timeout=_IDLE_SECONDS, ttl_dns_cache=60, socket_factory=_socket)
        self._opened: WeakSet[object] = WeakSet()

    async def connect(self, *args: Any, **kwargs: Any) -> aiohttp.connector.Connection:
        connection = await super().connect(*args, **kwargs)
        if connection.protocol in self._opened:
            _reused.set(True)
        else:
            self._opened.add(connection.protocol)
        return connection


class Connections:
    """One event loop's pool."""

    def __init__(self) -> None:
        self._pool = _Pool()
        self._pooled = new_session(pool=self._pool)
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
        _reused.set(False)
        try:
            return await _post(self._pooled, address, body)
        except _HUNG_UP:
            if not _reused.get():
                raise
        return await _post(self._fresh, address, body)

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


def _post(session: aiohttp.ClientSession, address: Address, body: bytes) -> Awaitable[aiohttp.ClientResponse]:
    return session.post(
        address.url, data=body, headers=address.headers, proxy=address.proxy, ssl=address.trust, allow_redirects=False
    )
