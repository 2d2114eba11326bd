"""A run that another's tool, check, approver or guard starts is part of it: in money, time and trace."""

import asyncio
import itertools
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
from pydantic import BaseModel
from tests.core.journal.crashing import Memory, World
from tests.core.journal.test_pausing import Shop, yes
from tests.support import about, agent_of, assert_valid_history, seen, tool_results

from gearshift import (
    Budget,
    ConfigError,
    Context,
    ModelError,
    Orchestrator,
    Pause,
    Plan,
    Race,
    RunError,
    Step,
    Trace,
    tool,
)
from gearshift.testing import Call, ScriptedBackend, Turn

pytestmark = pytest.mark.looptime


def priced(backend, name, usd_out=0, **options):
    return Orchestrator(standard=backend.model(name, price=(0, usd_out)), **options)


def spender():
    """An agent whose every answer costs 25 cents."""
    return priced(ScriptedBackend(then=Turn("abc " * 250, seconds=0.001)), "dear", 1_000)


async def test_an_agent_is_a_tool_whose_cost_and_spans_are_its_callers(tmp_path):
    @tool(read_only=True)
    async def look(context: Context) -> str:
        await anyio.sleep(1)
        return f"seen for {context.deps}"

    replies = ScriptedBackend(then=lambda request: Turn(**reply(request), first_token=2))

    def reply(request):
        return {"text": each[0].text} if (each := tool_results(request.messages)) else {"calls": [Call("look")]}

    exported, own = [], []
    inner = priced(replies, "inner", 1_000, tools=[look], exporters=[exported.append, own.append])
    asks = [Call("research", task="A?"), Call("research", task="B?")]
    backend = ScriptedBackend(Turn(calls=asks, first_token=1), Turn("Done.", first_token=1))
    research = inner.as_tool("research", "Looks things up.")
    async with inner, priced(backend, "outer", 1_000, tools=[research], exporters=[exported.append]) as outer:
        result = await outer.run("Find out.", deps="Ada")

    assert (research.read_only, list(research.spec.parameters["properties"])) == (True, ["task"])
    assert tool_results(result.messages)[0].text.startswith("seen for Ada")
    assert (result.cost.calls, exported, len(own)) == (6, [result.trace], 2)
    assert result.cost.usd == pytest.approx(result.cost.output_tokens / 1_000)
    timing, trace = result.timing, result.trace
    assert (timing.wall, timing.inference, timing.tools, timing.overlap) == (about(7), about(6), about(1), about(0))
    assert (timing.by_model["inner"].calls, timing.by_step["main"].wall) == (4, about(7))
    path = [each.span.name for each in trace.critical_path if each.seconds > 0.5]
    assert path == ["outer", "inner", "look", "inner", "outer"]
    assert trace.what_if(inference=2, model="inner") == about(5)
    assert trace.total_tokens - trace.sequential_tokens == own[0].total_tokens
    trace.save(tmp_path / "trace.json")
    assert Trace.load(tmp_path / "trace.json") == trace


async def test_the_tool_takes_options_of_run_and_keeps_to_its_callers_allow():
    class City(BaseModel):
        name: str

    models = ScriptedBackend({"name": "Lima"})
    inner = Orchestrator(standard=[models.model("abroad"), models.model("here")])
    find = inner.as_tool("find", "Finds a city.", output=City, instructions="Be exact.")
    plan = Plan([Step(id="a", tool=find, args={"task": "Capital?"}), Step(id="b", task="Greet ${a.name}.")])
    backend = ScriptedBackend("Hello.")
    await agent_of(backend).run("Go.", plan=plan, allow=lambda model: model.id != "abroad")

    assert (models.requests[0].model.id, "Be exact." in seen(models.requests[0])) == ("here", True)
    assert "Greet Lima." in seen(backend.requests[0])
    for arguments, options in [(("find", ""), {}), (("a b", "Finds."), {}), (("find", "Finds."), {"run_id": "r"})]:
        with pytest.raises(ConfigError):
            inner.as_tool(*arguments, **options)


@pytest.mark.parametrize("ending", ["Bad.", ModelError("No.", fault="bad_request")])
async def test_the_caller_hears_of_a_failure_and_of_what_was_done_before_it(ending):
    world = World()
    inner = agent_of(ScriptedBackend(Call("send", to="a"), ending), tools=[world.send])
    post = inner.as_tool("post", "Posts.", check=lambda answer: False, route="standard")
    result = await agent_of(ScriptedBackend(Call("post", task="Write."), "Sorry."), tools=[post]).run("Go.")

    (told,) = tool_results(result.messages)
    assert (told.is_error, 'send({"to": "a"}): sent to a' in told.text, post.read_only) == (True, True, False)


