"""The address of a Temporal server, and the connection to it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import anyio
from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError, RPCStatusCode

from gearshift import ConfigError, GearshiftError

_ADDRESS = re.compile(r"(?P<host>(?:[\w.-]+|\[[0-9a-fA-F:]+\]):(?P<port>\d{1,5}))(?:/(?P<queue>[\w.-]{1,200}))?")
_CONNECT_SECONDS = 10
_REFUSALS = (RPCStatusCode.UNAUTHENTICATED, RPCStatusCode.PERMISSION_DENIED, RPCStatusCode.INVALID_ARGUMENT)


class TemporalServer:
    """An address, "host:port" or "host:port/queue", and how to connect to it."""

    def __init__(self, address: str, connect: Mapping[str, Any] | None) -> None:
        found = _ADDRESS.fullmatch(address) if isinstance(address, str) else None
        if not found or not 0 < int(found["port"]) < 2**16:
            raise ConfigError("A Temporal address is host:port or host:port/queue, such as localhost:7233.")
        self.host: str = found["host"]
        self.queue: str = found["queue"] or "gearshift"
        self._options = dict(connect or {})

    async def connect(self) -> Client:
        """The namespace, TLS and API key come from Temporal's own variables and profile, unless `connect` has them."""
        try:
            options = {**ClientConfig.load_client_connect_config(), **self._options, "target_host": self.host}
            with anyio.fail_after(_CONNECT_SECONDS):
                return await Client.connect(**options)
        except (TypeError, ValueError) as error:
            raise ConfigError(f"The settings for Temporal at {self.host} are wrong: {error}") from None
        except (RuntimeError, TimeoutError) as error:
            causes = re.findall(r'message: "([^"]+)"', str(error)) or [str(error) or "no answer"]
            raise GearshiftError(
                f"Cannot reach Temporal at {self.host}: {causes[-1]}. Check the address, or start a server with "
                "`temporal server start-dev`."
            ) from None

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Turn the SDK's errors into ours."""
        try:
            yield
        except RPCError as error:
            kind = ConfigError if error.status in (*_REFUSALS, RPCStatusCode.NOT_FOUND) else GearshiftError
            raise kind(f"A request to Temporal at {self.host} failed: {error.message}") from None
