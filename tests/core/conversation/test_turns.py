import asyncio
import gc
import subprocess
import sys

import anyio
import pytest
from tests.core.conversation.helpers import HAND_OFF, dialogue, listen, say, talker
from tests.support import about, agent_of, assert_valid_history, live_tasks, nap, notices, only, seen, spoken

from gearshift import Budget, ConfigError, Context, GearshiftError, Model, ModelError, Orchestrator, Prior, tool
from gearshift.backend import Profile
from gearshift.events import Sentence
from gearshift.runtime.run import Run
from gearshift.testing import Call, ScriptedBackend, Turn
from gearshift.types.messages import message_tokens

pytestmark = pytest.mark.looptime


async def test_turns_stream_text_and_sentences_and_build_on_each_other():
    backend = ScriptedBackend(Turn("It is 3.5 km. Walk there.", first_token=0.2, seconds=1), "Yes.")
    async with talker(backend).conversation() as chat:
        turn, events = await listen(chat.say("How far?"))
        await say(chat, "Really?")
    assert spoken(events) == turn.text == turn.result.output == "It is 3.5 km. Walk there."
    assert only(Sentence, events) == [Sentence("It is 3.5 km.", 0), Sentence("Walk there.", 14)]
    assert turn.first_text == about(0.2)
    assert not turn.interrupted
    assert [each.text for each in backend.requests[1].messages] == ["How far?", turn.text, "Really?"]


@pytest.mark.parametrize(("budget", "tier"), [(None, "fast"), (Budget(first_token=10), "standard")])
async def test_the_fast_model_talks_unless_a_surer_one_can_start_in_time(budget, tier):
    agent = agent_of(ScriptedBackend(then="standard"), fast=ScriptedBackend(then="fast"), planner=ScriptedBackend())
    async with agent.conversation(budget=budget) as chat:
        assert (await say(chat, "Find all fares, then compare them and book the best.")).text == tier


async def test_a_miss_is_noted_and_the_answer_still_comes():
    async with talker(ScriptedBackend(then=Turn("Late.", first_token=0.9))).conversation() as chat:
        turn, events = await listen(chat.say("Hi"))
    assert turn.text == "Late."
    assert "first_token" in notices(events)


async def test_a_stalled_call_is_hedged():
    backend = ScriptedBackend(Turn("Stalled.", first_token=5), Turn("Here.", first_token=0.15), hedged=True)
    async with Orchestrator(fast=backend.model(prior=Prior(first_token=0.15))).conversation() as chat:
        turn = await say(chat, "Hi")
    assert (turn.text, turn.first_text < 0.5) == ("Here.", True)


@pytest.mark.parametrize(
    ("first", "seconds", "options", "text"),
    [
        ("", 3, {}, "One moment. Done."),
        ("", 3, {"acknowledgement": "稍等"}, "稍等 Done."),
        ("", 3, {"acknowledgement": None}, "Done."),
        ("", 0.01, {}, "Done."),
        ("Let me look", 3, {}, "Let me look\n\nDone."),
    ],
)
async def test_only_a_silent_wait_for_a_tool_is_acknowledged(first, seconds, options, text):
    backend = ScriptedBackend(Turn(first, calls=[Call("nap", seconds=seconds)], first_token=0.2), "Done.")
    async with talker(backend, tools=[nap]).conversation(**options) as chat, chat.say("Look it up") as turn:
        start = anyio.current_time()
        times = [anyio.current_time() - start async for event in turn if isinstance(event, Sentence)]
    assert turn.text == text
    assert turn.acknowledged == (text != "Done." and not first)
    assert (times[0] < 0.5) == ("acknowledgement" not in options or turn.acknowledged)
    assert [words for _, words in dialogue(chat.history)] == ["Look it up", *filter(None, [first]), "Done."]


@pytest.mark.parametrize("delay", ["arguments", "approval", "lock"])
async def test_a_call_that_is_slow_to_start_is_acknowledged_in_time(delay):
    async def approve(request):
        await anyio.sleep(3 * (delay == "approval"))
        return True

    def reply(request):
        if request.messages[-1].role == "tool":
            return "Done."
        if request.messages[-1].text == "Hold the lock":
            return Call("nap", seconds=3 * (delay == "lock"))
        return Turn(calls=[Call("nap", seconds=0)], first_token=0.2, seconds=3 * (delay == "arguments"))

    async def nap(seconds: float) -> None:
        await anyio.sleep(seconds)

    tools = [tool(nap, exclusive=True, approval=True)]
    agent = talker(ScriptedBackend(then=reply), tools=tools, approve=approve)
    async with agent.conversation() as chat:
        _, turn = await asyncio.gather(agent.run("Hold the lock"), say(chat, "Look it up"))
    assert (turn.text, turn.first_text) == ("One moment. Done.", about(0.4))


async def test_a_reply_that_opens_with_inline_code_is_not_held_back():
    async with talker(ScriptedBackend(Turn("`ls` lists files.", first_token=0.1, seconds=2))).conversation() as chat:
        assert (await say(chat, "How do I list files?")).first_text == about(0.1)


async def test_a_hedge_that_stalls_too_is_soon_hedged_again():
    stall = Turn("Stalled.", first_token=5)
    backend = ScriptedBackend(stall, stall, Turn("Here.", first_token=0.15), hedged=True)
    async with Orchestrator(fast=backend.model(prior=Prior(first_token=0.15))).conversation() as chat:
        turn = await say(chat, "Hi")
    assert turn.text == "Here."
    assert turn.first_text < 0.9


