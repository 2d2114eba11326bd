import itertools

import anyio
import pytest
from tests.support import about, live_tasks, nap

from gearshift import Budget, ConfigError, Context, Limits, ModelError, Orchestrator, Task
from gearshift.backend import Price, Profile
from gearshift.testing import Call, ScriptedBackend, Turn

pytestmark = pytest.mark.looptime


def echo(request):
    text = request.messages[0].text
    return ModelError("no", fault="refused") if text == "fail" else Turn(text, first_token=float(text))


def agent_for(reply=echo, tools=(), **options):
    return Orchestrator(standard=ScriptedBackend(then=reply).model(**options), tools=tools)


async def collect(agent, tasks, **options):
    async with agent.map(tasks, **options) as results:
        return [result async for result in results]


async def test_results_come_as_they_finish_with_their_ids():
    async def tasks():
        for task in ("3", Task("mine", "1"), "2"):
            yield task

    results = await collect(agent_for(), tasks(), output=int)
    assert [(result.task_id, result.output) for result in results] == [("mine", 1), ("2", 2), ("0", 3)]


async def test_one_failure_does_not_stop_the_rest():
    results = {each.task_id: each for each in await collect(agent_for(), ["fail", " ", None, "1"])}
    assert [results[name].error for name in "0123"] == ["ModelError", "ConfigError", "ConfigError", None]
    assert "empty" in results["1"].reason
    assert (results["0"].status, results["0"].cost.calls, results["3"].status) == ("partial", 1, "ok")


async def test_when_the_input_fails_the_tasks_under_way_are_not_lost():
    def tasks():
        yield "5"
        raise OSError("disk gone")

    async with agent_for().map(tasks()) as results:
        assert (await anext(results)).output == "5"
        with pytest.raises(OSError, match="disk gone"):
            await anext(results)


async def test_an_endless_input_is_read_lazily_and_leaving_cancels_the_rest():
    read, before = itertools.count(), live_tasks()
    async with agent_for(concurrency=8).map("1" for _ in read) as results:
        await anext(results)
        assert next(read) < 30
        await anyio.sleep(1_000)  # a reader that stalls holds the input back
    assert next(read) < 100
    assert live_tasks() == before


async def test_the_endpoint_stays_full_while_tools_run():
    def reply(request):
        return (
            Turn("done", first_token=1)
            if len(request.messages) > 1
            else Turn(calls=[Call("nap", seconds=6)], first_token=1)
        )

    started = anyio.current_time()
    await collect(agent_for(reply, [nap], concurrency=8), ["go"] * 400)
    assert anyio.current_time() - started < 400 * 2 / 8 + 8


async def test_every_model_of_a_tier_is_kept_full():
    backends = [ScriptedBackend(then=echo) for _ in range(2)]
    agent = Orchestrator(standard=[each.model(f"m{n}", concurrency=4) for n, each in enumerate(backends)])
    started = anyio.current_time()
    await collect(agent, ["1"] * 80)
    assert anyio.current_time() - started == about(10)


async def test_a_backlog_does_not_eat_each_tasks_deadline():
    results = await collect(agent_for(concurrency=2), ["1"] * 50, budget=Budget(seconds=3))
    assert {result.status for result in results} == {"ok"}


async def test_concurrency_caps_the_tasks_at_once():
    started = anyio.current_time()
    await collect(agent_for(), ["1"] * 9, concurrency=3)
    assert anyio.current_time() - started == about(3)


async def test_an_interactive_run_goes_ahead_of_the_backlog():
    agent = agent_for(concurrency=1)
    async with agent.map(["10"] * 9, budget=Budget(seconds=30)):
        await anyio.sleep(5)
        assert (await agent.run("1")).timing.wall == about(6)


async def test_the_usd_cap_holds_over_all_tasks():
    results = await collect(agent_for(lambda request: "word " * 80, price=(1, 100)), ["go"] * 30, usd=0.1)
    assert 0.08 < sum(result.cost.usd for result in results) <= 0.1
    assert {result.status for result in results} == {"ok", "limit"}
    assert len(results) == 30


@pytest.mark.parametrize(
    ("options", "lane"), [({}, "flex"), ({"budget": Budget(seconds=60)}, "standard"), ({"flex": False}, "standard")]
)
async def test_the_flex_lane_is_used_when_the_deadline_allows(options, lane):
    class WithFlex(ScriptedBackend):
        def describe(self, model):
            return Profile(prices={"standard": Price(2, 10), "flex": Price(1, 5)})

    backend = WithFlex(then="done")
    agent = Orchestrator(standard=backend.model())
    await collect(agent, ["go"], **options)
    await agent.run("go")
    assert [request.lane for request in backend.requests] == [lane, "standard"]


async def test_a_tasks_deps_replace_the_maps():
    async def whoami(context: Context[str]):
        return context.deps

    def reply(request):
        return request.messages[-1].text if len(request.messages) > 1 else Call("whoami")

    results = await collect(agent_for(reply, [whoami]), [Task("a", "go", "ann"), Task("b", "go")], deps="anyone")
    assert {result.task_id: result.output for result in results} == {"a": "ann", "b": "anyone"}


@pytest.mark.parametrize(
    ("tasks", "options", "cause"),
    [
        ("one task", {}, "iterable"),
        (["1"], {"usd": -1}, "usd"),
        (["1"], {"usd": 1}, "price"),
        (["1"], {"route": "x"}, "tier"),
    ],
)
async def test_what_would_fail_every_task_is_raised_at_the_start(tasks, options, cause):
    with pytest.raises(ConfigError, match=cause):
        await collect(agent_for(), tasks, **options)


async def test_what_an_earlier_map_spent_is_not_taken_from_this_ones_cap(tmp_path):
    async def note() -> None:
        """An effect."""

    backend = ScriptedBackend(Turn("word " * 2_000, calls=[Call("note")]), Turn("Late.", first_token=100), "Done.")
    agent = Orchestrator(
        standard=backend.model(price=(0, 1_000)), tools=[note], limits=Limits(hedges=0), state=tmp_path
    )
    async with agent.map(["Go."], run_id="r", budget=Budget(seconds=50)) as results:
        first = await anext(results)
    async with agent.map(["Go."], run_id="r", usd=first.cost.usd / 2) as results:
        second = await anext(results)
    assert (first.status, first.final, second.status, second.final) == ("deadline", False, "ok", True)
