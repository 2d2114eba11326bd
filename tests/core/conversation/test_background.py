import json
from pathlib import Path

import anyio
import pytest
from tests.core.conversation.helpers import HAND_OFF, Desk, dialogue, listen, say
from tests.support import about, agent_of, assert_valid_history, seen

from gearshift import Budget, StorageError
from gearshift.testing import Call, ScriptedBackend, Turn

pytestmark = pytest.mark.looptime
SAMPLE = Path(__file__).with_name("conversation-v1.json")
FARES = Turn("Rail is cheaper.", seconds=20)
BOOK = Call("book", table="t1")


def pair(talker, thinker, **options):
    fast, standard = ScriptedBackend(*talker), ScriptedBackend(*thinker)
    return agent_of(standard, fast=fast, **options), fast, standard


async def test_the_talker_goes_on_while_the_thinker_works_and_then_brings_in_the_result():
    agent, fast, standard = pair([HAND_OFF, Turn("On it.", first_token=0.2), "Noon.", "Take the train."], [FARES])
    async with agent.conversation(budget=Budget(seconds=2)) as chat:
        first = await say(chat, "Rail or air to Lyon?")
        assert (first.text, first.first_text) == ("One moment. On it.", about(0))
        assert (await say(chat, "What time is it?")).text == "Noon."
        assert list(chat.work.values()) == ["Compare the fares."]
        done = await anext(chat.events())
        assert (done.status, done.output, done.result.cost.calls, chat.work) == ("ok", "Rail is cheaper.", 1, {})
        await listen(chat.report())
    assert "Lyon" in seen(standard.requests[0])
    assert not standard.requests[0].tools
    assert "Rail is cheaper." in seen(fast.requests[-1])
    assert dialogue(chat.history)[-2:] == [("assistant", "Noon."), ("assistant", "Take the train.")]
    assert [event async for event in chat.events()] == []


async def test_the_thinker_may_plan():
    plan = {"steps": [{"id": "a", "task": "Rail", "needs": []}, {"id": "b", "task": "Air", "needs": ["a"]}]}
    hand_off = Call("work_in_background", task="Find all fares, then compare them and write a report.")
    agent, _, _ = pair([hand_off, "On it."], ["40", "Rail."], planner=ScriptedBackend(plan))
    async with agent.conversation() as chat:
        await say(chat, "Rail or air?")
        assert [step.id for step in (await anext(chat.events())).result.steps] == ["a", "b"]


async def test_a_result_that_lands_mid_turn_waits_for_it_and_survives_its_interruption():
    agent, _, _ = pair([HAND_OFF, "On it.", Turn("A long tale is told.", seconds=40), "Rail."], [FARES])
    async with agent.conversation() as chat, anyio.create_task_group() as tasks:
        await say(chat, "Rail or air?")
        start = anyio.current_time()
        tasks.start_soon(say, chat, "Tell a tale")
        await anext(chat.events())
        assert anyio.current_time() - start == about(40)
        chat.interrupt(heard=6)
    assert chat.history[-3].text == "A long"
    assert "Rail is cheaper." in chat.history[-1].text


async def test_a_report_does_not_speak_over_a_reply():
    agent, _, _ = pair([Turn("A long tale.", seconds=9), "No news."], [])
    async with agent.conversation() as chat, anyio.create_task_group() as tasks:
        tasks.start_soon(say, chat, "Tell a tale")
        await anyio.sleep(1)
        await listen(chat.report())
    assert [text for _, text in dialogue(chat.history)] == ["Tell a tale", "A long tale.", "No news."]


