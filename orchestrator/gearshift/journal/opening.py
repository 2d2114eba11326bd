"""The opening and closing of a run's journal, neither of which may hold the run long past its deadline."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from gearshift.journal.log import GRACE_SECONDS, JournalLog
from gearshift.types.journal import Journal


class OpenJournals:
    """An orchestrator's open journals. One that is slow to take a run's last facts is let go of in the background."""

    def __init__(self) -> None:
        self._closing: dict[asyncio.Task[None], str] = {}

    @asynccontextmanager
    async def hold(self, journal: Journal, run_id: str, deadline: float) -> AsyncIterator[JournalLog | None]:
        """A block in which the run's journal is held. It gives None if that could not be opened by `deadline`."""
        entries = log = None
        with anyio.CancelScope(deadline=max(deadline, anyio.current_time() + GRACE_SECONDS)):
            await self.settle(run_id)
            entries = await journal.open(run_id)
        if entries is None:
            yield None
            return
        try:
            log = JournalLog(journal, run_id, entries)
            log.deadline = deadline
            del entries
            yield log
        finally:
            with anyio.CancelScope(shield=True):
                if log and not await log.wait_for_writes():
                    task = asyncio.create_task(log.close())
                    self._closing[task] = run_id
                    task.add_done_callback(self._closing.pop)
                else:
                    await (log.close() if log else journal.close(run_id))

    async def settle(self, run_id: str | None = None) -> None:
        """Wait until this run, or every run, that was left to close in the background has closed."""
        loop = asyncio.get_running_loop()
        if tasks := [
            task for task, id in list(self._closing.items()) if task.get_loop() is loop and run_id in (None, id)
        ]:
            await asyncio.wait(tasks)
