"""A plan that fans out and is planned in rounds, killed at any moment."""

import asyncio
import itertools
from collections import Counter

import pytest
from tests.core.journal.crashing import Memory, World
from tests.core.planning.plans import plan, replan, step, use

from gearshift import Orchestrator
from gearshift.testing import Call, ScriptedBackend

pytestmark = pytest.mark.looptime

NAMES = {"type": "object", "properties": {"names": {"type": "array", "items": {"type": "string"}}}}
FIRST = plan(step("who", output=NAMES), step("ring", each="${who.names}"), replan("next", "ring"))
SECOND = plan(use("post", "send", each="${who.names}", to="post ${item}"), step("sum", "post"))


async def killed_and_resumed(seconds):
    """Returns None once the run outlives no such kill."""
    world, journal, finished = World(lambda: 0), Memory(), Counter()

    async def reply(request):
        at, turn = request.step_id or "", sum(message.role == "tool" for message in request.messages)
        await asyncio.sleep(1 + int(at[5]) / 2 if at.startswith("ring") else 1)
        finished[at, turn] += 1
        if request.purpose == "plan":
            return SECOND if at else FIRST
        if at.startswith("ring") and not turn:
            return Call("send", to=at)
        return {"names": ["al", "bo", "cy"]} if at == "who" else "Done."

    def run():
        agent = Orchestrator(standard=ScriptedBackend(then=reply).model(), tools=[world.send])
        return agent.run("Tell them.", plan=True, route="standard", run_id="r", journal=journal)

    return (await run(), world.sent, finished) if await journal.crash(run(), seconds=seconds) else None


async def test_no_effect_and_no_finished_call_is_repeated():
    for quarter in itertools.count():
        if not (ending := await killed_and_resumed(0.1 + quarter / 4)):
            break
        result, sent, finished = ending
        assert result.status == "ok", quarter
        assert sorted(sent) == ["post al", "post bo", "post cy", "ring[0]", "ring[1]", "ring[2]"], quarter
        assert list(finished.values()) == [1] * 10, quarter
    assert quarter > 30