async def test_a_reply_that_failed_while_the_user_spoke_is_asked_for_again():
    async with talker(ScriptedBackend(ModelError("no", fault="bad_request"), "Dry.")).conversation() as chat:
        chat.partial("is it raining")
        await anyio.sleep(1)
        assert (await say(chat, "Is it raining?")).text == "Dry."


async def test_a_faster_model_would_not_help_a_reply_that_waited_for_the_user():
    async with talker(ScriptedBackend(Turn("Dry.", first_token=0.2))).conversation() as chat:
        chat.partial("is it raining")
        await anyio.sleep(1)
        trace = (await say(chat, "Is it raining?")).result.trace
    assert [trace.what_if(inference=speed) for speed in (6, 0.5, 0.1)] == [about(1), about(1), about(2)]


async def test_every_run_carries_the_conversations_id_also_after_restoring():
    traces = []
    agent = talker(ScriptedBackend(HAND_OFF, then="Done."), exporters=[traces.append])
    async with agent:
        async with agent.conversation() as chat:
            await say(chat, "Compare the fares")
            await anext(chat.events())
        for history in (chat.save(), None):
            async with agent.conversation(history=history) as chat:
                await say(chat, "Hi")
    *same, other = [trace.spans[0].attributes["conversation_id"] for trace in traces]
    assert same == [same[0]] * 3 and other != same[0]


async def test_finished_turns_are_freed_without_the_garbage_collector():
    def runs():
        return sum(type(each) is Run for each in gc.get_objects())

    async with talker(ScriptedBackend(then="Hello.")).conversation() as chat:
        gc.disable()
        try:
            before = runs()
            for _ in range(10):
                await say(chat, "Hi")
            assert runs() - before <= 1
        finally:
            gc.enable()


async def test_conversations_share_the_keeping_warm():
    backend, warmed = ScriptedBackend(), []

    async def warm(model):
        warmed.append(model)

    async def stay(seconds):
        async with agent.conversation():
            await anyio.sleep(seconds)

    backend.warm, agent = warm, talker(backend)
    await asyncio.gather(stay(15), stay(25), stay(35))
    assert len(warmed) == 1 + 3


async def test_a_failed_turn_raises_and_the_next_works():
    backend = ScriptedBackend(ModelError("no", fault="bad_request"), "Back.")
    async with talker(backend).conversation() as chat:
        with pytest.raises(ModelError):
            await say(chat, "One")
        await say(chat, "Two")
    assert dialogue(chat.history) == [("user", "One"), ("user", "Two"), ("assistant", "Back.")]


async def test_deps_reach_tools():
    async def who(context: Context[str]) -> str:
        return context.deps

    backend = ScriptedBackend(Call("who"), "Hello.")
    async with talker(backend, tools=[who]).conversation(deps="guest 7") as chat:
        await say(chat, "Who am I?")
    assert "guest 7" in seen(backend.requests[1])


async def test_a_model_that_takes_no_tools_can_talk():
    backend = ScriptedBackend("Hello.")
    backend.describe = lambda model: Profile(tools=False)
    async with talker(backend).conversation() as chat:
        assert (await say(chat, "Hi")).text == "Hello."


async def test_a_long_conversation_stays_in_the_window_and_in_bounded_memory():
    backend = ScriptedBackend(then="x" * 8_000)
    async with Orchestrator(fast=Model("m", backend=backend, window=16_000)).conversation() as chat:
        for number in range(80):
            assert (await say(chat, f"Question {number}")).result.status == "ok"
    assert max(message_tokens(each.messages) for each in backend.requests) < 16_000
    assert message_tokens(chat.history) < 70_000
    assert dialogue(chat.history)[-2] == ("user", "Question 79")
    assert_valid_history(chat.history)


async def test_connections_are_warmed_on_entry_and_between_turns_and_nothing_outlives_it():
    backend, warmed, tasks = ScriptedBackend(then=Turn("Slow.", first_token=99)), [], live_tasks()

    async def warm(model):
        warmed.append(model)

    backend.warm = warm
    async with talker(backend).conversation() as chat:
        assert len(warmed) == 1
        await anyio.sleep(60)
        assert len(warmed) > 2
        chat.partial("still thinking")
    assert live_tasks() == tasks


@pytest.mark.parametrize(
    "options",
    [
        {"budget": 0.5},
        {"budgets": None},
        {"route": "quick"},
        {"history": [{"role": "user"}]},
        {"thinking": "yes"},
        {"acknowledgement": 3},
        {"replies": ["hello"]},
        {"replies": {"?!": "What?"}},
        {"replies": {"hello": 3}},
        {"replies": {"hello": "A", "Hello!": "B"}},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(ConfigError):
        talker(ScriptedBackend()).conversation(**options)


async def test_misuse_is_named():
    chat = talker(ScriptedBackend()).conversation()
    with pytest.raises(GearshiftError, match="not open"):
        chat.say("Hi")
    async with chat:
        for wrong in (lambda: chat.say(" "), lambda: chat.partial(None), lambda: chat.interrupt(heard=-1)):
            with pytest.raises(ConfigError):
                wrong()
        with pytest.raises(GearshiftError, match="Enter the turn"):
            await anext(chat.say("Hi"))
    with pytest.raises(GearshiftError, match="has been used"):
        await chat.__aenter__()


def test_it_is_not_imported_at_start_up():
    code = "import sys, gearshift; sys.exit('gearshift.conversation.chat' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
