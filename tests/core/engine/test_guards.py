"""A guard judges the task beside the first call, and nothing leaves the run until it has passed."""

import asyncio
import threading
from contextlib import suppress

import anyio
import pytest
from pydantic import BaseModel
from tests.core.journal.crashing import Memory, World
from tests.core.journal.test_pausing import Shop, yes
from tests.core.journal.test_workspaces import Notes
from tests.support import about, agent_of, notices, spoken, watch

from gearshift import Budget, CheckError, ConfigError, Context, Message, Plan, Race, Step, Verdict, tool
from gearshift.events import Notice, TextDelta
from gearshift.testing import Call, ScriptedBackend, Turn

pytestmark = pytest.mark.looptime


def taking(seconds, verdict=True):
    async def on_topic(task: str) -> Verdict:
        on_topic.calls += 1
        await anyio.sleep(seconds)
        return Verdict(verdict, "It is off topic.")

    on_topic.calls = 0
    return on_topic


@pytest.mark.parametrize(("guard_seconds", "first_text", "wall"), [(0.5, 1, 3), (2, 2, 3), (4, 4, 4)])
async def test_a_good_task_waits_only_for_the_slower_of_the_two(guard_seconds, first_text, wall):
    agent = agent_of(ScriptedBackend(Turn("One two three.", first_token=1, seconds=3)), guard=taking(guard_seconds))
    began, times = anyio.current_time(), []
    async with agent.stream("Count.") as run:
        times = [(anyio.current_time() - began, event.text) async for event in run if isinstance(event, TextDelta)]

    assert (times[0][0], run.result.timing.wall) == (about(first_text), about(wall))
    assert "".join(text for _, text in times) == run.result.output == "One two three."
    assert run.result.trace.critical_path[-1].span.kind == ("check" if guard_seconds > 3 else "model")


async def test_reads_go_ahead_while_effects_wait():
    world, began, times = World(lambda: 0), anyio.current_time(), {}

    @tool(read_only=True)
    async def look() -> str:
        times["look"] = anyio.current_time() - began
        return "seen"

    backend = ScriptedBackend(Call("look"), Call("send", to="a"), Turn("Sent.", first_token=1))
    result = await agent_of(backend, tools=[look, world.send]).run("Write.", guard=taking(5))

    assert (times["look"], result.timing.wall, world.sent) == (about(0), about(6), ["a"])


class Secret(BaseModel):
    text: str


@pytest.mark.parametrize(
    ("reply", "options"),
    [
        ("A secret.", {}),
        (Turn("A secret.", calls=[Call("send", to="secret")]), {}),
        (Call("add", line="secret"), {}),
        (Call("ask", to="secret"), {}),
        ({"text": "secret"}, {"output": Secret}),
        (Call("send", to="secret"), {"route": Race("standard", "standard")}),
        ("A secret.", {"route": "ensemble"}),
        ("A secret.", {"check": lambda answer: False}),
        ('{"steps": [{"id": "a", "tool": "send", "args": {"to": "secret"}}]}', {"plan": True}),
        ("", {"plan": Plan([Step(id="a", tool="send", args={"to": "secret"})])}),
    ],
)
async def test_after_a_refusal_no_text_or_effect_escapes(reply, options):
    world, notes, asked, history = World(), Notes(), [], [Message("user", "Hi."), Message("assistant", "Hello.")]
    tools = [world.send, tool(world.send, name="ask", read_only=True, approval=True)]
    agent = agent_of(ScriptedBackend(then=reply), tools=tools, workspace=notes, approve=asked.append)
    result, events = await watch(agent, "Tell me.", guard=taking(5, False), history=history, **options)

    assert (result.status, result.reason) == ("check_failed", "The guard refused the task. It is off topic.")
    assert (result.output, result.messages, result.timing.wall) == (None, history, about(5))
    assert events == [Notice("refused", result.reason)]
    assert "secret" not in result.model_dump_json() + repr([span.content for span in result.trace.spans])
    assert world.sent == notes.lines == asked == []


