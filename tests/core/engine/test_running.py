"""The ways to start a run, and to stop one from outside."""

import asyncio

import anyio
import pytest
from tests.support import about, agent_of, assert_valid_history, live_tasks, nap, watch

from gearshift import CheckError, GearshiftError, ModelError, Plan, RunError, Single, Step
from gearshift.events import ToolStarted
from gearshift.testing import Call, ScriptedBackend, Turn

virtual = pytest.mark.looptime


async def test_run_returns_the_answer_and_its_history():
    model = ScriptedBackend("Oslo")
    result = await agent_of(model, instructions="Be brief.").run("Capital of Norway?", route="standard", run_id="r1")
    assert (result.output, result.status, result.run_id) == ("Oslo", "ok", "r1")
    assert [(m.role, m.text) for m in result.messages] == [("user", "Capital of Norway?"), ("assistant", "Oslo")]
    assert model.requests[0].system == "Be brief."
    assert result.raise_for_status() is result


def test_one_agent_serves_sync_calls_and_separate_loops():
    agent = agent_of(ScriptedBackend("1", "2", "3", "4"))
    outputs = [agent.run_sync("hi", route="standard").output for _ in range(2)]
    outputs += [asyncio.run(agent.run("hi", route="standard")).output for _ in range(2)]
    assert outputs == ["1", "2", "3", "4"]


async def test_run_sync_works_inside_a_running_loop():
    assert agent_of(ScriptedBackend("yes")).run_sync("hi", route="standard").output == "yes"


@pytest.mark.parametrize("is_async", [False, True])
def test_run_sync_works_inside_a_tool(is_async):
    inner = agent_of(ScriptedBackend("from inside"))

    def delegate() -> str:
        return inner.run_sync("hi", route="standard").output

    async def delegate_on_the_loop() -> str:
        return delegate()

    plan = Plan([Step(id="a", tool=delegate_on_the_loop if is_async else delegate)])
    assert agent_of(ScriptedBackend()).run_sync("go", plan=plan).output == "from inside"


@virtual
async def test_concurrent_runs_overlap_and_stay_apart():
    agent = agent_of(ScriptedBackend(then=lambda request: Turn(request.messages[-1].text, first_token=1)))
    results = await asyncio.gather(*(agent.run(f"task {n}", route="standard") for n in range(20)))
    assert [result.output for result in results] == [f"task {n}" for n in range(20)]
    assert max(result.timing.wall for result in results) == about(1)


async def test_explain_calls_no_model():
    model = ScriptedBackend()
    decision = await agent_of(model, policy=lambda context: "fast").explain("hi")
    assert decision.route == Single("fast")
    assert decision.reason
    assert decision.forecast.seconds > 0
    assert not model.requests


@virtual
async def test_warm_up_happens_once_and_off_the_clock():
    log = []

    class Slow(ScriptedBackend):
        async def warm(self, model):
            await anyio.sleep(30)
            log.append("warm")

        async def aclose(self):
            log.append("close")

    agent = agent_of(Slow("a", "b"))
    assert (await agent.run("hi", route="standard")).timing.wall == about(0)
    async with agent:
        await agent.run("hi", route="standard")
    assert log == ["warm", "close"]


@virtual
async def test_breaking_out_of_a_stream_cancels_the_run_and_keeps_its_work():
    agent = agent_of(ScriptedBackend(Call("nap", seconds=60)), tools=[nap])
    before = live_tasks()
    async with agent.stream("go", route="standard") as run:
        async for event in run:
            if isinstance(event, ToolStarted):
                break
    assert live_tasks() == before
    assert (run.result.status, run.result.timing.wall) == ("partial", about(0))
    assert [effect.status for effect in run.result.effects] == ["unknown"]
    assert_valid_history(run.result.messages)


@virtual
async def test_an_error_in_the_readers_block_comes_out_as_it_is():
    with pytest.raises(KeyError):
        async with agent_of(ScriptedBackend(Turn("a b", seconds=9))).stream("go", route="standard") as run:
            async for _ in run:
                raise KeyError


async def test_a_stream_says_how_it_is_to_be_used():
    run = agent_of(ScriptedBackend("a")).stream("go", route="standard")
    with pytest.raises(GearshiftError, match="async with"):
        aiter(run)
    with pytest.raises(GearshiftError, match="no result yet"):
        _ = run.result


@virtual
@pytest.mark.parametrize("timeout", [asyncio.timeout, anyio.fail_after])
@pytest.mark.parametrize("how", ["run", "stream"])
@pytest.mark.parametrize("plan", [False, Plan([Step(id="a", task="x"), Step(id="b", task="y")])])
@pytest.mark.parametrize(
    "reply",
    [
        Turn("slow words", seconds=60),
        [Call("nap", seconds=60), Call("nap", seconds=61)],
        ModelError("busy", fault="rate_limit", retry_after=60),
    ],
    ids=["model", "tools", "backoff"],
)
async def test_outer_cancellation_stops_everything(timeout, how, plan, reply):
    agent = agent_of(ScriptedBackend(then=reply), tools=[nap])
    start = agent.run if how == "run" else lambda *task, **options: watch(agent, *task, **options)
    before, began = live_tasks(), anyio.current_time()
    with pytest.raises(TimeoutError):
        if timeout is asyncio.timeout:
            async with timeout(1):
                await start("go", route="standard", plan=plan)
        else:
            with timeout(1):
                await start("go", route="standard", plan=plan)
    assert anyio.current_time() - began == about(1)
    assert live_tasks() == before


@pytest.mark.parametrize("how", ["run", "stream"])
async def test_errors_in_parallel_steps_come_out_plain_with_the_result(how):
    agent = agent_of(ScriptedBackend(then="x"), tools=[nap])
    plan = Plan([Step(id=name, task="x", check=lambda answer: None) for name in "ab"])
    with pytest.raises(CheckError, match="bool or a Verdict") as caught:
        await (
            agent.run("go", plan=plan, route="fast") if how == "run" else watch(agent, "go", plan=plan, route="fast")
        )
    assert caught.value.result.status == "partial"


@virtual
async def test_a_run_that_no_model_serves_raises_with_what_was_done():
    model = ScriptedBackend(Call("nap", seconds=1), then=ModelError("down", status=503))
    with pytest.raises(ModelError, match="down") as caught:
        await agent_of(model, tools=[nap]).run("go", route="standard")
    assert len(model.requests) == 1 + 3
    assert [effect.status for effect in caught.value.result.effects] == ["done"]


async def test_raise_for_status_carries_the_result():
    result = await agent_of(ScriptedBackend("no")).run("go", route="standard", check=lambda answer: False)
    with pytest.raises(RunError, match="check_failed") as caught:
        result.raise_for_status()
    assert caught.value.result is result
