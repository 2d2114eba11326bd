"""The backend for any provider that litellm knows."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import anyio
from yarl import URL

from gearshift import ConfigError, GearshiftError, Model
from gearshift.backend import Backend, Profile, Reply, Request
from gearshift.internal import Lane, LoopLocal, in_thread
from gearshift_adapters.models import catalog, litellm_runtime
from gearshift_adapters.models.chat_stream import ChatReader
from gearshift_adapters.models.connections import WARM_SECONDS
from gearshift_adapters.models.history import Json
from gearshift_adapters.models.litellm_errors import is_hangup, translate
from gearshift_adapters.models.litellm_request import NO_KEY, OWN_ADDRESS, litellm_arguments
from gearshift_adapters.models.providers import PROVIDERS, address_of
from gearshift_adapters.models.selection import untranslatable
from gearshift_adapters.models.target import MissingKeyError, ProviderTarget
from gearshift_adapters.models.wire_log import note_request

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


def _without_unknown_settings(request: Request, prepared: _LitellmModel) -> Request:
    """litellm refuses a parameter that a model lacks. Its own switch for that would drop the model's `params` too."""
    target, settings = prepared.target, request.settings
    if not settings or not (known := prepared.litellm.get_supported_openai_params(target.name, target.prefix or None)):
        return request
    return replace(request, settings=replace(settings, **dict.fromkeys(settings.as_params().keys() - known)))


async def _send(request: Request, prepared: _LitellmModel, reply: Reply, *, reused: bool) -> None:
    request = _without_unknown_settings(request, prepared)
    arguments = litellm_arguments(request, prepared.target, prepared.lanes, prepared.base_url, reply)
    reader = ChatReader(reply, prepared.target)
    note_request("litellm", {}, arguments, reader, prepared.target)
    stream, started = None, False
    try:
        stream = await prepared.litellm.acompletion(**arguments)
        source = await stream.fetch_stream()  # Gemini's request is sent only now
        started, headers = True, getattr(source, "response_headers", None) or {}
        reader.read({"service_tier": headers.get("x-gemini-service-tier")})  # litellm leaves it out of the chunks
        await _read(stream, reader, reply)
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
    if model.api_key or target.key or model.base_url or prefix in OWN_ADDRESS:  # those also sign in without a key
        return target
    variable = f"{prefix.upper()}_API_KEY"
    needed = litellm.validate_environment(model.id)
    if needed["missing_keys"] and not needed["keys_in_environment"]:
        names = " and ".join(needed["missing_keys"])
        raise MissingKeyError(f"{model.id} needs a key. Set {names}, or pass Model(api_key=...).")
    key = litellm.get_llm_provider(model.id)[2] or os.environ.get(variable)
    if not key and prefix in litellm.openai_compatible_providers:
        key = NO_KEY
    return replace(target, key=key, key_source=variable)


async def _read(stream: Any, reader: ChatReader, reply: Reply) -> None:
    usage, commentary = None, list[str]()
    async for chunk in stream:
        usage = getattr(chunk, "usage", None) or usage
        choices = [
            {"delta": _delta(choice.delta), "finish_reason": choice.finish_reason} for choice in chunk.choices[:1]
        ]
        phase = (getattr(chunk, "provider_specific_fields", None) or {}).get("phase")
        if choices and (phase or commentary):
            _hold_commentary(choices[0], phase, commentary, reply)
        reader.read({"choices": choices, "service_tier": getattr(chunk, "service_tier", None)})
    # Where the provider sent no finish reason or no usage, litellm makes one up.
    if not (stream.received_any_finish_reason or stream.received_finish_reason or stream.intermittent_finish_reason):
        reader.finish = None
    if usage and any(getattr(chunk, "usage", None) for chunk in reversed(stream.chunks)):
        reader.read_usage(usage.model_dump())


def _hold_commentary(choice: Json, phase: str | None, held: list[str], reply: Reply) -> None:
    """As on the direct backend, commentary is the reply's text only where no final answer follows it."""
    delta = choice["delta"]
    reply.opaque["phase"] = phase or "commentary"
    if phase == "commentary":
        held.append(delta.pop("content", ""))
        reply.add_reasoning(held[-1])
    elif delta.get("content"):
        held.clear()
    elif delta.get("tool_calls") or choice["finish_reason"]:
        delta["content"] = "".join(held)
        held.clear()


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
