"""One running llama.cpp server for each model in use."""

from __future__ import annotations

import asyncio
import os
import secrets
from dataclasses import dataclass, field

from gearshift import ConfigError, Model
from gearshift.internal import LoopLocal, fork_safe_lock
from gearshift_adapters.models.local.catalog import Weights, locate, require_local
from gearshift_adapters.models.local.child import ChildProcess

WINDOW = 8192


def threads() -> int:
    """Threads for one server. Beyond four, half of the processors are taken to be hyperthreads, which do not help."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(min(usable, 4), usable // 2)


def concurrency() -> int:
    """Calls in flight on this machine. One call keeps a few cores busy, and a second would only slow it."""
    return 1 if threads() < 8 else 2


@dataclass(frozen=True, slots=True)
class LlamaServer:
    """A server that is ready for requests."""

    process: ChildProcess
    url: str
    key: str = field(repr=False)
    native_tools: bool


class LlamaServers:
    """A backend's servers, shared by every event loop and thread that uses it."""

    def __init__(self) -> None:
        self._lock = fork_safe_lock()
        self._started: dict[tuple[str, int, int], tuple[ChildProcess, str]] = {}
        self._one_progress_bar = LoopLocal(asyncio.Lock)

    async def get(self, model: Model) -> LlamaServer:
        """The model's server, fetched and started if need be."""
        _, window, slots = identity = model.id, model.window or WINDOW, model.concurrency or concurrency()
        started = self._started.get(identity)
        if started is None or not started[0].alive:
            require_local()
            weights = locate(model.id)
            await self._fetch(model, weights)
            with self._lock:
                started = self._started.get(identity)
                if started is None or not started[0].alive:
                    key = secrets.token_urlsafe(32)
                    job = {
                        "path": str(weights.path),
                        "key": key,
                        "window": window,
                        "slots": slots,
                        "threads": threads(),
                    }
                    started = self._started[identity] = ChildProcess("serve", job, quiet=True), key
        process, key = started
        answer = await process.answer()
        if "error" in answer:
            raise ConfigError(
                f"llama.cpp could not start {model.id} ({answer['error']}). "
                f"Check that {locate(model.id).path} is whole and fits in memory."
            )
        return LlamaServer(process, answer["url"], key, answer["native_tools"])

    async def aclose(self) -> None:
        with self._lock:
            started, self._started = self._started, {}
        await asyncio.gather(*(process.stop() for process, _ in started.values()))

    async def _fetch(self, model: Model, weights: Weights) -> None:
        if os.path.exists(weights.path):  # noqa: PTH110 (Path.exists raises for a folder that cannot be read)
            return
        async with await self._one_progress_bar.get():
            if os.path.exists(weights.path):  # noqa: PTH110
                return
            process = ChildProcess(
                "fetch", {"path": str(weights.path), "repo": weights.repo, "file": weights.file}, quiet=False
            )
            try:
                answer = await process.answer()
            finally:
                await process.stop()
        if "error" in answer:
            raise ConfigError(
                f"Cannot fetch {model.id} from {weights.repo} into {weights.path.parent} ({answer['error']}). "
                "Check the network and the folder (GEARSHIFT_CACHE moves it), or give the path of a .gguf file."
            )