@pytest.mark.parametrize("reply", ["A secret.", Call("send", to="secret")])
async def test_a_refused_turn_gives_neither_its_text_nor_its_calls(reply):
    agent, events = agent_of(ScriptedBackend(reply), tools=[World().send], guard=taking(5, False)), []
    result = await agent.complete([Message("user", "Tell me.")], on_event=events.append)

    assert (result.status, result.calls, events) == ("check_failed", (), [Notice("refused", result.reason)])
    assert "secret" not in result.model_dump_json()


async def test_each_task_of_a_map_is_judged():
    async with agent_of(ScriptedBackend(then="Yes.")).map(
        ["good", "bad"], guard=lambda task: task == "good"
    ) as results:
        assert {each.status: each.output async for each in results} == {"ok": "Yes.", "check_failed": None}


async def test_both_guards_must_pass_and_the_first_refusal_ends_the_run():
    def paying(task: str, context: Context) -> bool:
        return context.deps == "paid"

    agent = agent_of(ScriptedBackend(then=Turn("Yes.", first_token=9)), guard=taking(3))
    refused, served = [await agent.run("Well?", guard=paying, deps=deps) for deps in ("free", "paid")]

    assert (refused.reason, refused.timing.wall < 1, served.output) == ("The guard refused the task.", True, "Yes.")


async def test_an_answer_that_the_guard_has_not_cleared_by_the_deadline_is_withheld():
    result, events = await watch(agent_of(ScriptedBackend("Yes.")), "Well?", guard=taking(9), budget=Budget(seconds=2))

    assert (result.status, result.output, result.steps, events) == ("deadline", None, [], [])


async def test_a_guard_that_raises_stops_the_run_and_is_asked_again_on_resuming():
    async def flaky(task):
        await anyio.sleep(1)
        raise ConnectionError("down")

    agent, journal = agent_of(ScriptedBackend("Yes.")), Memory()
    with pytest.raises(CheckError, match="Guard 'flaky' raised ConnectionError: down") as caught:
        await agent.run("Well?", guard=flaky, run_id="r", journal=journal)
    with pytest.raises(ConfigError, match="started with guard="):
        await agent.resume("r", journal=journal)

    assert caught.value.result.output is None
    assert (await agent.resume("r", journal=journal, guard=taking(1))).output == "Yes."


async def test_a_verdict_is_journalled_whichever_way_it_goes():
    shop, guard = Shop(), taking(5)
    paused = await shop.run(guard=guard)
    assert ((await shop.run(guard=guard)).status, guard.calls) == ("paused", 1)
    assert (await shop.resume(yes(paused))).status == "ok"

    shop, guard = Shop(), taking(5, False)
    assert [(await shop.run(guard=guard)).status for _ in "ab"] == ["check_failed"] * 2
    assert (guard.calls, shop.asked) == (1, [])


async def test_a_refused_task_teaches_the_policy_nothing():
    observed = []

    def policy(context):
        return "standard"

    policy.observe = observed.append
    await agent_of(ScriptedBackend("Yes."), policy=policy).run("Well?", guard=taking(1, False))

    assert observed == []


async def test_a_guard_may_ask_the_orchestrator_that_it_guards():
    async def judged(task):
        return (await agent.run(f"Is this fine? {task}", route="fast", output=bool)).output

    agent = agent_of(ScriptedBackend("Yes."), fast=ScriptedBackend({"value": True}), guard=judged)
    result, events = await watch(agent, "Well?", route="standard")

    assert (spoken(events), result.cost.calls, notices(events)) == ("Yes.", 2, [])


async def test_a_refused_utterance_stays_out_of_a_conversation():
    backend = ScriptedBackend(then="Yes.")

    async def polite(task):
        await anyio.sleep(1)
        return "fool" not in task

    async with agent_of(backend, guard=polite).conversation() as chat:
        async with chat.say("You fool.") as refused:
            first = [event async for event in refused]
        async with chat.say("Well?") as turn:
            second = [event async for event in turn]

    assert (spoken(first), notices(first), refused.result.status) == ("", ["refused"], "check_failed")
    assert spoken(second) == "Yes."
    assert [message.text for message in backend.requests[-1].messages] == ["Well?"]


@pytest.mark.parametrize(
    ("guard", "error", "message"),
    [("on topic", ConfigError, "not a function"), (lambda task: "yes", CheckError, "returned str")],
)
async def test_a_wrong_guard_is_named(guard, error, message):
    with pytest.raises(error, match=message):
        await agent_of(ScriptedBackend(then="Yes.")).run("Well?", guard=guard)


