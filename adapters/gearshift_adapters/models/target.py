"""Where a model's requests go, and with which key."""

from __future__ import annotations

import os
import re
from base64 import b64encode
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import unquote, urlsplit

from gearshift import ConfigError, Model
from gearshift.backend import Request
from gearshift_adapters.models import catalog
from gearshift_adapters.models.providers import Provider, address_of, is_home, provider_of, split_id

_NOT_PARAMS = {"api_key": "api_key", "api_base": "base_url", "base_url": "base_url"}
"""In `params` these would get round the rule of which key goes where."""
_SECRET_NAME = re.compile("key|secret|token|password|credential|auth|headers", re.I)
_KEY_LENGTH = 16


class MissingKeyError(ConfigError):
    """A model needs a key and has none."""


@dataclass(frozen=True, slots=True)
class ProviderTarget:
    """A model joined to its provider and key."""

    model: Model
    provider: Provider
    prefix: str
    name: str
    key: str | None = field(repr=False)
    key_source: str
    """What the user must set to change the key."""
    facts: Mapping[str, Any] = field(repr=False)
    """Its entry in the price table."""

    @classmethod
    def of(cls, model: Model) -> ProviderTarget:
        """Raises `ConfigError` when the model needs a key and has none. It may read a file."""
        for name in _NOT_PARAMS.keys() & model.params.keys():
            raise ConfigError(f"The params of {model.id} hold {name}. Pass it as Model({_NOT_PARAMS[name]}=...).")
        provider = provider_of(model)
        if callable(model.api_key):
            return cls(model, provider, *split_id(model.id), None, "this run's key", catalog.entry(model))
        key, source = model.api_key, "Model(api_key=...)"
        if not key and provider.key_variables and is_home(model.base_url, provider):  # its key goes nowhere else
            source = next(filter(os.environ.get, provider.key_variables), provider.key_variables[0])
            key = os.environ.get(source, "").strip()
            if not key and not provider.self_hosted:
                raise MissingKeyError(f"{model.id} needs a key. Set {source}, or pass Model(api_key=...).")
        if key and not (isinstance(key, str) and key.isascii() and key.strip().isprintable()):
            raise ConfigError(f"The key of {model.id} is not one line of ASCII text. Check {source}.")
        return cls(model, provider, *split_id(model.id), key.strip() if key else None, source, catalog.entry(model))

    def for_request(self, request: Request) -> ProviderTarget:
        """With the run's own key, if the model has a function for that."""
        if not callable(self.model.api_key):
            return self
        if not request.api_key:
            raise MissingKeyError(f"{self.model.id} takes its key from a run, and this call belongs to none.")
        return replace(self, key=request.api_key)

    @property
    def is_claude(self) -> bool:
        return not self.provider.self_hosted and (self.prefix == "anthropic" or "claude" in self.name)

    def reasons(self, params: Mapping[str, Any]) -> bool:
        """Whether an OpenAI model reasons under these parameters. One too new for the price table is taken to."""
        effort = params.get("reasoning_effort")
        effort = effort.get("effort") if isinstance(effort, Mapping) else effort
        return effort != "none" and bool(self.facts.get("supports_reasoning", not self.facts))

    def redact(self, text: str) -> str:
        """`text` without the secrets that a server or a library may have quoted."""
        url = address_of(self.model, self.provider)[0]
        secrets = {self.key or "", *_in_url(url or ""), *_in_params(self.model.params)}
        for secret in sorted(secrets, key=len, reverse=True):
            if len(secret) > 3:
                text = text.replace(secret, "[hidden]")
        return text


def _in_url(url: str) -> Iterator[str]:
    """The address, and each part of it that could be a key, as written and as a server would read it."""
    yield url
    with suppress(ValueError):
        parts = urlsplit(url)
        user, password = parts.username or "", parts.password or ""
        if user or password:
            yield b64encode(unquote(f"{user}:{password}").encode()).decode()
        values = (pair.partition("=")[2] for pair in parts.query.split("&"))
        segments = (segment for segment in parts.path.split("/") if len(segment) >= _KEY_LENGTH)
        for part in (password or user, *values, *segments):
            yield from (part, unquote(part))


def _in_params(value: Any, *, secret: bool = False) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, each in value.items():
            yield from _in_params(each, secret=secret or bool(_SECRET_NAME.search(str(name))))
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _in_params(each, secret=secret)
    elif secret and isinstance(value, str):
        yield from (value, value.rpartition(" ")[2])  # with and without a scheme such as Bearer
