import anyio
import pytest
from tests.support import about, agent_of, assert_valid_history, seen, tool_results

from gearshift import Budget, Cascade, Limits, ModelError, Race, ToolError, tool
from gearshift.testing import Call, ScriptedBackend, Turn

pytestmark = pytest.mark.looptime


@pytest.fixture
def world():
    class World:
        def __init__(self):
            self.sent, self.looked = [], []
            self.tools = [tool(self.send), tool(self.look, read_only=True)]

        async def send(self, to: str, seconds: float = 0):
            await anyio.sleep(seconds)
            self.sent.append(to)
            return f"sent to {to}"

        async def look(self, at: str):
            self.looked.append(at)
            await anyio.sleep(1)
            return f"look {len(self.looked)}"

    return World()


async def test_a_failed_model_call_is_retried_without_its_effects(world):
    backend = ScriptedBackend(Call("send", to="ann"), ModelError("500", status=500), "done")
    assert (await agent_of(backend, tools=world.tools).run("go")).output == "done"
    assert world.sent == ["ann"]


async def test_an_escalation_is_told_of_finished_effects(world):
    standard = ScriptedBackend("right")
    agent = agent_of(standard, fast=ScriptedBackend(Call("send", to="ann"), "wrong"), tools=world.tools)
    result = await agent.run("go", route=Cascade("fast", "standard"), check=lambda answer: answer == "right")
    assert 'send({"to": "ann"}): sent to ann' in seen(standard.requests[0])
    assert [effect.status for effect in result.effects] == ["done"]


async def test_the_first_draft_to_reach_an_effect_goes_on_alone(world):
    fast = ScriptedBackend(Turn(calls=[Call("send", to="ann", seconds=5)], first_token=1), "from fast")
    standard = ScriptedBackend(Turn(calls=[Call("send", to="bob")], first_token=2))
    route = Race(Race("fast"), Cascade("standard"))
    result = await agent_of(standard, fast=fast, tools=world.tools).run("go", route=route)
    assert (result.output, world.sent) == ("from fast", ["ann"])
    assert [effect.arguments["to"] for effect in result.effects] == ["ann"]


async def test_drafts_share_identical_reads_but_each_may_poll(world):
    def reply(request):
        results = tool_results(request.messages)
        return Call("look", at="door") if len(results) < 2 else results[-1].text

    agent = agent_of(ScriptedBackend(then=reply), tools=world.tools)
    result = await agent.run("go", route=Race("fast", "fast", "fast", agree=3))
    assert world.looked == ["door", "door"]
    assert (result.status, result.output.splitlines()[0], result.timing.wall) == ("ok", "look 2", about(2))


async def test_a_shared_read_is_run_again_when_the_draft_that_began_it_is_cancelled(world):
    fast = ScriptedBackend(Call("look", at="door"))
    standard = ScriptedBackend(Turn(calls=[Call("look", at="door"), Call("send", to="ann")], first_token=0.5), "done")
    result = await agent_of(standard, fast=fast, tools=world.tools).run("go", route=Race("fast", "standard"))
    assert not any(message.is_error for message in tool_results(result.messages))
    assert world.looked == ["door", "door"]


@pytest.mark.parametrize("route", ["standard", Race("standard")])
async def test_after_a_deadline_the_ledger_and_the_history_tell_the_truth(world, route):
    calls = [Call("send", to="a"), Call("send", to="b", seconds=60), Call("send", to="c")]
    agent = agent_of(ScriptedBackend(calls, "next"), tools=world.tools, limits=Limits(concurrent_tools=1))
    result = await agent.run("go", route=route, budget=Budget(seconds=5))
    assert [effect.status for effect in result.effects] == ["done", "unknown", "not_started"]
    finished, interrupted, queued = (message.text for message in tool_results(result.messages))
    assert finished == "sent to a"
    assert "may have taken effect" in interrupted
    assert "Not started" in queued
    assert_valid_history(result.messages)
    assert (await agent.run("and now?", history=result.messages)).output == "next"


@pytest.mark.parametrize(("uncertain", "status"), [(False, "done"), (True, "unknown")])
async def test_a_tool_can_say_that_it_does_not_know_whether_it_took_effect(uncertain, status):
    async def pay():
        raise ToolError("The bank hung up.", uncertain=uncertain)

    result = await agent_of(ScriptedBackend(Call("pay"), "done"), tools=[pay]).run("go")
    assert (result.effects[0].status, result.effects[0].is_error) == (status, True)
