"""The backend for models that run on this machine."""

from __future__ import annotations

import asyncio
import contextlib
from dataclasses import replace
from typing import Any

import anyio

from gearshift import Model, ModelError, Prior
from gearshift.backend import Backend, Price, Profile, Reply, Request, ToolSpec
from gearshift_adapters.models.chat_request import TOKEN_LIMITS
from gearshift_adapters.models.direct import DirectBackend
from gearshift_adapters.models.local.catalog import locate
from gearshift_adapters.models.local.envelope import Envelope
from gearshift_adapters.models.local.prompted import with_prompted_tools
from gearshift_adapters.models.local.servers import WINDOW, LlamaServer, LlamaServers, concurrency, threads

_MAX_TOKENS = 1024
_DEFAULTS = {
    "temperature": 0.2,
    "chat_template_kwargs": {"enable_thinking": False},
    "extra_headers": {"Connection": "close"},  # llama.cpp hangs up after a stream without saying that it will
}
_DYING_SECONDS = 0.5
# Speed falls with the size of the weights: these are rough tokens a second, for one thread and one gigabyte.
_READ_RATE, _WRITE_RATE = 35, 12
_TYPICAL_PROMPT = 200


class LocalBackend(Backend):
    """The backend for `local/NAME` and GGUF files, on llama.cpp servers that it starts and stops."""

    def __init__(self) -> None:
        self._servers = LlamaServers()
        self._client = DirectBackend()

    def describe(self, model: Model) -> Profile:
        weights = locate(model.id)
        pace = min(threads(), 8) / max(weights.gigabytes, 0.1)  # beyond eight threads, memory is the limit
        return Profile(
            prices={"standard": Price(0, 0)},
            window=WINDOW,
            images=False,
            prior=Prior(
                first_token=_TYPICAL_PROMPT / (_READ_RATE * pace),
                tokens_per_second=_WRITE_RATE * pace,
                error_rate=weights.error_rate,
            ),
            concurrency=concurrency(),
            host="local",
        )

    async def warm(self, model: Model) -> None:
        await self._client.warm(_served_model(await self._servers.get(model), {**_DEFAULTS, **model.params}))

    async def stream(self, request: Request, reply: Reply) -> None:
        server = await self._servers.get(request.model)
        request = _with_choice_applied(request)
        # llama.cpp cannot enforce a schema beside a model's own tool format.
        if server.native_tools and not (request.tools and request.schema):
            await self._send(server, request, reply)
        elif not request.tools:
            await self._send(server, with_prompted_tools(request), reply)
        else:
            repeating = anyio.CancelScope()
            wrapped = Reply(on_text=Envelope(reply, repeating.cancel).feed)
            try:
                with repeating:
                    await self._send(server, with_prompted_tools(request), wrapped)
            finally:
                reply.usage = wrapped.usage
            if wrapped.finished or repeating.cancelled_caught:
                reply.finish(wrapped.finished or "length")

    async def aclose(self) -> None:
        await asyncio.gather(self._client.aclose(), self._servers.aclose())

    async def _send(self, server: LlamaServer, request: Request, reply: Reply) -> None:
        name = request.model.id
        params = {**_DEFAULTS, **request.model.params}
        if request.max_tokens is None and params.keys().isdisjoint(TOKEN_LIMITS):
            params["max_tokens"] = _MAX_TOKENS
        if request.schema:
            params["response_format"] = {"type": "json_schema", "json_schema": {"schema": request.schema}}
        sent = replace(request, model=_served_model(server, params), schema=None, lane="standard")
        try:
            await self._client.stream(sent, reply)
        except ModelError as error:
            if error.fault in ("connection", "incomplete"):
                await _raise_if_dead(server, name)
            message = str(error).replace(sent.model.id, name)
            raise ModelError(message, fault=error.fault, model=name, status=error.status) from error
        if not reply.finished:
            await _raise_if_dead(server, name)


def _with_choice_applied(request: Request) -> Request:
    """llama.cpp takes a named `tool_choice` for "auto", so the model is shown only the tools that it may call."""
    if (settings := request.settings) is None or settings.tool_choice in (None, "auto", "required"):
        return request
    tools = [settings.tool_choice] if isinstance(settings.tool_choice, ToolSpec) else []
    return replace(request, tools=tools, settings=replace(settings, tool_choice="required" if tools else None))


def _served_model(server: LlamaServer, params: dict[str, Any]) -> Model:
    return Model("openai/llama.cpp", base_url=f"{server.url}/v1", api_key=server.key, params=params)


async def _raise_if_dead(server: LlamaServer, name: str) -> None:
    with contextlib.suppress(TimeoutError):
        cause = await asyncio.wait_for(server.process.cause_of_death(), _DYING_SECONDS)
        raise ModelError(f"the llama.cpp server of {name} died ({cause}); the next call restarts it", model=name)
