"""An orchestrator's models: found by tier, brought up when first needed, and shut down."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

import anyio

from gearshift._util import registry, threads
from gearshift._util.forking import fork_safe_lock
from gearshift._util.loop_local import LoopLocal
from gearshift._util.validation import require_choice
from gearshift.errors import ConfigError, GearshiftError
from gearshift.models.endpoints import Endpoint
from gearshift.models.traffic import Traffic
from gearshift.types.backend import Backend
from gearshift.types.model import TIERS, Model, Tier

_REWARM_SECONDS = 10
_NEAREST: dict[str, tuple[str, ...]] = {
    "fast": ("fast", "standard", "planner"),
    "standard": ("standard", "planner", "fast"),
    "planner": ("planner", "standard", "fast"),
}


@dataclass(slots=True)
class _WarmUp:
    lock: anyio.Lock = field(default_factory=anyio.Lock)
    done: bool = False
    due: float = 0.0
    """When the connections are next reopened, by whichever conversation wakes first."""


class ModelPool:
    """The endpoints of each tier and specialist. Making one does no I/O, and it has none until `load` or `warm`."""

    def __init__(
        self, tiers: Mapping[str, Tier | None], preset: str | None, specialists: Mapping[str, str | Model]
    ) -> None:
        self._tiers = {name: _models(name, tier) for name, tier in tiers.items() if tier is not None}
        if preset is not None:
            require_choice("preset", preset, registry.find("adapter", "presets").NAMES)
        elif not self._tiers:
            raise ConfigError(
                "There are no models. Give fast=, standard= or planner=, or a preset such as preset='auto'."
            )
        self.endpoints: list[Endpoint] = []
        self.traffic = LoopLocal(Traffic)
        self._preset = preset
        self._specialists = specialists
        self._backends: dict[str, Backend] = {}
        self._named: dict[str, Sequence[Endpoint]] = {}
        self._fallbacks: dict[str, Sequence[Endpoint]] = {}
        self._loading = fork_safe_lock()
        self._warm_up = LoopLocal(_WarmUp)

    def own(self, name: str) -> Sequence[Endpoint]:
        """A tier's own endpoints, in order of preference."""
        return self._named[name]

    def with_fallbacks(self, name: str) -> Sequence[Endpoint]:
        """A tier's own endpoints, then those of the other tiers, nearest first."""
        return self._fallbacks[name]

    def own_by_name(self) -> dict[str, Sequence[Endpoint]]:
        """The endpoints of each tier, and of each specialist that has a model of its own."""
        return {name: own for name, own in self._named.items() if self._specialists.get(name) not in TIERS}

    def copy(self) -> ModelPool:
        """A pool of the same models, which is warmed and closed apart from this one."""
        return ModelPool(self._tiers, self._preset, self._specialists)

    async def load(self) -> Self:
        """Find the endpoints. That imports backends and reads prices, so it is done in a thread."""
        if not self._named:
            await threads.in_thread(self._load)
        return self

    async def warm(self) -> Self:
        warm_up = await self._warm_up.get()
        if not warm_up.done:
            async with warm_up.lock:
                for endpoint in () if warm_up.done else (await self.load()).endpoints:
                    await endpoint.warm()
                warm_up.done = True
        return self

    async def keep_warm(self) -> None:
        """Until cancelled, reopen connections as they lapse, so that a call after a pause waits for no handshake."""
        endpoints, warm_up = (await self.warm()).endpoints, await self._warm_up.get()
        while True:
            due = warm_up.due = warm_up.due or anyio.current_time() + _REWARM_SECONDS
            await anyio.sleep_until(due)
            if warm_up.due != due:
                continue
            warm_up.due = anyio.current_time() + _REWARM_SECONDS
            for endpoint in endpoints:
                with suppress(GearshiftError):  # the next call reports it
                    await endpoint.warm()

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._warm_up.aclose()
            for backend in {id(endpoint.backend): endpoint.backend for endpoint in self.endpoints}.values():
                if close := getattr(backend, "aclose", None):
                    await close()

    def _load(self) -> None:
        with self._loading:
            if self._named:
                return
            preset = registry.find("adapter", "presets").load(self._preset) if self._preset else {}
            tiers = {name: _models(name, tier) for name, tier in preset.items()} | self._tiers
            given = {name: tuple(map(self._endpoint, models)) for name, models in tiers.items()}
            named = {tier: next(given[name] for name in _NEAREST[tier] if name in given) for tier in TIERS}
            nearest = dict(_NEAREST)
            for name, model in self._specialists.items():
                tier = model if isinstance(model, str) and model in TIERS else None
                named[name] = (
                    named[tier] if tier else tuple(map(self._endpoint, _models(f"Specialist {name!r}", model)))
                )
                nearest[name] = (name, *_NEAREST[tier or "standard"])
            for name, order in nearest.items():
                self._fallbacks[name] = tuple(dict.fromkeys(endpoint for each in order for endpoint in named[each]))
            self._named = dict(named)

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


def _models(name: str, tier: Tier) -> tuple[Model, ...]:
    entries: Sequence[object] = tier if isinstance(tier, list | tuple) else [tier]
    models = tuple(
        each if isinstance(each, Model) else Model(each) for each in entries if isinstance(each, str | Model)
    )
    if not models or len(models) < len(entries):
        raise ConfigError(f"{name} must be a model id, a Model, or a non-empty list of them.")
    return models
