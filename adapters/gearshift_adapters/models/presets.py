"""Ready-made tiers for each provider."""

from __future__ import annotations

import os
from collections.abc import Mapping
from importlib import import_module

from gearshift import ConfigError, Model
from gearshift.internal import unknown
from gearshift_adapters.models.providers import PROVIDERS

_LOW_EFFORT = {"reasoning_effort": "low"}
_OLLAMA_WINDOW = 4096  # its default on most machines; it cuts a longer prompt without saying so

# In the order that "auto" tries them. A missing tier borrows the nearest.
_SERVED: Mapping[str, Mapping[str, Model]] = {
    "anthropic": {
        "fast": Model("anthropic/claude-haiku-5-5", params=_LOW_EFFORT),
        "standard": Model("anthropic/claude-sonnet-5-5"),
        "planner": Model("anthropic/claude-opus-5-5"),
    },
    "openai": {
        "fast": Model("openai/gpt-6-luna", params={"reasoning_effort": "none"}),
        "standard": Model("openai/gpt-6.2-sol"),
        "planner": Model("openai/gpt-6.2-astra"),
    },
    "gemini": {
        "fast": Model("gemini/gemini-3.5-flash-lite"),
        "standard": Model("gemini/gemini-3.8-flash"),
        "planner": Model("gemini/gemini-4-carbon"),
    },
    "cerebras": {
        "fast": Model("cerebras/gpt-oss-120b", params=_LOW_EFFORT),
        "standard": Model("cerebras/gpt-oss-120b"),
    },
    "groq": {
        "fast": Model("groq/openai/gpt-oss-20b", params=_LOW_EFFORT),
        "standard": Model("groq/openai/gpt-oss-120b"),
    },
    "ollama": {
        "fast": Model("ollama_chat/qwen3:0.6b", window=_OLLAMA_WINDOW, concurrency=1),
        "standard": Model("ollama_chat/qwen3:4b", window=_OLLAMA_WINDOW, concurrency=1),
    },
}
_LOCAL = ("local", "local-tiny")

NAMES = ("auto", *_SERVED, *_LOCAL)


def load(name: str) -> Mapping[str, Model]:
    """A preset's models by tier. A local preset may block while it asks the model hub."""
    if name == "auto":
        name = next(filter(_has_key, _SERVED), "local")
    if name in _LOCAL:
        return dict(import_module("gearshift_adapters.models.local").preset(name))
    if name not in _SERVED:
        raise ConfigError(unknown("preset", name, NAMES))
    return dict(_SERVED[name])


def _has_key(name: str) -> bool:
    provider = PROVIDERS[name]
    return not provider.self_hosted and any(os.environ.get(key, "").strip() for key in provider.key_variables)
