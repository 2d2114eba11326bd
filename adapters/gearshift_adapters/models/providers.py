"""What is known of each provider, and which backend serves it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from gearshift import Model, Prior
from gearshift.internal import Lane


@dataclass(frozen=True, slots=True, kw_only=True)
class Provider:
    """A provider's address and habits. The defaults describe one that only litellm knows."""

    chat_url: str | None = None
    """The root of its OpenAI-compatible API."""
    own_url: str | None = None
    """The root of the API in its own dialect, which litellm speaks."""
    url_variable: str | None = None
    key_variables: tuple[str, ...] = ()
    direct: bool = False
    self_hosted: bool = False
    """The user runs it, so it needs no key and has no list price."""
    schemas: Literal["never", "without_tools", "always"] = "without_tools"
    """When it can hold a streamed reply to a JSON schema."""
    token_limit: str = "max_tokens"
    stops: bool = True
    """Whether all its models take `stop`. If not, a call's own is left to the core, which cuts the text there."""
    lanes: Mapping[Lane, Mapping[str, str]] = field(default_factory=dict)
    """The parameters that ask for each lane."""
    prior: Prior | None = None
    """A rough guess at its speed, which the first few calls replace."""


_SERVICE_TIERS: Mapping[Lane, Mapping[str, str]] = {
    "priority": {"service_tier": "priority"},
    "flex": {"service_tier": "flex"},
}
_OLLAMA = Provider(
    chat_url="http://localhost:11434/v1",
    url_variable="OLLAMA_API_BASE",
    key_variables=("OLLAMA_API_KEY",),
    direct=True,
    self_hosted=True,
    prior=Prior(first_token=1.0, tokens_per_second=30),
)

PROVIDERS: Mapping[str, Provider] = {
    "anthropic": Provider(
        own_url="https://api.anthropic.com",
        url_variable="ANTHROPIC_API_BASE",
        key_variables=("ANTHROPIC_API_KEY",),
        schemas="always",
        lanes={"priority": {"speed": "fast"}},
    ),
    "openai": Provider(
        chat_url="https://api.openai.com/v1",
        url_variable="OPENAI_BASE_URL",
        key_variables=("OPENAI_API_KEY",),
        schemas="always",
        token_limit="max_completion_tokens",
        stops=False,
        lanes=_SERVICE_TIERS,
    ),
    "gemini": Provider(
        own_url="https://generativelanguage.googleapis.com",
        url_variable="GEMINI_API_BASE",
        key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        lanes=_SERVICE_TIERS,
    ),
    "cerebras": Provider(
        chat_url="https://api.cerebras.ai/v1",
        url_variable="CEREBRAS_API_BASE",
        key_variables=("CEREBRAS_API_KEY",),
        direct=True,
        token_limit="max_completion_tokens",
        lanes=_SERVICE_TIERS,
        prior=Prior(first_token=0.3, tokens_per_second=1500),
    ),
    "groq": Provider(
        chat_url="https://api.groq.com/openai/v1",
        url_variable="GROQ_API_BASE",
        key_variables=("GROQ_API_KEY",),
        direct=True,
        schemas="never",
        token_limit="max_completion_tokens",
        lanes={"flex": _SERVICE_TIERS["flex"]},
        prior=Prior(first_token=0.3, tokens_per_second=500),
    ),
    "openrouter": Provider(
        chat_url="https://openrouter.ai/api/v1",
        url_variable="OPENROUTER_API_BASE",
        key_variables=("OPENROUTER_API_KEY",),
        direct=True,
    ),
    "hosted_vllm": Provider(
        url_variable="HOSTED_VLLM_API_BASE", key_variables=("HOSTED_VLLM_API_KEY",), direct=True, self_hosted=True
    ),
    "llamacpp": Provider(chat_url="http://localhost:8080/v1", direct=True, self_hosted=True),
    "ollama": _OLLAMA,
    "ollama_chat": _OLLAMA,
}
_COMPATIBLE = Provider(direct=True, self_hosted=True, lanes=_SERVICE_TIERS)
_OTHER = Provider()
_OPENAI_NAMES = ("gpt-", "chatgpt-", "o1", "o3", "o4", "responses/")


def split_id(model_id: str) -> tuple[str, str]:
    """The provider's name and the model's. The first is empty when the id does not tell it."""
    prefix, slash, name = model_id.partition("/")
    if slash:
        return prefix, name
    return ("anthropic" if model_id.startswith("claude-") else "openai" if _is_openais(model_id) else ""), model_id


def provider_of(model: Model) -> Provider:
    prefix, name = split_id(model.id)
    if prefix == "openai" and model.base_url and not _is_openais(name):
        return _COMPATIBLE  # there, `openai/` names the protocol and not the company
    return PROVIDERS.get(prefix, _OTHER)


def backend_name(model: Model) -> str:
    """The backend that `backend="auto"` stands for."""
    if model.id.startswith("local/") or (model.id.endswith(".gguf") and not model.base_url):
        return "local"
    prefix, name = split_id(model.id)
    if prefix == "openai" and model.base_url and not name.startswith("responses/"):
        return "direct"
    return "direct" if provider_of(model).direct else "litellm"


def _is_openais(name: str) -> bool:
    return name.startswith(_OPENAI_NAMES) and not name.startswith("gpt-oss")
