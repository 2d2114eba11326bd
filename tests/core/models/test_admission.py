import asyncio

import anyio
import pytest
from tests.support import about

from gearshift import Budget, Orchestrator
from gearshift.backend import Profile, Usage
from gearshift.models.endpoints import Endpoint
from gearshift.models.rate_limits import Permit, Priority, RateLimiter
from gearshift.testing import ScriptedBackend, Turn

pytestmark = pytest.mark.looptime
PINNED = {"route": "standard", "plan": False}


async def order_served(deadlines):
    """The order in which runs with these deadlines get through a gate that is full when they arrive."""
    model = ScriptedBackend(then=Turn("ok", seconds=1))
    async with Orchestrator(standard=model.model(concurrency=1)) as agent, asyncio.TaskGroup() as runs:
        for name, seconds in [("holder", None), *enumerate(deadlines)]:
            runs.create_task(agent.run(str(name), budget=Budget(seconds=seconds), **PINNED))
            await anyio.sleep(0.001)
    return [int(request.messages[0].text) for request in model.requests[1:]]


async def test_the_earliest_deadline_goes_first():
    assert await order_served([None, 300, 100, None, 200]) == [2, 4, 1, 0, 3]


async def test_a_run_with_no_deadline_is_not_starved():
    assert (await order_served([None, *[100] * 30])).index(0) == 8


async def test_bulk_calls_give_way():
    backend = ScriptedBackend()
    endpoint, gate, served = Endpoint(backend.model(), backend, Profile(), "model"), RateLimiter(1), []

    async def call(priority, deadline):
        await gate.wait(ticket := Permit(endpoint, 0), priority, deadline)
        served.append(priority)
        await anyio.sleep(1)
        gate.leave(ticket, 0)

    await asyncio.gather(call(Priority.BULK, 5), call(Priority.BULK, 5), call(Priority.INTERACTIVE, 500))
    assert served == [Priority.BULK, Priority.INTERACTIVE, Priority.BULK]


async def walls(model, runs):
    async with Orchestrator(standard=model) as agent:
        results = await asyncio.gather(*(agent.run("go", **PINNED) for _ in range(runs)))
    return sorted(result.timing.wall for result in results)


async def test_requests_per_minute():
    assert await walls(ScriptedBackend(then="ok").model(requests_per_minute=2), 5) == about([0, 0, 60, 60, 120])


async def test_tokens_per_minute_follow_what_was_used():
    class Counted(ScriptedBackend):
        async def stream(self, request, reply):
            await super().stream(request, reply)
            reply.usage = Usage(input=100, output=100)

    model = Counted(then=Turn("ok", seconds=1)).model(tokens_per_minute=1000)
    assert await walls(model, 4) == about([1, 2, 3, 61])


async def test_a_call_above_the_whole_allowance_goes_alone():
    assert await walls(ScriptedBackend(then="ok").model(tokens_per_minute=10), 2) == about([0, 60])


async def test_a_run_that_gives_up_leaves_the_queue():
    async with Orchestrator(standard=ScriptedBackend(then="ok").model(requests_per_minute=1)) as agent:
        await agent.run("go", **PINNED)
        assert (await agent.run("go", budget=Budget(seconds=10), **PINNED)).status == "deadline"
        assert (await agent.run("go", **PINNED)).timing.waiting == about(50)
