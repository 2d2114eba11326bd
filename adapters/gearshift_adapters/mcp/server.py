"""An MCP server as a source of tools."""

from __future__ import annotations

import asyncio
import hashlib
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import anyio

from gearshift import ConfigError, Tool, ToolError, tool
from gearshift.internal import after_fork, disown, fork_safe_lock, threads
from gearshift_adapters.extras import require_extra
from gearshift_adapters.mcp.settings import McpSettings

if TYPE_CHECKING:
    from mcp import types

    from gearshift_adapters.mcp.connection import Connection

_LONGEST_NAME = 64


class McpServer:
    """A server to start (`command`) or to reach (`url`). Its `tools` work inside `with` or `async with`.

    Args:
        command: The program of a stdio server. It is not run through a shell.
        args: The program's arguments.
        env: Variables for the program. It inherits only basics such as PATH and HOME, and no keys.
        cwd: The folder that the program runs in.
        url: The endpoint of a streamable HTTP server.
        headers: Sent with every HTTP request.
        trusted: Believe the server when it says that a tool is read-only. Otherwise all its tools have effects.
        approval: Each call with effects must be allowed by the orchestrator's `approve`.
        guessable: A lookahead may call the read-only tools on a guess. It needs `trusted`.
        prefix: Put before each tool's name, to keep two servers' tools apart.
        timeout: Seconds after which a call is cancelled, or None.
        start_timeout: Seconds for the server to start and list its tools.
    """

    def __init__(
        self,
        *,
        command: str | Path | None = None,
        args: Sequence[str | Path] = (),
        env: Mapping[str, str] | None = None,
        cwd: str | Path | None = None,
        url: str | None = None,
        headers: Mapping[str, str] | None = None,
        trusted: bool = False,
        approval: bool = False,
        guessable: bool = False,
        prefix: str = "",
        timeout: float | None = 300,
        start_timeout: float = 60,
    ) -> None:
        require_extra("mcp", "mcp")
        self._settings = McpSettings.of(
            command=command,
            args=args,
            env=env or {},
            cwd=cwd,
            url=url,
            headers=headers or {},
            trusted=trusted,
            approval=approval,
            guessable=guessable,
            prefix=prefix,
            timeout=timeout,
            start_timeout=start_timeout,
        )
        self._connection: Connection | None = None
        self._tools: list[Tool[..., Any]] | None = None
        self._inherited = False
        """It was open when this process was forked, and has yet to connect for itself."""
        self._reconnecting = fork_safe_lock()
        after_fork(self._disown)

    @property
    def tools(self) -> list[Tool[..., Any]]:
        """The tools that the server listed when it was last opened."""
        if self._tools is None:
            raise ConfigError(f"{self._settings.label} is not open. Use it in `with` or `async with` first.")
        return list(self._tools)

    def __enter__(self) -> Self:
        connection = self._open(_connection_type())
        try:
            self._adopt(connection.listed.result())
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        connection, self._connection, self._inherited = self._connection, None, False
        if connection:
            connection.close().result()

    async def __aenter__(self) -> Self:
        connection = self._open(await threads.in_thread(_connection_type))
        try:
            self._adopt(await asyncio.wrap_future(connection.listed))
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        connection, self._connection, self._inherited = self._connection, None, False
        if connection:
            with anyio.CancelScope(shield=True):
                await asyncio.wrap_future(connection.close())

    def _open(self, kind: type[Connection]) -> Connection:
        if self._connection:
            raise ConfigError(f"{self._settings.label} is already open. Share its tools instead of opening it again.")
        self._connection = kind(self._settings)
        return self._connection

    def _disown(self) -> None:
        if self._connection:
            disown(self._connection)
            self._connection, self._inherited = None, True

    def _adopt(self, listed: Mapping[str, types.Tool]) -> None:
        names = _provider_names(listed, self._settings.prefix)
        self._tools = [self._tool(remote, names[name]) for name, remote in listed.items()]

    def _tool(self, remote: types.Tool, name: str) -> Tool[..., Any]:
        settings = self._settings
        read_only = bool(settings.trusted and remote.annotations and remote.annotations.read_only_hint)

        async def call(**arguments: Any) -> Any:
            with self._reconnecting:
                if self._inherited:
                    self._connection, self._inherited = _connection_type()(settings), False
            if (connection := self._connection) is None:
                raise ToolError(f"{settings.label} is closed. Its tools work only inside its `with` block.")
            if not connection.listed.done():
                await asyncio.wrap_future(connection.listed)
            return await connection.call(remote.name, arguments)

        return tool(
            call,
            name=name,
            description=remote.description or remote.title or "",
            schema=remote.input_schema,
            read_only=read_only,
            approval=settings.approval and not read_only,
            guessable=settings.guessable and read_only,
            timeout=settings.timeout,
        )


def _connection_type() -> type[Connection]:
    """The SDK is slow to import, so that waits until a server is opened."""
    try:
        from gearshift_adapters.mcp.connection import Connection
    except ImportError as error:
        raise ConfigError(
            f"The MCP SDK is too old or incomplete ({error}). Run: pip install '/path/to/gearshift[mcp]'"
        ) from error
    return Connection


def _provider_names(names: Collection[str], prefix: str) -> dict[str, str]:
    """For each name, one that every provider takes. It does not depend on the order of the listing."""
    plain = {name: re.sub(r"[^a-zA-Z0-9_-]|^(?=[0-9-]|$)", "_", prefix + name) for name in names}
    uses = Counter(plain.values())
    for name, safe in plain.items():
        if len(safe) > _LONGEST_NAME or (uses[safe] > 1 and safe != prefix + name):
            mark = "_" + hashlib.sha256(name.encode()).hexdigest()[:8]
            plain[name] = safe[: _LONGEST_NAME - len(mark)] + mark
    return plain
