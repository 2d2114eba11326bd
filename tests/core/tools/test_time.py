import itertools
import re

import pytest
from tests.support import about, agent_of, assert_valid_history, nap, seen, tool_results

from gearshift import Budget, tool
from gearshift.testing import Call, ScriptedBackend, Turn

pytestmark = pytest.mark.looptime
build = tool(nap, name="build", background=True, exclusive=True)


def job_in(request):
    return re.search(r'job "(\w+)"', seen(request))[1]


async def test_the_model_hears_durations_and_time_left_and_each_request_extends_the_last():
    backend = ScriptedBackend(Call("nap", seconds=5), Call("nap", seconds=2), "done")
    await agent_of(backend, tools=[nap]).run("go", budget=Budget(seconds=60))
    assert "same turn" in backend.requests[0].system
    assert "took 5.0 s; 55.0 s left" in backend.requests[1].messages[-1].text
    for earlier, later in itertools.pairwise(backend.requests):
        assert (later.system, later.tools) == (earlier.system, earlier.tools)
        assert later.messages[: len(earlier.messages)] == earlier.messages


async def test_near_the_deadline_the_model_is_asked_for_its_final_answer():
    def reply(request):
        if "final answer" in request.messages[-1].text:
            return Turn("what I have so far", first_token=1)
        return Turn(calls=[Call("nap", seconds=1 + len(request.messages) / 100)], first_token=1)

    result = await agent_of(ScriptedBackend(then=reply), tools=[nap]).run("go", budget=Budget(seconds=20))
    assert (result.status, result.output) == ("ok", "what I have so far")
    assert 15 < result.timing.wall < 20


async def test_a_quick_background_call_is_an_ordinary_one():
    result = await agent_of(ScriptedBackend(Call("build", seconds=0.5), "done"), tools=[build]).run("go")
    assert tool_results(result.messages)[0].text.startswith("slept 0.5")


async def test_the_model_works_on_and_gets_a_background_result_when_it_lands():
    backend = ScriptedBackend(Call("build", seconds=4), Call("nap", seconds=5), "done")
    result = await agent_of(backend, tools=[tool(nap, name="build", background=True), nap]).run("go")
    assert "background" in backend.requests[1].messages[-1].text
    assert "slept 4" in backend.requests[2].messages[-1].text
    assert result.timing.wall == about(6)
    assert_valid_history(result.messages)


@pytest.mark.parametrize(("verb", "wall", "status"), [("wait_for_job", 30, "done"), ("cancel_job", 1, "unknown")])
async def test_the_model_can_wait_for_a_job_or_cancel_it(verb, wall, status):
    backend = ScriptedBackend(Call("build", seconds=30), lambda request: Call(verb, job=job_in(request)), "done")
    result = await agent_of(backend, tools=[build]).run("go")
    assert (result.output, result.timing.wall, result.effects[0].status) == ("done", about(wall), status)
    assert seen(backend.requests[-1]).count("slept 30") == (status == "done")


async def test_an_answer_given_while_a_job_runs_is_not_the_last_word():
    backend = ScriptedBackend(Call("build", seconds=30), "started it", "it is built")
    result = await agent_of(backend, tools=[build]).run("go")
    assert (result.output, result.timing.wall) == ("it is built", about(30))


async def test_a_job_that_would_outlast_the_deadline_is_stopped_and_the_answer_stands():
    backend = ScriptedBackend(Call("build", seconds=300), Turn("started it", first_token=1))
    result = await agent_of(backend, tools=[build]).run("go", budget=Budget(seconds=20))
    assert (result.output, result.effects[0].status) == ("started it", "unknown")
    assert result.timing.wall < 20
