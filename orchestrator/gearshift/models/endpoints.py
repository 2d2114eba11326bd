"""The models of an orchestrator, by tier, each joined to its backend."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from gearshift._util import registry
from gearshift.errors import ConfigError
from gearshift.types.backend import Backend, Price, Profile
from gearshift.types.model import TIERS, Lane, Model, Tier

_NEAREST: dict[str, tuple[str, ...]] = {
    "fast": ("fast", "standard", "planner"),
    "standard": ("standard", "planner", "fast"),
    "planner": ("planner", "standard", "fast"),
}


def as_models(name: str, tier: Tier) -> tuple[Model, ...]:
    entries: Sequence[object] = tier if isinstance(tier, list | tuple) else [tier]
    models = tuple(
        each if isinstance(each, Model) else Model(each) for each in entries if isinstance(each, str | Model)
    )
    if not models or len(models) < len(entries):
        raise ConfigError(f"{name} must be a model id, a Model, or a non-empty list of them.")
    return models


@dataclass(frozen=True, slots=True)
class Needs:
    """What a call asks of a model."""

    tokens: int = 0
    tools: bool = False
    images: bool = False


@dataclass(frozen=True, slots=True, eq=False)
class Endpoint:
    """A model, its backend, and what is known of it."""

    model: Model
    backend: Backend
    profile: Profile
    name: str
    """Tells it from the same model elsewhere or with other params, and holds no secret."""

    @classmethod
    def of(cls, model: Model, backend: Backend) -> Endpoint:
        known = backend.describe(model) if hasattr(backend, "describe") else Profile()
        profile = replace(
            known,
            prices={"standard": Price(*model.price), model.lane: Price(*model.price)} if model.price else known.prices,  # type: ignore[dict-item]
            window=model.window or known.window,
            concurrency=model.concurrency or known.concurrency,
        )
        name = model.id
        if model.base_url or model.params:
            variant = repr((model.base_url, sorted(model.params.items())))
            name += f"#{hashlib.sha256(variant.encode()).hexdigest()[:8]}"
        return cls(model, backend, profile, name)

    @property
    def lane(self) -> Lane:
        return "standard" if self.model.lane == "auto" else self.model.lane

    def price(self, lane: Lane | None = None) -> Price | None:
        return self.profile.prices.get(lane or self.lane) or self.profile.prices.get("standard")

    def misfit(self, needs: Needs) -> str | None:
        """Why it cannot take such a call, if it cannot."""
        profile = self.profile
        if profile.window is not None and needs.tokens > profile.window:
            return f"{self.model.id} has a window of {profile.window:,} tokens and the prompt is about {needs.tokens:,}"
        if needs.images and not profile.images:
            return f"{self.model.id} does not take images"
        if needs.tools and not profile.tools:
            return f"{self.model.id} cannot call tools"
        return None


class Roster:
    """Endpoints by the name of their tier or specialist. Building one may block."""

    def __init__(self, tiers: Mapping[str, Sequence[Model]], specialists: Mapping[str, str | Model]) -> None:
        self._backends: dict[str, Backend] = {}
        self.endpoints: list[Endpoint] = []
        given = {name: self._join(models) for name, models in tiers.items()}
        self._named = {tier: next(given[name] for name in _NEAREST[tier] if name in given) for tier in TIERS}
        self._fallbacks = dict(_NEAREST)
        for name, model in specialists.items():
            tier = model if isinstance(model, str) and model in TIERS else None
            self._named[name] = self._named[tier] if tier else self._join(as_models(f"Specialist {name!r}", model))
            self._fallbacks[name] = (name, *_NEAREST[tier or "standard"])

    @property
    def backends(self) -> list[Backend]:
        return list({id(endpoint.backend): endpoint.backend for endpoint in self.endpoints}.values())

    def own(self, name: str) -> Sequence[Endpoint]:
        """A tier's own endpoints, in order of preference."""
        return self._named[name]

    def with_fallbacks(self, name: str) -> list[Endpoint]:
        """A tier's own endpoints, then those of the other tiers, nearest first."""
        return list(dict.fromkeys(endpoint for tier in self._fallbacks[name] for endpoint in self._named[tier]))

    def _join(self, models: Iterable[Model]) -> tuple[Endpoint, ...]:
        return tuple(map(self._endpoint, models))

    def _endpoint(self, model: Model) -> Endpoint:
        for endpoint in self.endpoints:
            if endpoint.model == model:
                return endpoint
        self.endpoints.append(Endpoint.of(model, self._backend(model)))
        return self.endpoints[-1]

    def _backend(self, model: Model) -> Backend:
        if not isinstance(model.backend, str):
            return model.backend
        name = registry.find("adapter", "backend_name")(model) if model.backend == "auto" else model.backend
        if name not in self._backends:
            self._backends[name] = registry.create("backend", name)
        return self._backends[name]
