"""One clock over everything: a run returns on time, whatever it is doing."""

import asyncio
import threading

import anyio
import pytest
from tests.support import about, agent_of, assert_valid_history, live_tasks, nap, statuses, tool_results

from gearshift import Budget, Cascade, Limits, ModelError, Orchestrator, Plan, Step
from gearshift.testing import Call, ScriptedBackend, Turn

virtual = pytest.mark.looptime
UP = Cascade("fast", "standard")
SLOW = Turn("never finished", seconds=60)


async def cut_short(agent, **options):
    """Run into a two-second deadline, and hold the run to all that the deadline promises."""
    await agent.explain("go", route="standard")
    before, began = live_tasks(), anyio.current_time()
    result = await agent.run("go", budget=Budget(seconds=2), **{"route": "standard"} | options)
    assert (result.status, anyio.current_time() - began) == ("deadline", about(2))
    assert live_tasks() == before
    assert_valid_history(result.messages)
    return result


async def never(answer):
    return False


@virtual
async def test_in_a_model_call():
    result = await cut_short(agent_of(ScriptedBackend(SLOW)))
    assert result.output is None
    assert [span.status for span in result.trace.spans if span.kind == "model"] == ["cancelled"]


@virtual
async def test_in_planning():
    written = '{"steps":[{"id":"a","task":"x"},{"id":"b","tool":"nap","args":{"seconds":1}}, ... ]}'
    agent = agent_of(ScriptedBackend("early"), planner=ScriptedBackend(Turn(written, seconds=60)), tools=[nap])
    result = await cut_short(agent, plan=True)
    assert (result.output, statuses(result), result.effects) == (None, {"a": "ok", "b": "cancelled"}, [])


@virtual
async def test_in_a_queue():
    model = ScriptedBackend(SLOW, "next")
    async with Orchestrator(standard=model.model(concurrency=1)) as agent:
        hog = asyncio.create_task(agent.run("hog", route="standard"))
        await anyio.sleep(1)
        result = await cut_short(agent)
        assert (result.timing.waiting, result.cost.calls) == (about(2), 0)
        await hog
        assert (await agent.run("go", route="standard")).output == "next"


@virtual
async def test_after_a_backoff():
    result = await cut_short(agent_of(ScriptedBackend(ModelError("busy", fault="rate_limit", retry_after=1.5), SLOW)))
    assert result.timing.waiting == about(1.5)


@virtual
async def test_a_backoff_that_would_outlast_it_is_not_waited_for():
    fast = ScriptedBackend(ModelError("busy", fault="rate_limit", retry_after=3 * 3600))
    result = await agent_of(ScriptedBackend("here"), fast=fast).run("go", route="fast", budget=Budget(seconds=2))
    assert (result.output, result.timing.wall) == ("here", about(0))


@virtual
async def test_in_tools_each_call_gets_a_true_result_and_the_next_turn_works():
    model = ScriptedBackend([Call("nap", seconds=seconds) for seconds in (1, 60, 5)], "sorry")
    agent = agent_of(model, tools=[nap], limits=Limits(concurrent_tools=1))
    result = await cut_short(agent)
    finished, running, queued = (message.text for message in tool_results(result.messages))
    assert finished.startswith("slept 1")
    assert "may have taken effect" in running
    assert "Not started" in queued
    assert [effect.status for effect in result.effects] == ["done", "unknown", "not_started"]
    assert (await agent.run("and?", route="standard", history=result.messages)).output == "sorry"


@virtual
@pytest.mark.parametrize("plan", [False, Plan([Step(id="a", task="x")])])
async def test_in_a_check_the_unjudged_answer_is_kept(plan):
    async def slow_check(answer):
        await anyio.sleep(60)

    assert (await cut_short(agent_of(ScriptedBackend("maybe")), check=slow_check, plan=plan)).output == "maybe"


@virtual
@pytest.mark.parametrize("options", [{"check": never}, {"plan": Plan([Step(id="a", task="x", check=never)])}])
async def test_in_an_escalation_the_earlier_answer_is_kept(options):
    agent = agent_of(ScriptedBackend(SLOW), fast=ScriptedBackend("rough"))
    assert (await cut_short(agent, route=UP, **options)).output == "rough"


@virtual
async def test_in_a_plan_finished_steps_are_kept_but_are_not_the_answer():
    plan = Plan([Step(id="a", task="x"), Step(id="b", task="y", needs=["a"]), Step(id="c", task="z", needs=["b"])])
    result = await cut_short(agent_of(ScriptedBackend("notes", SLOW)), plan=plan)
    assert (result.output, [step.output for step in result.steps]) == (None, ["notes", None, None])


@virtual
async def test_a_run_inside_a_tool_shares_it():
    inner = agent_of(ScriptedBackend(SLOW))

    async def delegate() -> str:
        return (await inner.run("go", route="standard", budget=Budget(seconds=99))).output

    await inner.explain("go", route="standard")
    await cut_short(agent_of(ScriptedBackend(Call("delegate"), SLOW), tools=[delegate]))


async def test_a_blocked_sync_check_does_not_hold_the_run():
    release = threading.Event()
    agent = agent_of(ScriptedBackend("maybe"))
    result = await agent.run("go", route="standard", check=lambda _: release.wait(60), budget=Budget(seconds=0.3))
    release.set()
    assert result.status == "deadline"


async def test_with_no_time_at_all_nothing_is_called():
    result = await agent_of(ScriptedBackend()).run("go", route="standard", budget=Budget(seconds=0))
    assert (result.status, result.cost.calls) == ("deadline", 0)


@virtual
@pytest.mark.parametrize("plan", [False, True])
async def test_at_any_moment_of_a_run(plan):
    def work(request):
        if request.purpose == "plan":
            return Turn({"steps": [{"id": "a", "task": "x"}, {"id": "b", "task": "y"}]}, seconds=1)
        if request.tools and request.messages[-1].role != "tool":
            return Turn(calls=[Call("nap", seconds=0.5), Call("nap", seconds=1)], seconds=1)
        return Turn("an answer", seconds=1)

    async def refuse_slowly(answer):
        await anyio.sleep(60 if plan else 1)
        return False

    async with agent_of(ScriptedBackend(then=work), tools=[nap]) as agent:
        before = live_tasks()
        for quarters in range(32):
            budget = Budget(seconds=quarters / 4)
            result = await agent.run("go", plan=plan, route=UP, check=refuse_slowly, budget=budget)
            assert (result.status, result.timing.wall) == ("deadline", about(budget.seconds))
            assert live_tasks() == before
            assert_valid_history(result.messages)
    assert result.output == "an answer"
