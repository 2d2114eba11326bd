"""The protocols of the direct backend, and a model made ready to be spoken to in one."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from yarl import URL

from gearshift import ConfigError, Model
from gearshift.backend import Reply, Request
from gearshift.internal import Lane
from gearshift_adapters.models import catalog
from gearshift_adapters.models.chat_request import ask_for_lane, bearer_headers, direct_chat_request, encode
from gearshift_adapters.models.chat_stream import ChatReader
from gearshift_adapters.models.connections import Address
from gearshift_adapters.models.history import Json
from gearshift_adapters.models.messages_request import messages_headers, messages_request
from gearshift_adapters.models.messages_stream import MessagesReader
from gearshift_adapters.models.providers import address_of, is_home
from gearshift_adapters.models.responses_request import responses_request
from gearshift_adapters.models.responses_stream import ResponsesReader
from gearshift_adapters.models.selection import ProtocolName, insists_on_responses, protocol_of, untranslatable
from gearshift_adapters.models.stream_reader import StreamReader
from gearshift_adapters.models.target import ProviderTarget
from gearshift_adapters.network import proxy_for, trust_for

_HEADERS = {"content-type": "application/json", "accept": "text/event-stream", "accept-encoding": "identity"}


@dataclass(frozen=True, slots=True)
class WireProtocol:
    """How a request is written, and its reply read."""

    path: str
    body: Callable[[Request, ProviderTarget, Reply], Json]
    headers: Callable[[str | None, Mapping[str, str], Json], dict[str, str]]
    """A function of the key, the headers that go with every request, and the body."""
    reader: Callable[[Reply, ProviderTarget], StreamReader]


PROTOCOLS: Mapping[ProtocolName, WireProtocol] = {
    "chat": WireProtocol("/chat/completions", direct_chat_request, bearer_headers, ChatReader),
    "messages": WireProtocol("/v1/messages", messages_request, messages_headers, MessagesReader),
    "responses": WireProtocol("/responses", responses_request, bearer_headers, ResponsesReader),
}


@dataclass(frozen=True, slots=True)
class DirectModel:
    """All that is the same for every request to one model."""

    target: ProviderTarget
    protocol: WireProtocol
    keyless: Address = field(repr=False)
    """Its address without the key."""
    lanes: Mapping[Lane, Mapping[str, str]]
    may_be_chat_only: bool
    """It is at an address of the user's, which may serve the chat protocol alone."""

    @classmethod
    def of(cls, model: Model, name: ProtocolName | None = None) -> DirectModel:
        """It may read files."""
        target, name = ProviderTarget.of(model), name or protocol_of(model)
        if model.transport == "websocket" and name != "responses":
            raise ConfigError(f"{model.id} cannot use a WebSocket, which only the Responses API of openai/ models has.")
        if name != "chat" and (unknown := untranslatable(model)):
            raise ConfigError(
                f"The direct backend cannot translate the params {', '.join(unknown)} of {model.id}. "
                "Use backend='auto', or put them in extra_body as the provider spells them."
            )
        try:
            encode(dict(model.params))
        except (TypeError, ValueError) as error:
            raise ConfigError(f"The params of {model.id} must be JSON values: {error}.") from None
        provider, url = target.provider, _url(target, PROTOCOLS[name].path)
        variables = provider.header_variables if is_home(model.base_url, provider) else {}
        headers = _HEADERS | {header: os.environ[each] for each, header in variables.items() if os.environ.get(each)}
        headers |= {str(header).lower(): text for header, text in (model.params.get("extra_headers") or {}).items()}
        elsewhere = not is_home(address_of(model, provider)[0], provider)
        may_be_chat = not insists_on_responses(model) if name == "responses" else model.backend == "direct"
        keyless = Address(url, headers, proxy_for(url), trust_for(url))
        return cls(target, PROTOCOLS[name], keyless, catalog.lanes(model), name != "chat" and elsewhere and may_be_chat)

    def body(self, request: Request, target: ProviderTarget, reply: Reply) -> Json:
        lane = ask_for_lane(request, self.lanes, reply)
        body = {**lane, **self.protocol.body(request, target, reply), "model": target.name.removeprefix("responses/")}
        body.pop("extra_headers", None)
        body.update(body.pop("extra_body", None) or {})
        return body

    def address(self, target: ProviderTarget, body: Json) -> Address:
        keyless = self.keyless
        headers = self.protocol.headers(target.key, keyless.headers, body)
        url = (
            keyless.url.with_user(None)
            if keyless.url.raw_user is not None and "authorization" in headers
            else keyless.url
        )
        return Address(url, headers, keyless.proxy, keyless.trust)


def _url(target: ProviderTarget, path: str) -> URL:
    model, provider = target.model, target.provider
    base, source = address_of(model, provider)
    if provider.own_url and target.prefix != "anthropic" and not model.base_url:  # it speaks none of our protocols
        base = None
    else:
        base = base or provider.chat_url or provider.own_url
    if not base or not target.prefix or not target.name:
        raise ConfigError(
            f"The direct backend does not know where {model.id} is served. "
            "Give Model('openai/NAME', base_url='http://HOST:PORT/v1')."
        )
    try:
        url = URL(base)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise ConfigError(f"The address of {model.id} is not a valid http(s) URL. Correct {source}.")
    root = url.path.rstrip("/").removesuffix("/chat/completions").removesuffix(path)
    if not root and target.prefix.startswith("ollama"):
        root = "/v1"
    return url.with_path(f"{root}{path}".replace("/v1/v1/messages", "/v1/messages"), keep_query=True)