def front_desk(shop, backend):
    return agent_of(backend, tools=[shop.agent().as_tool("billing", "Refunds.", route="standard")])


def desk_reply(request):
    results = tool_results(request.messages)
    return results[0].text.partition("\n")[0] if results else [Call("billing", task=each) for each in "ab"]


@pytest.mark.parametrize("route", ["standard", Race("standard", "standard")], ids=str)
async def test_a_pause_inside_pauses_the_caller_and_its_answers_are_passed_down(route):
    shop, backend = Shop(), ScriptedBackend(then=desk_reply)
    paused = await front_desk(shop, backend).run("Refund.", run_id="r", journal=shop.journal, route=route)
    first, second = paused.pending
    assert (paused.status, first.name, first.arguments) == ("paused", "refund", {"order": 7, "amount": 30})
    assert [each.status for each in paused.effects] == ["not_started"] * 2
    assert {span.attributes["outcome"] for span in paused.trace.spans if span.kind in ("run", "route")} == {"paused"}
    assert_valid_history(paused.messages)

    with pytest.raises(ConfigError, match="no such tool here"):
        await agent_of(backend).resume("r", journal=shop.journal)
    again = await front_desk(shop, backend).resume("r", {first.call_id: "Too much."}, journal=shop.journal)
    assert again.pending == [second]
    result = await front_desk(shop, backend).resume("r", yes(again), journal=shop.journal)

    assert (result.output, shop.refunds, len(shop.asked)) == ("Refused: Too much.", [(7, 30)], 2)
    assert [each.status for each in result.effects] == ["done"] * 2
    assert (len(shop.backend.requests), result.cost.calls) == (4, 4 + len(backend.requests))


async def test_a_pause_passes_up_through_a_fan_out_and_two_agents():
    shop = Shop()
    desk = front_desk(shop, ScriptedBackend(then=desk_reply)).as_tool("desk", "Helps.")
    agent, plan = (
        agent_of(ScriptedBackend(), tools=[desk]),
        Plan([Step(id="a", tool="desk", each=["x", "y"], args={"task": "${item}"})]),
    )
    paused = await agent.run("Go.", plan=plan, run_id="r", journal=shop.journal)
    result = await agent.resume("r", yes(paused), journal=shop.journal)

    assert [(call.step_id, call.call_id.count("/")) for call in paused.pending] == [("a[0]", 2)] * 2 + [("a[1]", 2)] * 2
    assert (result.status, len(shop.refunds), result.cost.calls) == ("ok", 4, 12)


async def test_a_pause_inside_with_no_journal_is_an_error_that_the_caller_hears():
    result = await front_desk(Shop(), ScriptedBackend(then=desk_reply)).run("Refund.")

    assert "no journal to wait in" in result.output


async def test_after_a_crash_anywhere_the_inner_agent_goes_on_and_repeats_no_effect():
    def writer(request):
        turn = len(tool_results(request.messages))
        return Call("send", to=str(turn)) if turn < 2 else "Posted."

    def caller(request):
        return each[0].text[:7] if (each := tool_results(request.messages)) else Call("post", task="Write.")

    for writes in itertools.count(1):
        world, journal = World(), Memory()
        post = agent_of(ScriptedBackend(then=writer), tools=[world.send]).as_tool("post", "Posts.")
        agent = agent_of(ScriptedBackend(then=caller), tools=[post])
        crashed = await journal.crash(agent.run("Go.", run_id="r", journal=journal), writes=writes)
        result = await agent.run("Go.", run_id="r", journal=journal)
        assert (result.output, [each.status for each in result.effects]) == ("Posted.", ["done"])
        assert len(set(world.sent)) == len(world.sent) >= 1
        if not crashed:
            break
    assert writes > 8


@pytest.mark.parametrize("place", ["tool", "check", "approve", "guard", "instructions", "hook"])
async def test_the_parents_cap_holds_for_runs_side_by_side(place, tmp_path):
    inner, results = spender(), []

    async def spend(_: str = "") -> bool:
        results.extend(await asyncio.gather(*(inner.run("Write.") for _ in range(6))))
        return True

    async def act(text: str) -> bool:
        return await spend() if place == "tool" else True

    async def instructions(context) -> str:
        return f"Spent: {await spend()}"

    class Screen:
        async def model_call(self, call, next):
            if not results:
                await spend()
            return await next(call)

    outer = priced(
        ScriptedBackend(Call("act", text="a"), "Done."),
        "free",
        tools=[tool(act, approval=place == "approve")],
        approve=spend,
        hooks=[Screen()] if place == "hook" else [],
        instructions=instructions if place == "instructions" else "",
    )
    options = {place: spend} if place in ("check", "guard") else {}
    result = await outer.run("Go.", budget=Budget(usd=0.6), **options)

    assert [each.status for each in results].count("ok") == 2
    assert 0.5 <= result.cost.usd == pytest.approx(sum(each.cost.usd for each in results))
    assert result.cost.usd <= 0.6
    result.trace.save(tmp_path / "trace.json")
    assert Trace.load(tmp_path / "trace.json").what_if(inference=1) == about(result.timing.wall)


