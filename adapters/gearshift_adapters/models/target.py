"""Where a model's requests go, and with which key."""

from __future__ import annotations

import os
from dataclasses import dataclass, field

from gearshift.errors import ConfigError
from gearshift.inference.model import Model
from gearshift_adapters.models.providers import Provider, provider_of, split_id


@dataclass(frozen=True, slots=True)
class Target:
    """A model joined to its provider and key."""

    model: Model
    provider: Provider
    prefix: str
    name: str
    key: str | None = field(repr=False)
    key_source: str
    """What the user must set to change the key."""

    @classmethod
    def of(cls, model: Model) -> Target:
        """Raises `ConfigError` when the model needs a key and has none."""
        provider = provider_of(model)
        key, source = model.api_key, "Model(api_key=...)"
        if not key and provider.key_variables and _is_home(model.base_url, provider):
            source = next(filter(os.environ.get, provider.key_variables), provider.key_variables[0])
            key = os.environ.get(source, "").strip()
            if not key and not provider.self_hosted:
                raise ConfigError(f"{model.id} needs a key. Set {source}, or pass Model(api_key=...).")
        if key and not (isinstance(key, str) and key.isascii() and key.strip().isprintable()):
            raise ConfigError(f"The key of {model.id} is not one line of ASCII text. Check {source}.")
        return cls(model, provider, *split_id(model.id), key.strip() if key else None, source)

    @property
    def is_claude(self) -> bool:
        return not self.provider.self_hosted and (self.prefix == "anthropic" or "claude" in self.name)

    def redact(self, text: str) -> str:
        """`text` without the secrets that a server or a library may have quoted."""
        headers = self.model.params.get("extra_headers") or {}
        for secret in (self.key, self.model.base_url, *headers.values()):
            if isinstance(secret, str) and len(secret) > 3:
                text = text.replace(secret, "[hidden]")
        return text


def _is_home(base_url: str | None, provider: Provider) -> bool:
    """Whether requests go to the provider itself, the only place that its key from the environment may go."""
    return base_url is None or base_url.split("/")[:3] == (provider.chat_url or "").split("/")[:3]
