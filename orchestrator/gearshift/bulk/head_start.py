"""The head start of a job's first tasks, so that a refused key costs a few requests and not a whole wave of them."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from weakref import WeakSet

from gearshift.bulk.outages import STREAK
from gearshift.engine.engine import Engine
from gearshift.errors import ACCOUNT_FAULTS
from gearshift.telemetry.spans import Span

_SECONDS = 0.5
_IN_PROCESS_SECONDS = 0.01
_answered: WeakSet[Engine] = WeakSet()


class HeadStart:
    """The time in which only a few tasks run: until a model answers, or a refusal would have had time to come."""

    def __init__(self, engine: Engine, wake: Callable[[], None], *, remote: bool) -> None:
        self.over = engine in _answered
        self._engine = engine
        self._wake = wake
        self._seconds = _SECONDS if remote else _IN_PROCESS_SECONDS
        self._timer: asyncio.TimerHandle | None = None

    def holds_back(self, running: int) -> bool:
        if self.over or running < STREAK:
            return False
        self._timer = self._timer or asyncio.get_running_loop().call_later(self._seconds, self._end)
        return True

    def observe(self, span: Span) -> None:
        if span.kind == "model" and span.status == "ok":
            _answered.add(self._engine)
            self._end()
        elif span.attributes.get("fault") in ACCOUNT_FAULTS:
            self.close()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _end(self) -> None:
        if not self.over:
            self.over = True
            self._wake()
