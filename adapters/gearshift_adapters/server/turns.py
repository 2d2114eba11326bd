"""The endpoints that take a conversation: each request is one turn of an orchestrator."""

from __future__ import annotations

import asyncio
import logging
import re
from collections.abc import Callable, Iterable
from os import urandom
from traceback import format_tb
from typing import Any

import anyio
from aiohttp import web

from gearshift import Budget, ConfigError, GearshiftError, Message, ModelError, Orchestrator
from gearshift.internal import TIERS, TurnOptions, engine_of, turn_request, unknown
from gearshift_adapters.server.chat_writer import ChatWriter
from gearshift_adapters.server.errors import ApiError, from_model_error, invalid, try_later
from gearshift_adapters.server.memory import ReplyMemory
from gearshift_adapters.server.metrics import Metrics
from gearshift_adapters.server.replies import TurnReply, as_headers
from gearshift_adapters.server.requests import ChatRequest, read_budget, read_chat_request
from gearshift_adapters.server.responses_request import read_responses_request
from gearshift_adapters.server.responses_writer import ResponsesWriter
from gearshift_adapters.server.stream import ReplyStream, Writer

APIS: dict[str, tuple[Callable[[bytes], ChatRequest], Callable[[ChatRequest, str], Writer]]] = {
    "/v1/chat/completions": (read_chat_request, ChatWriter),
    "/v1/responses": (read_responses_request, ResponsesWriter),
}
log = logging.getLogger("gearshift.server")


class TurnEndpoint:
    """The handler of the `APIS`."""

    def __init__(
        self, agent: Orchestrator, budget: Budget, aliases: Iterable[str], keep_alive: float, metrics: Metrics
    ) -> None:
        pinned = {f"gearshift/{route}": route for route in (*TIERS, "ensemble")}
        self.routes: dict[str, str | None] = {"gearshift": None, **dict.fromkeys(aliases), **pinned}
        """By the name of the model that a client asks for."""
        self._engine = engine_of(agent)
        self._budget = budget
        self._keep_alive = keep_alive
        self._metrics = metrics
        self._memory = ReplyMemory()
        self._running: set[anyio.CancelScope] = set()

    def route(self, model: str) -> str | None:
        if model not in self.routes:
            raise ApiError(404, "model_not_found", unknown("model", model[:100], self.routes), "model")
        return self.routes[model]

    async def serve(
        self, request: web.BaseRequest, path: str, body: bytes, headers: dict[str, str]
    ) -> web.StreamResponse:
        """`headers` are for a response that begins here."""
        read, write = APIS[path]
        chat, run_id, scope = read(body), urandom(12).hex(), anyio.CancelScope()
        output, options = chat.output(), chat.options()
        options |= {"route": self.route(chat.model), "budget": read_budget(request.headers, self._budget)}
        options["run_id"] = run_id
        if not chat.stream:
            reply = await self._answer(chat, output, options, scope)
            self._metrics.count_request(reply.finish)
            return web.Response(
                body=write(chat, run_id).whole(reply),
                headers=as_headers(reply.account),
                content_type="application/json",
            )
        stream = ReplyStream(request, write(chat, run_id), headers | {"x-gearshift-run-id": run_id})
        options["on_event"] = stream.hear if output is str else None  # JSON is sent whole, once it is valid
        turn = asyncio.create_task(self._answer(chat, output, options, scope))
        try:
            response = await stream.relay(turn, self._keep_alive)
        finally:
            if not turn.done():  # the client has hung up
                scope.cancel()
                await asyncio.wait([turn])
            error = turn.exception()
        self._metrics.count_request(error.code if isinstance(error, ApiError) else turn.result().finish)
        return response

    def cut_short(self) -> None:
        for scope in self._running:
            scope.cancel()

    async def _answer(
        self, chat: ChatRequest, output: Any, options: TurnOptions, scope: anyio.CancelScope
    ) -> TurnReply:
        """Raises only `ApiError`."""
        run_id = options["run_id"]
        self._running.add(scope)
        try:
            with scope:
                return await self._complete(chat, output, options)
            failure = try_later(503, "shutting_down", "The server is shutting down.")
        except ApiError as error:
            failure = error
        except ConfigError as error:
            failure = invalid(_field_named(str(error)), str(error))
        except ModelError as error:
            failure = from_model_error(error)
        except Exception as error:
            failure = internal_error(error)
        finally:
            self._running.remove(scope)
        failure.headers["x-gearshift-run-id"] = str(run_id)
        raise failure

    async def _complete(self, chat: ChatRequest, output: Any, options: TurnOptions) -> TurnReply:
        """`Orchestrator.complete`, but that a turn which is cancelled still has its cost counted."""
        messages = list(map(self._memory.restore, Message.from_openai(chat.messages)))
        request = turn_request(self._engine.config, messages, output, options)
        try:
            result = await self._engine.run(request, options.get("on_event"), self._metrics.count_turn)
        except ModelError as error:
            if error.fault != "refused" or error.result is None:
                raise
            return TurnReply.declined(error.result, error)
        if (reply := TurnReply.of(result)).calls:
            self._memory.keep(result.messages[-1])
        return reply


def internal_error(error: Exception) -> ApiError:
    """An error's text may quote a prompt or a secret, so only its type and its place are told."""
    cause = error.__cause__ if isinstance(error, GearshiftError) and error.__cause__ else error
    log.error("A request raised %s.\n%s", type(cause).__name__, "".join(format_tb(cause.__traceback__)))
    return ApiError(500, "internal_error", f"The server failed with {type(error).__name__}. Its log says where.")


def _field_named(message: str) -> str | None:
    """The core's errors name the argument at fault, and its arguments are named as the fields are."""
    found = re.search(r"\b(?:messages|tools|tool_choice|max_tokens|stop)\b(?:\[\d+\]|\.\w+)*", message)
    return found[0] if found else None
