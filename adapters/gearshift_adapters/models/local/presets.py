"""The local presets, and the fallback from one to the other."""

from __future__ import annotations

import sys
from collections.abc import Mapping

from gearshift import ConfigError, Model
from gearshift.internal import unknown
from gearshift_adapters.models.local.catalog import Weights, locate, require_local

_PRESETS = {
    "local": ("local/qwen3-0.6b", "local/qwen3-4b"),
    "local-tiny": ("local/smollm2-360m", "local/smollm2-1.7b"),
}
_HUB_SECONDS = 10


def preset(name: str) -> Mapping[str, Model]:
    """The tiers of `local` or `local-tiny`. It may block, to ask the hub for models that are not in the cache."""
    if name not in _PRESETS:
        raise ConfigError(unknown("local preset", name, list(_PRESETS)))
    require_local()
    small, large = _PRESETS[name]
    if name == "local" and (refusal := _refusal(locate(small)) or _refusal(locate(large))):
        sys.stderr.write(f"gearshift: {refusal}, so using the local-tiny preset (SmolLM2).\n")
        return preset("local-tiny")
    return {"fast": Model(small), "standard": Model(large), "planner": Model(large)}


def _refusal(weights: Weights) -> str | None:
    """Why the weights cannot be had, if they cannot."""
    if weights.path.exists() or not (weights.repo and weights.file):
        return None
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    try:
        get_hf_file_metadata(hf_hub_url(weights.repo, weights.file), timeout=_HUB_SECONDS)
    except Exception as error:  # the hub client's errors have no common base
        if status := getattr(getattr(error, "response", None), "status_code", None):
            return f"the model hub refused {weights.repo} (HTTP {status})"
        return f"the model hub cannot be reached for {weights.repo} ({type(error).__name__})"
    return None
