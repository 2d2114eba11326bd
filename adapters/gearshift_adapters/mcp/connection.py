"""One connection through the official SDK.

It has a thread and an event loop of its own. So any loop may call it, and the SDK's task groups never wrap or cancel
the application's code.
"""

from __future__ import annotations

import asyncio
import os
import tempfile
import threading
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from typing import IO, Any

import anyio
import httpx2
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client import MCPMessage, SendNext
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError
from yarl import URL

from gearshift import ConfigError, ToolError
from gearshift_adapters.mcp.results import value_of
from gearshift_adapters.mcp.settings import McpSettings
from gearshift_adapters.models.portable_schema import portable_schema
from gearshift_adapters.network import proxy_for, trust_for

_MOST_PAGES = 1_000
_STDERR_BYTES = 2_000
_AFTER_STARTING = (types.INTERNAL_ERROR, types.REQUEST_TIMEOUT)


class Connection:
    """A connection that starts when it is made. `listed` then gives the tools by name, or a `ConfigError`."""

    def __init__(self, settings: McpSettings) -> None:
        self.listed: Future[dict[str, types.Tool]] = Future()
        self._ended: Future[None] = Future()
        for future in (self.listed, self._ended):
            future.set_running_or_notify_cancel()  # a waiter that gives up must not cancel it
        self._settings = settings
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._client: Client | None = None
        self._submitting = threading.Lock()
        self._stderr: IO[Any] | None = None
        self._refusal = ""
        threading.Thread(target=self._run_thread, name="gearshift-mcp", daemon=True).start()

    async def call(self, name: str, arguments: dict[str, Any]) -> Any:
        """Call a tool, from any event loop. Cancelling this tells the server to stop."""
        label = self._settings.label
        with self._submitting:
            if self._client is None:
                raise ToolError(f"{label} is no longer connected.")
            future = asyncio.run_coroutine_threadsafe(self._client.call_tool(name, arguments), self._loop)
        try:
            result = await asyncio.wrap_future(future)
        except ConnectionClosedError as error:
            # The server's stderr is left out, since this goes to a model.
            text = f"{label} has stopped or cannot be reached. The call may have taken effect."
            raise ToolError(text, uncertain=True) from error
        except Exception as error:
            if isinstance(error, MCPError) and error.code not in _AFTER_STARTING:
                raise ToolError(f"{label} failed the call: {_reason(error)}") from error
            text = f"{label} gave no usable result: {_reason(error)}. The call may have taken effect."
            raise ToolError(text, uncertain=True) from error
        return value_of(result)

    def close(self) -> Future[None]:
        """Begin to close. The future is done when the server's process has ended."""
        with suppress(RuntimeError):  # the loop has closed already
            self._loop.call_soon_threadsafe(self._closing.set)
        return self._ended

    def _run_thread(self) -> None:
        try:
            with tempfile.TemporaryFile("a+b") as self._stderr, asyncio.Runner(loop_factory=lambda: self._loop) as loop:
                try:
                    loop.run(self._serve_until_closed())
                except Exception as error:
                    self._fail(error)
        except OSError as error:
            self._fail(error)
        finally:
            if not self.listed.done():  # closed while starting
                self.listed.set_result({})
            self._ended.set_result(None)

    async def _serve_until_closed(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._serve)
            await self._closing.wait()
            tasks.cancel_scope.cancel()

    async def _serve(self) -> None:
        with anyio.fail_after(self._settings.start_timeout) as starting:
            async with (
                self._transport() as transport,
                Client(transport, middleware=[_mend_listing], validate_tool_results=False) as client,
            ):
                listed = await _list_tools(client)
                starting.deadline = float("inf")
                self._client = client
                try:
                    self.listed.set_result(listed)
                    await anyio.sleep_forever()
                finally:
                    with self._submitting:
                        self._client = None

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        settings = self._settings
        if not settings.url:
            program = StdioServerParameters(
                command=str(settings.command), args=list(map(str, settings.args)), env=settings.env, cwd=settings.cwd
            )
            yield stdio_client(program, errlog=self._stderr)  # type: ignore[arg-type]
            return
        proxy = proxy_for(url := URL(settings.url))
        async with httpx2.AsyncClient(
            headers=settings.headers,
            timeout=None,
            trust_env=False,
            proxy=str(proxy) if proxy else None,
            verify=trust_for(url),
            event_hooks={"response": [self._note_status]},
        ) as http:
            yield streamable_http_client(settings.url, http_client=http, keep_open_on_network_error=True)

    async def _note_status(self, response: httpx2.Response) -> None:
        """The SDK's errors leave out the HTTP status."""
        if response.request.method == "POST":
            self._refusal = f"HTTP {response.status_code} {response.reason_phrase}" if response.is_error else ""

    def _fail(self, error: Exception) -> None:
        if self.listed.done():
            return
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        settings = self._settings
        if isinstance(error, TimeoutError):
            reason = f"no list of tools within the start_timeout of {settings.start_timeout:g} s"
        else:
            reason = self._refusal or _reason(error)
        fix = "its url and headers" if settings.url else "its command (the program alone), args, env and cwd"
        failure = ConfigError(f"{settings.label} did not start: {reason}. Check {fix}.{self._stderr_tail()}")
        failure.__cause__ = error
        self.listed.set_exception(failure)

    def _stderr_tail(self) -> str:
        if self._stderr is None or self._stderr.closed:
            return ""
        self._stderr.seek(max(0, self._stderr.seek(0, os.SEEK_END) - _STDERR_BYTES))
        text = self._stderr.read().decode(errors="replace").strip()
        return "\nIt wrote:\n" + "".join(c if c.isprintable() or c == "\n" else " " for c in text) if text else ""


async def _mend_listing(message: MCPMessage[Any], send: SendNext) -> dict[str, Any]:
    """The SDK would refuse a whole page for one odd schema. Output schemas go, since we hold no result to them."""
    result = await send(message)
    if message.method == "tools/list" and isinstance(result.get("tools"), list):
        for entry in result["tools"]:
            if isinstance(entry, dict):
                entry["inputSchema"] = portable_schema(entry.get("inputSchema"))
                for key in [key for key, value in entry.items() if value is None or key == "outputSchema"]:
                    del entry[key]
    return result


async def _list_tools(client: Client) -> dict[str, types.Tool]:
    tools: dict[str, types.Tool] = {}
    cursor = None
    for _ in range(_MOST_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools |= {each.name: each for each in page.tools}
        if not (cursor := page.next_cursor):
            return tools
    raise ValueError(f"its list of tools goes on past {_MOST_PAGES} pages")


def _reason(error: Exception) -> str:
    return str(error).rstrip(".") or type(error).__name__
