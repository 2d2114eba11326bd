from dataclasses import dataclass, replace

import pytest
from tests.provider import Provider

from gearshift.backend import Backend, Reply, Request
from gearshift.types.messages import Message
from gearshift.types.model import Model
from gearshift_adapters.models.direct import DirectBackend
from gearshift_adapters.models.litellm import LitellmBackend

KEY = "sk-loopback-0123456789"
ROUTES = {
    "direct-chat": (DirectBackend, "openai/gpt-5.4", "/v1"),
    "direct-anthropic": (DirectBackend, "anthropic/claude-opus-5-5", ""),
    "direct-responses": (DirectBackend, "openai/gpt-6-luna", "/v1"),
    "direct-websocket": (DirectBackend, "openai/gpt-6-luna", "/v1"),
    "litellm-chat": (LitellmBackend, "openai/gpt-5.4", "/v1"),
    "litellm-anthropic": (LitellmBackend, "anthropic/claude-opus-5-5", ""),
    "litellm-responses": (LitellmBackend, "openai/responses/gpt-6-luna", "/v1"),
    "litellm-gemini": (LitellmBackend, "gemini/gemini-3.8-flash", "/v1beta"),
}


@dataclass
class Link:
    """A backend and a model, joined to the loopback provider."""

    name: str
    provider: Provider
    backend: Backend
    model: Model

    def using(self, **changes):
        return replace(self, model=replace(self.model, **changes))

    async def ask(self, *replies, messages=None, reply=None, **request):
        self.provider.play(*replies)
        reply = reply or Reply()
        await self.backend.stream(
            Request(model=self.model, messages=messages or [Message("user", "hi")], **request), reply
        )
        return reply


@pytest.fixture(params=ROUTES)
async def link(request):
    """Every backend and dialect. Narrow it with `pytest.mark.parametrize("link", [...], indirect=True)`."""
    kind, model_id, path = ROUTES[request.param]
    backend = kind()
    async with Provider() as provider:
        transport = "websocket" if "websocket" in request.param else "http"
        model = Model(model_id, base_url=provider.url + path, api_key=KEY, backend=backend, transport=transport)
        await backend.warm(model)
        yield Link(request.param, provider, backend, model)
        await backend.aclose()
