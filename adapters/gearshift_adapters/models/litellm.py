"""The backend for any provider that litellm knows."""

from __future__ import annotations

import os
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import anyio
from pydantic_core import from_json
from yarl import URL

from gearshift import ConfigError, GearshiftError, Model
from gearshift.backend import Backend, Profile, Reply, Request
from gearshift.internal import Lane, LoopLocal, in_thread
from gearshift_adapters.models import catalog, litellm_runtime
from gearshift_adapters.models.chat_request import ask_for_lane, chat_request, encode, take_token_limit
from gearshift_adapters.models.chat_stream import ChatReader
from gearshift_adapters.models.connections import WARM_SECONDS
from gearshift_adapters.models.history import MESSAGE_FIELDS, Json
from gearshift_adapters.models.litellm_errors import is_hangup, translate
from gearshift_adapters.models.messages_request import default_tokens, output_format
from gearshift_adapters.models.providers import PROVIDERS, address_of
from gearshift_adapters.models.responses_request import ENCRYPTED, REASONING
from gearshift_adapters.models.selection import needs_responses, untranslatable
from gearshift_adapters.models.target import MissingKeyError, ProviderTarget
from gearshift_adapters.models.thinking import (
    BUDGETS,
    FORGIVING,
    fit_budget,
    is_adaptive,
    thinking_fields,
    thinks_by_default,
)

_NO_KEY = "no-key"  # given no key, litellm would send one from the environment
_OWN_ADDRESS = ("azure", "azure_ai", "bedrock", "databricks", "sagemaker", "vertex_ai", "watsonx")
"""Providers that give each customer an address, so that a base_url is still theirs."""
_NO_TIMEOUT = 86_400
_CLOSE_SECONDS = 0.05


@dataclass(frozen=True, slots=True)
class _LitellmModel:
    """All that is the same for every request to one model."""

    litellm: Any
    target: ProviderTarget
    lanes: Mapping[Lane, Mapping[str, str]]
    base_url: str | None = field(repr=False)

    @classmethod
    def of(cls, model: Model) -> _LitellmModel:
        if model.transport == "websocket":
            unknown = untranslatable(model) if model.id.startswith("openai/") else None
            cause = f"its params {', '.join(unknown)} need litellm" if unknown else "litellm serves it"
            raise ConfigError(f"{model.id} cannot use a WebSocket: {cause}. Use transport='http'.")
        target = ProviderTarget.of(model)  # first, so that a missing key is reported without waiting for the import
        litellm = litellm_runtime.load()
        if target.prefix not in PROVIDERS:
            target = _other_target(litellm, target)
        base_url, source = address_of(model, target.provider)
        if not target.provider.own_url:  # litellm reads the others' variables itself
            base_url = model.base_url
        try:
            URL(base_url or "")
        except ValueError:
            raise ConfigError(f"The address of {model.id} is not a valid URL. Correct {source}.") from None
        return cls(litellm, target, catalog.lanes(model), base_url)


class LitellmBackend(Backend):
    """A backend on litellm, which is imported on first use, off the event loop."""

    def __init__(self) -> None:
        self._use = LoopLocal(litellm_runtime.join, litellm_runtime.leave)
        self._prepared: dict[Model, _LitellmModel] = {}
        self._pooled: set[Model] = set()
        """The models that may have an idle connection in litellm's pool."""

    def describe(self, model: Model) -> Profile:
        return catalog.describe(model)

    async def warm(self, model: Model) -> None:
        prepared = await self._prepare(model)
        if home := prepared.target.provider.own_url:  # for other providers, litellm keeps its client to itself
            with anyio.move_on_after(WARM_SECONDS), suppress(Exception):
                await litellm_runtime.http_client().client.head(str(URL(prepared.base_url or home).origin()))
                self._pooled.add(model)

    async def aclose(self) -> None:
        self._prepared.clear()
        self._pooled.clear()
        await self._use.aclose()

    async def stream(self, request: Request, reply: Reply) -> None:
        prepared = await self._prepare(request.model)
        prepared = replace(prepared, target=prepared.target.for_request(request))
        reused = request.model in self._pooled
        try:
            await _send(request, prepared, reply, reused=reused)
        except _StaleConnectionError:
            self._pooled.discard(request.model)
            await _send(request, prepared, reply, reused=False)
        self._pooled.add(request.model)

    async def _prepare(self, model: Model) -> _LitellmModel:
        if (prepared := self._prepared.get(model)) is None:
            prepared = self._prepared.setdefault(model, await in_thread(partial(_LitellmModel.of, model)))
        await self._use.get()
        return prepared


class _StaleConnectionError(Exception):
    """The server closed an idle connection just as it was used."""


async def _send(request: Request, prepared: _LitellmModel, reply: Reply, *, reused: bool) -> None:
    arguments = _arguments(request, prepared, reply)
    reader = ChatReader(reply, prepared.target)
    stream, started = None, False
    try:
        stream = await prepared.litellm.acompletion(**arguments)
        source = await stream.fetch_stream()  # Gemini's request is sent only now
        started, headers = True, getattr(source, "response_headers", None) or {}
        reader.read({"service_tier": headers.get("x-gemini-service-tier")})  # litellm leaves it out of the chunks
        await _read(stream, reader)
    except GearshiftError:
        raise
    except Exception as error:
        if reused and not started and is_hangup(error):
            raise _StaleConnectionError from None
        raise translate(error, prepared.target, started=started) from None  # it may quote the key
    finally:
        if stream is not None:
            await _close(stream)
    reader.end()