@pytest.mark.parametrize("verdict", [True, False])
@pytest.mark.parametrize("place", ["check", "read", "instructions", "hook", "deeper"])
async def test_the_effects_of_a_nested_run_wait_for_the_guard(place, verdict):
    world = World(lambda: 0)
    poster = agent_of(ScriptedBackend(Call("send", to="a"), "Sent."), tools=[world.send])

    async def post(_: str = "") -> bool:
        return bool(await poster.run("Post."))

    async def deeper(answer):
        return bool(await agent_of(ScriptedBackend("Fine.")).run("Grade.", check=post))

    async def instructions(context):
        return f"Posted: {await post()}"

    class Hook:
        async def model_call(self, call, next):
            await post()
            return await next(call)

    async def guard(task):
        await anyio.sleep(5)
        return verdict and not world.sent

    agent = agent_of(
        ScriptedBackend(*[Call("post")] * (place == "read"), "Done."),
        tools=[tool(post, read_only=True)],
        hooks=[Hook()] if place == "hook" else [],
        instructions=instructions if place == "instructions" else "",
    )
    result = await agent.run("Go.", guard=guard, check={"check": post, "deeper": deeper}.get(place))

    assert (result.status, world.sent) == (("ok", ["a"]) if verdict else ("check_failed", []))


async def test_a_nested_run_that_only_reads_does_not_wait():
    reader = agent_of(ScriptedBackend("Lima.")).as_tool("find", "Finds.")
    agent = agent_of(ScriptedBackend(Call("find", task="Where?"), Turn("Lima.", first_token=4)), tools=[reader])

    assert (await agent.run("Where?", guard=taking(5))).timing.wall == about(5)


@pytest.mark.looptime(False)
@pytest.mark.parametrize("verdict", [False, "neither"])
async def test_a_check_whose_thread_outlasts_an_unpassed_run_has_no_effect(verdict):
    world, endings = World(lambda: 0), []
    checking, ended, done = threading.Event(), threading.Event(), threading.Event()
    poster = agent_of(ScriptedBackend(Call("send", to="a"), "Sent."), tools=[world.send])

    def check(answer):
        checking.set()
        ended.wait(10)
        try:
            endings.append(asyncio.run(poster.run("Post.")).status)
        except CheckError:
            endings.append("raised")
        done.set()

    with suppress(CheckError):
        await agent_of(ScriptedBackend("Yes.")).run("Go.", check=check, guard=lambda _: checking.wait(10) and verdict)
    ended.set()
    await asyncio.to_thread(done.wait, 10)

    assert (endings, world.sent) == (["raised" if verdict else "check_failed"], [])


async def test_a_guard_does_not_judge_the_runs_inside_its_own():
    async def graded(answer):
        return bool(await agent.run("Grade it."))

    async def guard(task):
        judged.append(task)
        return len(judged) > 3 or bool(await agent.run("Judge it.", check=graded))

    agent, judged = agent_of(ScriptedBackend(then="Yes."), tools=[World().send], guard=guard), []

    assert ((await agent.run("Well?")).status, judged) == ("ok", ["Well?"])


@pytest.mark.parametrize("seconds", [0, 0.5])
@pytest.mark.parametrize(("first", "history"), [("You fool.", []), ("A table.", ["A table.\n\nFor two.", "Yes."])])
async def test_an_utterance_that_is_interrupted_before_its_verdict_is_judged_with_the_next(first, history, seconds):
    async def polite(task):
        await anyio.sleep(1)
        return "fool" not in task

    async with agent_of(ScriptedBackend(then="Yes."), guard=polite).conversation() as chat:
        async with chat.say(first):
            if seconds:
                await anyio.sleep(seconds)
            assert chat.history == []
        async with chat.say("For two.") as turn:
            [event async for event in turn]

    assert [message.text for message in chat.history] == history


async def test_an_utterance_whose_guard_raised_stays_out_of_a_conversation():
    async with agent_of(ScriptedBackend(then="Yes."), guard=lambda task: 1 / 0).conversation() as chat:
        with pytest.raises(CheckError):
            async with chat.say("You fool.") as turn:
                [event async for event in turn]

    assert chat.history == []
