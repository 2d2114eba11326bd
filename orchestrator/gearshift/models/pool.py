"""Brings an orchestrator's models up when they are first needed, and shuts them down."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import anyio

from gearshift._util import registry, threads
from gearshift._util.loop_local import LoopLocal
from gearshift._util.validation import require_choice
from gearshift.errors import ConfigError, GearshiftError
from gearshift.models.endpoints import Roster, as_models
from gearshift.types.model import Model, Tier

_REWARM_SECONDS = 10


@dataclass(slots=True)
class _WarmUp:
    lock: anyio.Lock = field(default_factory=anyio.Lock)
    warm: bool = False
    due: float = 0.0
    """When the connections are next reopened, by whichever conversation wakes first."""


class ModelPool:
    """Making one does no I/O."""

    def __init__(
        self, tiers: Mapping[str, Tier | None], preset: str | None, specialists: Mapping[str, str | Model]
    ) -> None:
        self._tiers = {name: as_models(name, tier) for name, tier in tiers.items() if tier is not None}
        if preset is not None:
            require_choice("preset", preset, registry.find("adapter", "presets").NAMES)
        elif not self._tiers:
            raise ConfigError(
                "There are no models. Give fast=, standard= or planner=, or a preset such as preset='auto'."
            )
        self._preset = preset
        self._specialists = specialists
        self._roster: Roster | None = None
        self._building = threading.Lock()
        self._warmth = LoopLocal(_WarmUp)

    async def roster(self) -> Roster:
        """Built in a thread, since it imports backends and reads prices."""
        return self._roster or await threads.in_thread(self._build)

    async def warm(self) -> Roster:
        warmth = await self._warmth.get()
        if not warmth.warm:
            async with warmth.lock:
                for endpoint in () if warmth.warm else (await self.roster()).endpoints:
                    if warm := getattr(endpoint.backend, "warm", None):
                        await warm(endpoint.model)
                warmth.warm = True
        return await self.roster()

    async def keep_warm(self) -> None:
        """Until cancelled, reopen connections as they lapse, so that a call after a pause waits for no handshake."""
        endpoints, warmth = (await self.warm()).endpoints, await self._warmth.get()
        while True:
            due = warmth.due = warmth.due or anyio.current_time() + _REWARM_SECONDS
            await anyio.sleep_until(due)
            if warmth.due != due:
                continue
            warmth.due = anyio.current_time() + _REWARM_SECONDS
            for endpoint in endpoints:
                if warm := getattr(endpoint.backend, "warm", None):
                    with suppress(GearshiftError):  # the next call reports it
                        await warm(endpoint.model)

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._warmth.aclose()
            for backend in self._roster.backends if self._roster else ():
                if close := getattr(backend, "aclose", None):
                    await close()

    def _build(self) -> Roster:
        with self._building:
            if self._roster is None:
                preset = registry.find("adapter", "presets").load(self._preset) if self._preset else {}
                tiers = {name: as_models(name, tier) for name, tier in preset.items()} | self._tiers
                self._roster = Roster(tiers, self._specialists)
            return self._roster
