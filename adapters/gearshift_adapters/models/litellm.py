"""Serves any provider that litellm knows."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import anyio
from pydantic_core import from_json

from gearshift.backend import Backend, Profile, Reply, Request
from gearshift.errors import ConfigError, GearshiftError, ModelError
from gearshift.inference.model import Model
from gearshift.loop_local import LoopLocal
from gearshift.threads import in_thread
from gearshift_adapters.models import catalog, litellm_runtime
from gearshift_adapters.models.chat_request import TOKEN_LIMITS, chat_request, encode
from gearshift_adapters.models.chat_stream import ChatReader
from gearshift_adapters.models.failures import failure, http_failure
from gearshift_adapters.models.history import Json
from gearshift_adapters.models.providers import PROVIDERS
from gearshift_adapters.models.target import Target

_NO_KEY = "no-key"  # given no key, litellm would send one from the environment
_OWN_ADDRESS = ("azure", "azure_ai", "bedrock", "databricks", "sagemaker", "vertex_ai", "watsonx")
"""Providers that give each customer an address, so that a base_url is still theirs."""
_NO_TIMEOUT = 86_400
_CLOSE_SECONDS = 0.05
_CLAUDE_TOKENS = 32_000
# Claude refuses its own signed thinking once the system prompt or the tools have changed, unless told to drop it.
_FORGIVING_THINKING = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}


@dataclass(frozen=True, slots=True)
class _Prepared:
    """All that is the same for every request to one model."""

    litellm: Any
    target: Target
    facts: Mapping[str, Any]

    @classmethod
    def of(cls, model: Model) -> _Prepared:
        target = Target.of(model)  # first, so that a missing key is reported without waiting for the import
        litellm = litellm_runtime.load()
        if target.prefix not in PROVIDERS:
            target = _other_target(litellm, target)
        return cls(litellm, target, catalog.entry(model))


class LitellmBackend(Backend):
    """Serves models through litellm, which is imported on first use, off the event loop."""

    def __init__(self) -> None:
        self._use = LoopLocal(litellm_runtime.join, litellm_runtime.leave)
        self._prepared: dict[Model, _Prepared] = {}

    def describe(self, model: Model) -> Profile:
        return catalog.describe(model)

    async def warm(self, model: Model) -> None:
        await self._prepare(model)

    async def aclose(self) -> None:
        self._prepared.clear()
        await self._use.aclose()

    async def stream(self, request: Request, reply: Reply) -> None:
        prepared = await self._prepare(request.model)
        arguments = _arguments(request, prepared)
        reader = ChatReader(reply, prepared.target)
        stream = None
        try:
            stream = await prepared.litellm.acompletion(**arguments)
            await _read(stream, reader)
        except GearshiftError:
            raise
        except Exception as error:
            raise _translate(error, prepared.target, started=stream is not None) from None  # it may quote the key
        finally:
            if stream is not None:
                await _close(stream)
        reader.end()

    async def _prepare(self, model: Model) -> _Prepared:
        if (prepared := self._prepared.get(model)) is None:
            prepared = self._prepared.setdefault(model, await in_thread(partial(_Prepared.of, model)))
        await self._use.get()
        return prepared


def _other_target(litellm: Any, target: Target) -> Target:
    """Ask litellm about a provider that is not in our own table."""
    model = target.model
    prefix = target.prefix
    if not prefix:
        with suppress(Exception):
            prefix = litellm.get_llm_provider(model.id)[1]
    if prefix not in litellm.provider_list or not target.name:
        raise ConfigError(
            f"{model.id} names no known provider. Write provider/name, such as 'anthropic/claude-sonnet-5-5', "
            "or give Model('openai/NAME', base_url=...) for an OpenAI-compatible server."
        )
    target = replace(target, prefix=prefix)
    if target.key or model.base_url or prefix in _OWN_ADDRESS:  # those also sign in without a key
        return target
    variable = f"{prefix.upper()}_API_KEY"
    needed = litellm.validate_environment(model.id)
    if needed["missing_keys"] and not needed["keys_in_environment"]:
        names = " and ".join(needed["missing_keys"])
        raise ConfigError(f"{model.id} needs a key. Set {names}, or pass Model(api_key=...).")
    key = litellm.get_llm_provider(model.id)[2] or os.environ.get(variable)
    if not key and prefix in litellm.openai_compatible_providers:
        key = _NO_KEY
    return replace(target, key=key, key_source=variable)


def _arguments(request: Request, prepared: _Prepared) -> Json:
    target, facts, model = prepared.target, prepared.facts, request.model
    if not _enforces_schemas(target, facts):
        request = replace(request, schema=None)
    arguments = chat_request(request, target)
    # litellm edits what it is given, and fails on text that is not valid Unicode. A copy through JSON prevents both.
    arguments |= from_json(encode({name: arguments[name] for name in ("messages", "tools") if name in arguments}))
    lane = target.provider.lanes.get(request.lane, {})
    if target.provider.direct:  # litellm refuses these providers a lane unless it is passed through
        if lane:
            arguments["extra_body"] = {**lane, **arguments.get("extra_body", {})}
    elif "speed" not in lane or facts.get("supports_fast_mode"):
        arguments = {**lane, **arguments}
    if target.prefix == "anthropic":
        arguments["client"] = litellm_runtime.http_client()
        if not any(name in arguments for name in TOKEN_LIMITS):
            arguments["max_tokens"] = min(_CLAUDE_TOKENS, facts.get("max_output_tokens", _CLAUDE_TOKENS))
        thinks = facts.get("thinking_on_by_default") or facts.get("thinking_always_on")
        if thinks and arguments.get("reasoning_effort") != "none":
            arguments.setdefault("thinking", _FORGIVING_THINKING)
    if model.base_url:
        arguments["api_base"] = model.base_url
    keyless = (model.base_url and target.prefix not in _OWN_ADDRESS) or target.provider.self_hosted
    if key := target.key or (keyless and _NO_KEY):
        arguments["api_key"] = key
    arguments.pop("num_retries", None)
    return {**arguments, "model": model.id, "max_retries": 0, "timeout": _NO_TIMEOUT}


def _enforces_schemas(target: Target, facts: Mapping[str, Any]) -> bool:
    """Where a model cannot, litellm forces a made-up tool on it, which hides the text and shuts out real tools."""
    ability = "supports_native_structured_output" if target.is_claude else "supports_response_schema"
    return bool(facts.get(ability, target.provider.self_hosted))


async def _read(stream: Any, reader: ChatReader) -> None:
    usage = None
    async for chunk in stream:
        usage = getattr(chunk, "usage", None) or usage
        choices = [
            {"delta": _delta(choice.delta), "finish_reason": choice.finish_reason} for choice in chunk.choices[:1]
        ]
        reader.read({"choices": choices, "service_tier": getattr(chunk, "service_tier", None)})
    # Where the provider sent no finish reason or no usage, litellm makes one up.
    if not (stream.received_any_finish_reason or stream.received_finish_reason or stream.intermittent_finish_reason):
        reader.finish = None
    if usage and any(getattr(chunk, "usage", None) for chunk in reversed(stream.chunks)):
        reader.read_usage(usage.model_dump())


def _delta(delta: Any) -> Json:
    plain: Json = delta.model_dump(exclude_none=True, warnings=False)
    for call in plain.get("tool_calls", ()):
        if fields := call.get("function", {}).get("provider_specific_fields"):
            call.setdefault("provider_specific_fields", fields)
    return plain


async def _close(stream: Any) -> None:
    """Leaving the loop does not close the socket, and the provider would go on writing."""
    with anyio.move_on_after(_CLOSE_SECONDS, shield=True):
        with suppress(Exception):  # only the Responses bridge has this, and its aclose leaves it open
            await stream.completion_stream.streaming_response.response.aclose()
        with suppress(Exception):
            await stream.aclose()


def _translate(error: Exception, target: Target, *, started: bool) -> ModelError:
    error = getattr(error, "original_exception", None) or error
    causes = _causes(error)
    text = str(getattr(error, "message", None) or error)
    if broken := next((cause for cause in reversed(causes) if _is_network_error(cause)), None):
        detail = str(broken) or type(broken).__name__
        if started:
            return failure(target, "incomplete", "was cut off", detail)
        return failure(target, "connection", "lost its connection", detail)
    # litellm rewrites some statuses (402, 529), so take the one nearest the wire.
    statuses = [status for cause in causes if isinstance(status := getattr(cause, "status_code", None), int)]
    status = next((status for status in reversed(statuses) if status >= 300), 500 if started else 400)
    if any(type(cause).__name__ == "ContextWindowExceededError" for cause in causes):
        text = f"the context window is too small: {text}"
    headers = getattr(error, "litellm_response_headers", None)
    return http_failure(target, status, text, headers or getattr(getattr(error, "response", None), "headers", None))


def _causes(error: BaseException | None) -> list[BaseException]:
    causes: list[BaseException] = []
    while error is not None and error not in causes:
        causes.append(error)
        error = error.__cause__ or error.__context__
    return causes


def _is_network_error(error: BaseException) -> bool:
    """By name, since the classes belong to libraries that are imported only with litellm."""
    names = {kind.__name__ for kind in type(error).__mro__}
    return bool(names & {"TransportError", "ClientConnectionError", "ClientPayloadError", "ConnectionError"})
