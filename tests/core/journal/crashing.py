"""A journal in memory that can crash its run, and a world that counts what is done to it."""

import asyncio
import math

from gearshift import Context, StorageError


class Memory:
    """With `lasts`, the run is cancelled at that write, and nothing after it is kept: all that a crash leaves."""

    def __init__(self, latency=0.0):
        self.entries = {}
        self.lasts = math.inf
        self.room = math.inf
        self.task = None
        self._latency = latency

    async def open(self, run_id):
        return dict(self.entries)

    async def append(self, run_id, key, entry):
        assert key not in self.entries
        assert (key + entry).isascii()
        await asyncio.sleep(self._latency)
        if len(self.entries) >= self.room:
            raise StorageError("No room.")
        if self.lasts > 0:
            self.entries[key] = entry
        self.lasts -= 1
        if self.lasts <= 0:
            if self.task:
                self.task.cancel()
                self.task = None
            await asyncio.sleep(1)

    async def close(self, run_id):
        pass

    async def crash(self, run, *, writes=math.inf, seconds=None):
        """Returns whether `run` was cut off."""
        task = self.task = asyncio.ensure_future(run)
        self.lasts = writes
        if not (await asyncio.wait([task], timeout=seconds))[0]:
            self.lasts, self.task = 0, None
            task.cancel()
            await asyncio.wait([task])
        self.lasts, self.task = math.inf, None
        return task.cancelled() or not task.result()


class World:
    def __init__(self, seconds=lambda: 1):
        self.sent = []
        self.keys = []
        self.seconds = seconds

        async def send(to: str, context: Context) -> str:
            """Send a letter."""
            self.sent.append(to)
            self.keys.append(context.idempotency_key)
            await asyncio.sleep(self.seconds())
            return f"sent to {to}"

        self.send = send