@pytest.mark.parametrize("by_voice", [True, False])
async def test_cancelled_work_stops_and_the_talker_learns_what_it_had_done(by_voice):
    desk = Desk()
    stop = [Call("cancel_background_work")] if by_voice else []
    agent, fast, _ = pair([HAND_OFF, "On it.", *stop, "Stopped."], [BOOK, FARES], tools=[desk.book])
    async with agent.conversation(route="fast") as chat:
        await say(chat, "Rail or air?")
        await anyio.sleep(1)
        if not by_voice:
            assert chat.cancel() == list(chat.work)
        await say(chat, "Never mind")
        event = await anext(chat.events())
        assert (event.status, event.result.effects[0].status, chat.work, chat.cancel()) == ("cancelled", "done", {}, [])
    assert "ended as cancelled" in seen(fast.requests[-1])
    assert "booked t1" in seen(fast.requests[-1])
    assert_valid_history(chat.history)


async def test_failed_work_is_reported():
    agent, _, _ = pair([HAND_OFF, "On it."], [], policy=lambda context: "fast" if "air" in context.task else 1 / 0)
    async with agent.conversation() as chat:
        await say(chat, "Rail or air?")
        event = await anext(chat.events())
    assert (event.status, "ZeroDivisionError" in event.reason) == ("failed", True)


async def test_thinking_takes_a_budget_or_can_be_off():
    agent, fast, _ = pair([HAND_OFF, "On it.", "Hi."], [FARES], policy="fixed")
    async with agent.conversation(thinking=Budget(seconds=10), route="fast") as chat:
        await say(chat, "Rail or air?")
        assert (await anext(chat.events())).status == "deadline"
    async with agent.conversation(thinking=False, route="fast") as chat:
        await say(chat, "Hi")
    assert not fast.requests[-1].tools


async def test_work_that_closing_stopped_is_taken_up_again_knowing_its_effects():
    agent, _, standard = pair([HAND_OFF, "On it \ud83d."], [BOOK, FARES, FARES], tools=[Desk().book])
    async with agent.conversation() as chat:
        await say(chat, "Rail or air?")
        await anyio.sleep(1)
        while_running = chat.save()
    async with agent.conversation(history=chat.save()) as restored:
        assert restored.history == chat.history
        assert (await anext(restored.events())).output == "Rail is cheaper."
    assert "booked t1" in seen(standard.requests[-1])

    async with agent.conversation(history=while_running) as restored:
        assert "may have done more" in (await anext(restored.events())).reason
    assert "booked t1" in restored.history[-1].text
    assert len(standard.requests) == 3


async def test_saving_mid_turn_keeps_the_utterance_and_its_effects():
    agent, _, _ = pair([BOOK, Turn("It is done.", seconds=9)], [], tools=[Desk().book])
    async with agent.conversation() as chat, chat.say("Book it"):
        await anyio.sleep(1)
        saved = chat.save()
    user, effects = agent.conversation(history=saved).history
    assert (user.text, "booked t1" in effects.text) == ("Book it", True)


async def test_the_version_1_sample_is_restored():
    agent, fast, _ = pair(["Yes."], [FARES])
    async with agent.conversation(history=SAMPLE.read_bytes(), route="fast") as chat:
        assert [(await anext(chat.events())).output for _ in range(2)] == ["Lyon is dry.", "Rail is cheaper."]
        await say(chat, "Is that so?")
    assert dialogue(fast.requests[0].messages)[0] == ("user", "Will it rain in Lyon?")
    assert_valid_history(chat.history)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: "", "not a saved conversation"),
        (lambda text: '{"format": "gearshift.trace"}', "not a saved conversation"),
        (lambda text: "[" * 100_000, "not a saved conversation"),
        (lambda text: text[:200], "cut short"),
        (lambda text: text.replace('"version": 1', '"version": 3'), "Upgrade"),
        (lambda text: text.replace('"version": 1', '"version": null'), "damaged"),
        (lambda text: text.replace('"role": "user"', '"role": 5'), "damaged: messages.0.role"),
        (lambda text: text.replace('"call_id": "call_1"', '"call_id": "call_9"'), "pair up"),
        (lambda text: json.dumps(json.loads(text) | {"work": 3}), "damaged: work"),
    ],
)
def test_bad_data_is_refused_with_its_cause(spoil, cause):
    with pytest.raises(StorageError, match=cause):
        pair([], [])[0].conversation(history=spoil(SAMPLE.read_text()))
