import anyio
import pytest
from tests.support import about, agent_of, nap, tool_results

from gearshift import Backend, Model, ModelError, Orchestrator, tool
from gearshift.testing import Call, ScriptedBackend, Turn

pytestmark = pytest.mark.looptime


def started(result, name):
    return [span.start for span in result.trace.spans if span.kind == "tool" and span.name == name]


@tool
async def send(text: str):
    pass


async def test_reads_run_while_the_model_is_still_writing():
    calls = [Call("nap", seconds=2), *[Call("nap", seconds=0.2)] * 7]
    agent = agent_of(ScriptedBackend(Turn(calls=calls, seconds=2), "done"), tools=[tool(nap, read_only=True)])
    result = await agent.run("go")
    assert result.timing.wall == about(2)
    assert result.timing.overlap == about(2)


async def test_effects_wait_for_the_end_of_the_reply_and_later_reads_wait_with_them():
    calls = [Call("nap", seconds=0), Call("send", text="x"), Call("nap", seconds=0)]
    agent = agent_of(ScriptedBackend(Turn(calls=calls, seconds=3), "done"), tools=[tool(nap, read_only=True), send])
    result = await agent.run("go")
    assert started(result, "nap") == [about(0), about(3)]
    assert started(result, "send") == [about(3)]


@pytest.mark.parametrize("ending", [{"finish": None}, {"finish": "length"}, {"error": ModelError("reset")}])
async def test_effects_in_a_reply_that_ends_badly_never_run(ending):
    agent = agent_of(ScriptedBackend(Turn(calls=[Call("send", text="x")], **ending), "done"), tools=[send])
    result = await agent.run("go")
    assert result.output == "done"
    assert not started(result, "send")
    assert all(effect.status == "not_started" for effect in result.effects)


async def test_an_early_read_is_stopped_when_its_reply_fails():
    broken = Turn(calls=[Call("nap", seconds=60)], seconds=1, finish=None)
    result = await agent_of(ScriptedBackend(broken, "done"), tools=[tool(nap, read_only=True)]).run("go")
    assert [span.end for span in result.trace.spans if span.kind == "tool"] == [about(1)]
    assert not tool_results(result.messages)


async def test_a_read_that_is_complete_first_still_follows_a_write_that_began_before_it():
    store = {"k": "old"}

    @tool(writes="key")
    async def put(key: str):
        store[key] = "new"

    @tool(reads="key")
    async def get(key: str):
        return store[key]

    class Interleaving(Backend):
        async def stream(self, request, reply):
            if len(request.messages) > 1:
                reply.add_text(request.messages[-1].text)
            else:
                reply.add_call(index=0, name="put", arguments='{"key": ')
                reply.add_call(index=1, name="get", arguments='{"key": "k"}')
                await anyio.sleep(1)
                reply.add_call(index=0, arguments='"k"}')
            reply.finish()

    result = await Orchestrator(standard=Model("m", backend=Interleaving()), tools=[put, get]).run("go")
    assert result.output == "new"
