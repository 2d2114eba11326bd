"""An endpoint: a model joined to its backend."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property

from gearshift.types.backend import Backend, Price, Profile
from gearshift.types.model import Lane, Model


@dataclass(slots=True)
class Needs:
    """What a call asks of a model."""

    tokens: int = 0
    tools: bool = False
    images: bool = False
    documents: bool = False
    history: int = 0
    """The part of `tokens` that its messages make up."""


@dataclass(frozen=True, eq=False)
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
            tools=model.abilities.get("tools", known.tools),
            images=model.abilities.get("images", known.images),
            documents=model.abilities.get("documents", known.documents),
        )
        name = model.id
        if model.base_url or model.params:
            variant = repr((model.base_url, sorted(model.params.items())))
            name += f"#{hashlib.sha256(variant.encode()).hexdigest()[:8]}"
        return cls(model, backend, profile, name)

    @cached_property
    def lane(self) -> Lane:
        return "standard" if self.model.lane == "auto" else self.model.lane

    async def warm(self) -> None:
        if warm := getattr(self.backend, "warm", None):
            await warm(self.model)

    def price(self, lane: Lane | None = None) -> Price | None:
        return self.profile.prices.get(lane or self.lane) or self.profile.prices.get("standard")

    def misfit(self, needs: Needs) -> str | None:
        """Why it cannot take such a call, if it cannot."""
        profile = self.profile
        if profile.window is not None and needs.tokens > profile.window:
            return f"{self.model.id} has a window of {profile.window:,} tokens and the prompt is about {needs.tokens:,}"
        if needs.images and not profile.images:
            return f"{self.model.id} does not take images"
        if needs.documents and not profile.documents:
            return f"{self.model.id} is not known to read PDFs (if it does, give it abilities={{'documents': True}})"
        if needs.tools and not profile.tools:
            return f"{self.model.id} cannot call tools"
        return None
