"""The export of finished traces, in a thread, so that a slow or failing exporter cannot touch a run."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

from gearshift._util import threads
from gearshift._util.forking import after_fork
from gearshift.errors import ConfigError
from gearshift.telemetry.log import warn
from gearshift.telemetry.trace import Trace

Exporter = Callable[[Trace], object]
_BACKLOG = 2_000
_FLUSH_SECONDS = 5


class Exporters:
    """An orchestrator's exporters, and the one thread that calls them in order."""

    def __init__(self, exporters: Iterable[Exporter]) -> None:
        self._exporters = list(exporters) if isinstance(exporters, Iterable) else [exporters]
        if not all(callable(each) and not threads.is_async(each) for each in self._exporters):
            raise ConfigError("Each exporter must be a plain (not async) function that takes a Trace.")
        self._reset()
        after_fork(self._reset)

    def _reset(self) -> None:
        self._pool: ThreadPoolExecutor | None = None
        self._room = threading.Semaphore(_BACKLOG)
        self._last: Future[None] | None = None

    def __iter__(self) -> Iterator[Exporter]:
        return iter(self._exporters)

    def send(self, trace: Trace, but: Sequence[Exporter] = ()) -> None:
        """Exporters see the run's context variables, and so the application's current span."""
        if not (exporters := [each for each in self._exporters if each not in but]):
            return
        if not self._room.acquire(blocking=False):
            warn("export.dropped", run_id=trace.run_id, reason=f"{_BACKLOG} traces are already waiting")
            return
        self._pool = self._pool or ThreadPoolExecutor(1, "gearshift-export")
        try:
            self._last = self._pool.submit(contextvars.copy_context().run, self._export, trace, exporters)
        except RuntimeError:  # the interpreter is shutting down
            self._export(trace, exporters)

    async def flush(self) -> None:
        if (last := self._last) and not last.done():
            await threads.in_thread(lambda: wait([last], _FLUSH_SECONDS))

    def _export(self, trace: Trace, exporters: Sequence[Exporter]) -> None:
        for exporter in exporters:
            try:
                exporter(trace)
            except Exception as error:
                warn("export.failed", error, run_id=trace.run_id, error=f"{type(error).__name__}: {error}")
        self._room.release()
