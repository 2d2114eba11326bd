"""What a job has spent over all its passes, kept in the journal so that its cap outlives a kill."""

from __future__ import annotations

import asyncio
import math

from gearshift.errors import ConfigError
from gearshift.journal.log import FORMAT, HEADER, JournalLog
from gearshift.models.spending import Account
from gearshift.telemetry.spans import Span
from gearshift.types.journal import Journal

_KEY = "job/usd"
_HEADROOM = 0.005
"""The part of the cap that is written ahead of need, so that few requests wait for the disk."""
_SMALL_JOB_USD = 0.2


class JobLedger(Account):
    """A stored bound on a job's spending. No request is sent until the bound covers the most that it can cost.

    A pass that ends writes the exact figure. After a kill the bound stands, since the provider may have billed it.
    """

    def __init__(self, log: JournalLog, cap: float) -> None:
        super().__init__()
        with log.reading():
            self.earlier = float(log.facts.get(_KEY, 0.0))
        self._log = log
        self._loop = asyncio.get_running_loop()
        self._cap = cap
        self._spent = self._bound = self.earlier
        self._held = 0.0

    @classmethod
    async def open(cls, journal: Journal, job: str, cap: float) -> JobLedger:
        name = f"{job} (spending)"
        try:
            entries = await journal.open(name)
        except ConfigError:
            raise ConfigError(f"Job {job!r} is running, in this process or another. Wait for it to end.") from None
        try:
            log = JournalLog(journal, name, entries)
            if not entries:
                log.write(HEADER, {"format": FORMAT, "task": f"What job {job} has spent", "ledger": True})
            return cls(log, cap)
        except BaseException:
            await journal.close(name)
            raise

    def hold(self, usd: float) -> None:
        self._held += usd

    async def secure(self) -> None:
        if asyncio.get_running_loop() is not self._loop:  # a run started by a synchronous tool
            await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self.secure(), self._loop))
            return
        self._rewrite()
        await self._log.flush()

    def settle(self, held: float, span: Span | None) -> None:
        self._held -= held
        self._spent += (span.usd or 0.0) if span else 0.0
        self._loop.call_soon_threadsafe(self._rewrite)

    async def close(self) -> None:
        self._cap = self._held = 0.0
        self._rewrite()
        await self._log.close()

    def _rewrite(self) -> None:
        """Move the bound if it is too low, or far too high."""
        owed = self._spent + self._held
        headroom = _HEADROOM * (self._cap if self._cap < math.inf else max(owed, _SMALL_JOB_USD))
        if not owed <= self._bound <= owed + 2 * headroom:
            self._bound = owed + headroom
            self._log.note(_KEY, self._bound)
