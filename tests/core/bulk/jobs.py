"""A provider that keeps its own bill, and a journal of many runs that can be killed."""

import asyncio

import anyio

from gearshift import Orchestrator
from gearshift.backend import Usage
from gearshift.models.call import measure
from gearshift.testing import ScriptedBackend

PRICE = (2, 10)


class Billing(ScriptedBackend):
    """It charges for the prompt and for what it wrote, also when it is hung up on."""

    usd = 0.0

    async def stream(self, request, reply):
        prompt = measure(request.system, request.messages, request.tools).tokens
        try:
            await super().stream(request, reply)
            reply.usage = Usage(input=prompt, output=(reply.size + 3) // 4)
        finally:
            self.usd += (prompt * PRICE[0] + (reply.size + 3) // 4 * PRICE[1]) / 1e6

    def agent(self, **options):
        return Orchestrator(standard=self.model(price=PRICE), **options)


class Journals:
    def __init__(self, latency=0.0):
        self.runs = {}
        self.dead = False
        self._latency = latency

    async def open(self, run_id):
        return dict(self.runs.get(run_id, {}))

    async def append(self, run_id, key, entry):
        await anyio.sleep(self._latency)
        if not self.dead:
            self.runs.setdefault(run_id, {})[key] = entry

    async def close(self, run_id):
        pass

    async def kill(self, work, *, after):
        """Nothing is written from that moment."""
        task = asyncio.ensure_future(work)
        await asyncio.wait([task], timeout=after)
        self.dead = True
        task.cancel()
        await asyncio.wait([task])
        self.dead = False


async def collect(agent, tasks, **options):
    async with agent.map(tasks, **options) as results:
        return [result async for result in results]


async def timed(work):
    started = anyio.current_time()
    return await work, anyio.current_time() - started