def _other_target(litellm: Any, target: ProviderTarget) -> ProviderTarget:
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
    if model.api_key or target.key or model.base_url or prefix in _OWN_ADDRESS:  # those also sign in without a key
        return target
    variable = f"{prefix.upper()}_API_KEY"
    needed = litellm.validate_environment(model.id)
    if needed["missing_keys"] and not needed["keys_in_environment"]:
        names = " and ".join(needed["missing_keys"])
        raise MissingKeyError(f"{model.id} needs a key. Set {names}, or pass Model(api_key=...).")
    key = litellm.get_llm_provider(model.id)[2] or os.environ.get(variable)
    if not key and prefix in litellm.openai_compatible_providers:
        key = _NO_KEY
    return replace(target, key=key, key_source=variable)


def _arguments(request: Request, prepared: _LitellmModel, reply: Reply) -> Json:
    target, model = prepared.target, request.model
    if not _enforces_schemas(target):
        request = replace(request, schema=None)
    bridged = _is_bridged(request, target)
    arguments = chat_request(request, target, reply, (*MESSAGE_FIELDS, REASONING) if bridged else MESSAGE_FIELDS)
    # litellm edits what it is given, and fails on text that is not valid Unicode. A copy through JSON prevents both.
    arguments |= from_json(encode({name: arguments[name] for name in ("messages", "tools") if name in arguments}))
    lane = ask_for_lane(request, prepared.lanes, reply)
    if target.provider.direct:  # litellm refuses these providers a lane unless it is passed through
        if lane:
            arguments["extra_body"] = {**lane, **arguments.get("extra_body", {})}
    else:
        arguments = {**lane, **arguments}
    if bridged:
        _make_stateless(arguments, target)
    if target.provider.own_url:
        arguments["client"] = litellm_runtime.http_client()
    if target.is_claude:
        _adapt_for_claude(arguments, target)
    if prepared.base_url:
        _set_address(arguments, prepared.base_url, target)
    keyless = (model.base_url and target.prefix not in _OWN_ADDRESS) or target.provider.self_hosted
    if key := target.key or (keyless and _NO_KEY):
        arguments["api_key"] = key
    arguments.pop("num_retries", None)
    name = f"openai/responses/{target.name}" if bridged and needs_responses(model) else model.id
    return {**arguments, "model": name, "max_retries": 0, "timeout": _NO_TIMEOUT}


def _is_bridged(request: Request, target: ProviderTarget) -> bool:
    """Whether the call goes to the Responses API. With a custom address, litellm would not send gpt-6 there."""
    if target.name.startswith("responses/"):
        return True
    if needs_responses(request.model):
        return bool(request.tools) and target.reasons(request.params)
    # For Azure and older models litellm chooses, and the reasoning that it brought back shows its choice.
    return bool(request.tools) and any(REASONING in m.opaque and m.model == request.model.id for m in request.messages)


def _make_stateless(arguments: Json, target: ProviderTarget) -> None:
    """litellm gives no id to the item after reasoning, so the reasoning must go without its own."""
    for message in arguments["messages"]:
        if items := message.get(REASONING):
            message[REASONING] = [{**item, "id": None} for item in items if item.get("encrypted_content")]
    arguments.setdefault("store", False)
    if target.reasons(arguments):
        arguments["extra_body"] = {"include": ENCRYPTED, **arguments.get("extra_body", {})}


def _adapt_for_claude(arguments: Json, target: ProviderTarget) -> None:
    facts, limit = target.facts, take_token_limit(arguments)
    if target.prefix == "anthropic":
        limit = limit or default_tokens(facts)
        if thinks_by_default(facts) and arguments.get("reasoning_effort") != "none":
            arguments.setdefault("thinking", FORGIVING)
        if "json_schema" in arguments.get("response_format", ()):  # litellm would send the older `output_format`
            effort = thinking_fields(arguments.get("reasoning_effort"), facts).get("output_config", {})
            shape = output_format(arguments.pop("response_format"))
            arguments["output_config"] = {**effort, **arguments.get("output_config", {}), "format": shape}
    if limit:
        arguments["max_tokens"] = limit
        if not is_adaptive(facts) and BUDGETS.get(str(arguments.get("reasoning_effort")), 0) >= limit:
            arguments |= thinking_fields(arguments.pop("reasoning_effort"), facts)
        fit_budget(arguments, limit)


def _set_address(arguments: Json, base_url: str, target: ProviderTarget) -> None:
    """litellm fails on a password in an address. It goes in a header, unless the key needs that header."""
    url = URL(base_url)
    arguments["api_base"] = str(url.with_user(None)) if url.user or url.password else base_url
    if (url.user or url.password) and (target.provider.own_url or not target.key):
        basic = b64encode(f"{url.user or ''}:{url.password or ''}".encode()).decode()
        arguments["extra_headers"] = {"Authorization": f"Basic {basic}", **arguments.get("extra_headers", {})}


def _enforces_schemas(target: ProviderTarget) -> bool:
    """Where a model cannot, litellm forces a made-up tool on it, which hides the text and shuts out real tools."""
    ability = "supports_native_structured_output" if target.is_claude else "supports_response_schema"
    return bool(target.facts.get(ability, target.provider.self_hosted))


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