@pytest.mark.looptime(False)
async def test_a_thread_passes_its_context():
    inner = spender()

    def spread(context: Context) -> list[str]:
        with ThreadPoolExecutor(3) as pool:
            return list(pool.map(lambda _: inner.run_sync("Write.", parent=context).status, range(6)))

    result = await priced(ScriptedBackend(Call("spread"), "Done."), "free", tools=[spread]).run(
        "Go.", budget=Budget(usd=0.6)
    )

    assert (tool_results(result.messages)[0].text.count('"ok"'), 0.5 <= result.cost.usd <= 0.6) == (2, True)
    with pytest.raises(ConfigError, match="parent is a str"):
        await inner.run("Write.", parent="run")


async def test_what_a_check_spent_counts_after_a_pause():
    shop, inner = Shop(), spender()

    async def guard(task):
        return (await inner.run("Judge.")).status == "ok"

    paused = await shop.run(guard=guard, budget=Budget(usd=0.3))
    result = await shop.resume(yes(paused), check=guard)

    assert (paused.cost.usd > 0.25, result.status, 0.25 < result.cost.usd <= 0.3) == (True, "check_failed", True)


async def test_a_run_that_outlasts_its_tool_is_still_in_the_trace_and_one_that_outlasts_the_run_is_not(tmp_path):
    inner, tasks = agent_of(ScriptedBackend(then=lambda r: Turn("Hi.", first_token=int(r.messages[0].text)))), []

    async def start() -> None:
        tasks.extend(asyncio.create_task(inner.run(seconds)) for seconds in "19")

    result = await agent_of(ScriptedBackend(Call("start"), Turn("Done.", first_token=3)), tools=[start]).run("Go.")
    await asyncio.gather(*tasks)
    result.trace.save(tmp_path / "trace.json")

    assert (Trace.load(tmp_path / "trace.json").cost.calls, result.trace.what_if(inference=3)) == (3, about(1))


async def test_a_run_that_outlasts_its_parent_counts_in_the_run_around_that():
    slow, tasks = agent_of(ScriptedBackend(Turn("Hi.", first_token=2))), []

    async def start() -> None:
        tasks.append(asyncio.create_task(slow.run("Hello.")))

    middle = agent_of(ScriptedBackend(Call("start"), "Started."), tools=[start]).as_tool("middle", "Starts.")
    backend = ScriptedBackend(Call("middle", task="Go."), Turn("Done.", first_token=5))

    assert (await agent_of(backend, tools=[middle]).run("Go.")).cost.calls == 5


async def test_a_task_that_an_approver_leaves_behind_resumes_the_run_after_its_deadline():
    shop, tasks = Shop(), []

    async def answer_later(call_id):
        await anyio.sleep(3_600)
        return await shop.resume({call_id: True})

    async def approve(request):
        tasks.append(asyncio.create_task(answer_later(request.call_id)))
        return Pause()

    shop.approve = approve
    await shop.run(budget=Budget(seconds=30))

    assert (await tasks[0]).output == "refunded 7"


@pytest.mark.parametrize(("kept", "error"), [(slice(1, None), RunError), (slice(0), ConfigError)])
async def test_a_process_whose_inner_agent_lacks_the_tool_loses_no_approval(kept, error):
    shop, backend = Shop(), ScriptedBackend(then=desk_reply)
    paused = await front_desk(shop, backend).run("Refund.", run_id="r", journal=shop.journal)
    lacking = shop.agent(tools=shop.tools[kept]).as_tool("billing", "Refunds.", route="standard")
    with pytest.raises(error, match="no such tool here"):
        await agent_of(backend, tools=[lacking]).resume("r", yes(paused), journal=shop.journal)
    result = await front_desk(shop, backend).resume("r", journal=shop.journal)

    assert (result.output, len(shop.refunds), len(backend.requests)) == ("refunded 7", 2, 2)


async def test_an_inner_approver_that_raises_is_asked_again_when_the_caller_is_resumed():
    shop, backend = Shop(), ScriptedBackend(then=desk_reply)
    shop.approve = lambda request: 1 / 0
    with pytest.raises(RunError, match=r"The agent billing raised .* ZeroDivisionError"):
        await front_desk(shop, backend).run("Refund.", run_id="r", journal=shop.journal)
    shop.approve = lambda request: True
    result = await front_desk(shop, backend).resume("r", journal=shop.journal)

    assert (result.output, len(shop.refunds), len(shop.backend.requests)) == ("refunded 7", 2, 4)
