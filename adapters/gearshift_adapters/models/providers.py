"""What is known of each provider: its address, its key, and how its requests differ from the others'."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from gearshift import Model, Prior
from gearshift.internal import Lane


@dataclass(frozen=True, slots=True, kw_only=True)
class Provider:
    """A provider's address and habits. The defaults describe one that only litellm knows."""

    chat_url: str | None = None
    """The root of its OpenAI-compatible API."""
    own_url: str | None = None
    """The root of the API in its own dialect."""
    url_variables: tuple[str, ...] = ()
    key_variables: tuple[str, ...] = ()
    header_variables: Mapping[str, str] = field(default_factory=dict)
    """The header that each variable gives. Like the key, it is sent to the provider alone."""
    direct: bool = False
    """The direct backend serves it whatever its `params`, since they need no translation."""
    self_hosted: bool = False
    """The user runs it, so it needs no key and has no list price."""
    schemas: Literal["never", "without_tools", "always"] = "without_tools"
    """When it can hold a streamed reply to a JSON schema."""
    token_limit: str = "max_tokens"
    stops: bool = True
    """Whether all its models take `stop`. If not, a call's own is left to the core, which cuts the text there."""
    verbosity: bool = False
    """Whether it takes `verbosity`."""
    efforts: tuple[str, ...] = ()
    """The efforts that all its reasoning models take, beside low, medium, high and those in the price table."""
    effort_beside_tools: bool = True
    """Whether a chat request that has tools may ask for reasoning."""
    reasoning: Literal["refused", "taken", "required"] = "refused"
    """What it makes of its own plain reasoning, sent back beside a reply in a chat request."""
    user_after_tool: bool = True
    """Whether a user's message may come straight after a tool's result."""
    reserves_output: bool = False
    """It counts a request's token limit against its tokens a minute, used or not."""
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
    url_variables=("OLLAMA_API_BASE",),
    key_variables=("OLLAMA_API_KEY",),
    direct=True,
    self_hosted=True,
    reasoning="taken",
    prior=Prior(first_token=1.0, tokens_per_second=30),
)

PROVIDERS: Mapping[str, Provider] = {
    "anthropic": Provider(
        own_url="https://api.anthropic.com",
        url_variables=("ANTHROPIC_API_BASE", "ANTHROPIC_BASE_URL"),
        key_variables=("ANTHROPIC_API_KEY",),
        schemas="always",
        efforts=("none", "minimal"),
        lanes={"priority": {"speed": "fast"}},
    ),
    "openai": Provider(
        chat_url="https://api.openai.com/v1",
        url_variables=("OPENAI_BASE_URL", "OPENAI_API_BASE"),
        key_variables=("OPENAI_API_KEY",),
        header_variables={
            "OPENAI_ORG_ID": "openai-organization",
            "OPENAI_ORGANIZATION": "openai-organization",
            "OPENAI_PROJECT_ID": "openai-project",
        },
        schemas="always",
        token_limit="max_completion_tokens",
        stops=False,
        lanes=_SERVICE_TIERS,
    ),
    "gemini": Provider(
        own_url="https://generativelanguage.googleapis.com",
        url_variables=("GEMINI_API_BASE",),
        key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        efforts=("none", "minimal"),
        lanes=_SERVICE_TIERS,
    ),
    "cerebras": Provider(
        chat_url="https://api.cerebras.ai/v1",
        url_variables=("CEREBRAS_API_BASE",),
        key_variables=("CEREBRAS_API_KEY",),
        direct=True,
        token_limit="max_completion_tokens",
        reserves_output=True,
        lanes=_SERVICE_TIERS,
        prior=Prior(first_token=0.3, tokens_per_second=1500),
    ),
    "groq": Provider(
        chat_url="https://api.groq.com/openai/v1",
        url_variables=("GROQ_API_BASE",),
        key_variables=("GROQ_API_KEY",),
        direct=True,
        schemas="never",
        token_limit="max_completion_tokens",
        reserves_output=True,
        lanes={"flex": _SERVICE_TIERS["flex"]},
        prior=Prior(first_token=0.3, tokens_per_second=500),
    ),
    "openrouter": Provider(
        chat_url="https://openrouter.ai/api/v1",
        url_variables=("OPENROUTER_API_BASE",),
        key_variables=("OPENROUTER_API_KEY",),
        direct=True,
    ),
    "hosted_vllm": Provider(
        url_variables=("HOSTED_VLLM_API_BASE",), key_variables=("HOSTED_VLLM_API_KEY",), direct=True, self_hosted=True
    ),
    "llamacpp": Provider(chat_url="http://localhost:8080/v1", direct=True, self_hosted=True),
    "ollama": _OLLAMA,
    "ollama_chat": _OLLAMA,
}
_COMPATIBLE = Provider(direct=True, self_hosted=True, lanes=_SERVICE_TIERS)
_OTHER = Provider()
_FAMILIES: Mapping[str, Mapping[str, Any]] = {
    r"^deepseek/|^(openai|hosted_vllm)/(.*/)?deepseek-(v[4-9]|reasoner|flash|pro)": {"reasoning": "required"},
    r"^(deepseek|openai)/deepseek-chat": {"reasoning": "taken"},  # it thinks only when asked to
    r"^(mistral|codestral)/|(mis|mix|codes|devs|magis|minis|pix)tral": {"user_after_tool": False},
    r"^(gemini|vertex_ai)/gemini-[3-9]": {"schemas": "always"},
    r"(^|/)gpt-[5-9]": {"verbosity": True},
    r"^(openai/)?gpt-5\.[45]": {"effort_beside_tools": False},
}
"""What differs for the models whose id matches, whoever serves them. A later row wins."""
CORRECTIONS: Mapping[str, Mapping[str, Any]] = {"deepseek-reasoner": {"supports_function_calling": True}}
"""Where litellm's price table is wrong, by the model's name."""
_OPENAI_NAMES = ("gpt-", "chatgpt-", "o1", "o3", "o4", "responses/")


def split_id(model_id: str) -> tuple[str, str]:
    """The provider's name and the model's. The first is empty when the id does not tell it."""
    prefix, slash, name = model_id.partition("/")
    if slash:
        return prefix, name
    return ("anthropic" if model_id.startswith("claude-") else "openai" if is_openais(model_id) else ""), model_id


def provider_of(model: Model) -> Provider:
    prefix, name = split_id(model.id)
    # At an address of the user's, `openai/` names the protocol and not the company.
    compatible = prefix == "openai" and model.base_url and not is_openais(name)
    provider = _COMPATIBLE if compatible else PROVIDERS.get(prefix, _OTHER)
    for pattern, differences in _FAMILIES.items():
        if re.search(pattern, model.id, re.IGNORECASE):
            provider = replace(provider, **differences)
    return provider


def address_of(model: Model, provider: Provider) -> tuple[str | None, str]:
    """The address that the user gave in place of the provider's, if any, and where they gave it."""
    variable = None if model.base_url else next(filter(os.environ.get, provider.url_variables), None)
    return (os.environ[variable], variable) if variable else (model.base_url, "its base_url")


def is_home(base_url: str | None, provider: Provider) -> bool:
    """Whether requests go to the provider itself."""
    return base_url is None or base_url.split("/")[:3] == (provider.chat_url or provider.own_url or "").split("/")[:3]


def is_openais(name: str) -> bool:
    return name.startswith(_OPENAI_NAMES) and not name.startswith("gpt-oss")
