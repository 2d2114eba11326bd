"""What a phone line needs: a greeting, notes, fillers, one bill, and a hang-up that breaks nothing."""

import json
import runpy
from pathlib import Path

import anyio
import pytest
from tests.core.bulk.jobs import PRICE, Billing
from tests.core.conversation.helpers import HAND_OFF, Desk, dialogue, listen, say, say_and_interrupt, talker
from tests.support import about, nap, seen, tool_results

from gearshift import ConfigError, GearshiftError, Orchestrator
from gearshift.events import Sentence, ToolFinished
from gearshift.testing import Call, ScriptedBackend, Turn

pytestmark = pytest.mark.looptime
BOOK = Call("book", table="window")


async def heard_at(turn):
    started = anyio.current_time()
    async with turn:
        return [
            (round(anyio.current_time() - started, 1), each.text) async for each in turn if isinstance(each, Sentence)
        ]


async def test_the_example_call_is_greeted_hears_a_filler_and_hangs_up_during_its_one_booking(capsys):
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples/booking_line.py"))
    model = Billing(Turn(calls=[Call("book", people=2, time="20:00")], first_token=0.2))
    agent = Orchestrator(fast=model.model(price=PRICE))
    bookings, usd = await example["take_call"](agent, "Ada", "A table for two at eight.")
    assert [line.strip() for line in capsys.readouterr().out.splitlines()] == [
        "Host: Good evening, Ada.",
        "Ada: A table for two at eight.",
        "Host: One moment.",
        "Host: Still on it.",
        "[The caller hangs up.]",
    ]
    assert (bookings, usd) == (["Ada: 2 at 20:00"], pytest.approx(model.usd))
    assert usd > 0


@pytest.mark.parametrize(("given", "calls"), [("Hello, Ada.", 0), (None, 1)])
async def test_the_assistant_speaks_first(given, calls):
    model = ScriptedBackend(then="Hello, Ada.")
    async with talker(model).conversation(instructions="The caller is Ada.") as chat:
        turn, _ = await listen(chat.greet(given))
        assert (turn.text, len(model.requests)) == ("Hello, Ada.", calls)
        await say(chat, "Hi.")
    assert dialogue(model.requests[-1].messages) == [("assistant", "Hello, Ada."), ("user", "Hi.")]
    assert all("The caller is Ada." in request.system for request in model.requests)


async def test_a_note_outlasts_an_interruption_and_makes_an_early_start_stale():
    model = ScriptedBackend(then=Turn("One two three four.", seconds=1))
    async with talker(model).conversation() as chat:
        async with chat.say("Hi.") as turn:
            await anext(turn)
            chat.note("The terrace is closed.")
        chat.partial("Outside?")
        await anyio.sleep(0.1)
        chat.note("It is raining.")
        await say(chat, "Outside?")
    assert "terrace is closed" in seen(model.requests[-1]) and "raining" in seen(model.requests[-1])
    assert [text for role, text in dialogue(chat.history) if role == "user"] == ["Hi.", "Outside?"]


@pytest.mark.parametrize(("window", "words"), [(4_000, 300), (None, 9_000)], ids=["the window's", "the history's"])
async def test_what_a_call_was_told_survives_saving_and_compaction(window, words):
    model, desk = ScriptedBackend(then="Yes."), Desk()
    agent = Orchestrator(fast=model.model(window=window))
    async with agent.conversation(instructions="The caller is Ada.", tools=[desk.book]) as chat:
        await listen(chat.greet("Welcome."))
        chat.note("She is allergic to nuts.")
    async with agent.conversation(history=chat.save(), tools=[desk.book]) as chat:
        for number in range(20):
            await say(chat, f"Turn {number}. " + "word " * words)
    last = model.requests[-1]
    assert not any(each.role == "user" and each.text.startswith("Turn 1.") for each in last.messages)
    assert seen(last).count("allergic to nuts") == 1
    assert dialogue(model.requests[0].messages)[0] == ("assistant", "Welcome.")
    assert ("The caller is Ada." in last.system, "book" in [spec.name for spec in last.tools]) == (True, True)


@pytest.mark.parametrize(
    ("options", "cause"), [({"tools": [nap]}, "tools: nap"), ({"instructions": lambda context: "Hi"}, "a function")]
)
async def test_code_that_a_saved_call_had_must_be_given_again_or_dropped(options, cause):
    agent = talker(ScriptedBackend())
    saved = agent.conversation(**options).save()
    with pytest.raises(ConfigError, match=cause):
        agent.conversation(history=saved)
    assert "settings" not in json.loads(agent.conversation(history=saved, **dict.fromkeys(options)).save())


async def test_fillers_come_at_their_interval_and_are_kept_from_the_model():
    model = ScriptedBackend(Call("nap", seconds=5), Turn("Here it is. All done.", seconds=6), "Bye.")
    async with talker(model, tools=[nap]).conversation(filler=["Hm.", "Wait."], filler_seconds=2) as chat:
        heard = await heard_at(chat.say("Look."))
        await say(chat, "Thanks.")
    assert heard[:3] == [(0.3, "One moment."), (2.3, "Hm."), (4.3, "Wait.")]
    assert [text for _, text in heard[3:]] == ["Here it is.", "All done."]
    assert dialogue(model.requests[-1].messages)[1] == ("assistant", "Here it is. All done.")


async def test_a_filler_between_a_models_words_does_not_shift_what_was_heard():
    model = ScriptedBackend(Turn("Let me see.", calls=[Call("nap", seconds=3)]), "It is free tonight.")
    async with talker(model, tools=[nap]).conversation(filler="Hm.") as chat:
        turn = await say(chat, "Is it free?")
        assert turn.text.split() == ["Let", "me", "see.", "Hm.", "It", "is", "free", "tonight."]
        chat.interrupt(heard=turn.text.index(" tonight"))
    assert dialogue(chat.history)[1:] == [("assistant", "Let me see."), ("assistant", "It is free")]


async def test_fillers_do_not_pile_up_behind_slow_playback():
    model = ScriptedBackend(Call("nap", seconds=20), "Done.")
    async with talker(model, tools=[nap]).conversation(filler="Hm.") as chat, chat.say("Look.") as turn:
        await anyio.sleep(30)
        assert [each.text async for each in turn if isinstance(each, Sentence)] == ["One moment.", "Done."]


async def test_an_early_start_says_no_filler_until_it_is_wanted():
    model = ScriptedBackend(Turn("Yes.", first_token=8))
    async with talker(model).conversation(filler="Hm.") as chat:
        chat.partial("Well?")
        await anyio.sleep(5)
        assert await heard_at(chat.say("Well?")) == [(2.5, "Hm."), (3.0, "Yes.")]


@pytest.mark.parametrize("in_background", [False, True])
@pytest.mark.parametrize(("patience", "bookings", "left"), [(10, ["window"], []), (1, [], ["book"])])
async def test_drain_lets_a_running_effect_finish_and_starts_no_other(in_background, patience, bookings, left):
    def reply(request):
        if in_background and any(spec.name == HAND_OFF.name for spec in request.tools):
            return "On it." if tool_results(request.messages) else HAND_OFF
        return BOOK

    desk = Desk(seconds=5)
    async with talker(ScriptedBackend(then=reply)).conversation(tools=[desk.book]) as chat:
        await say_and_interrupt(chat, "Book it.", after=1)
        started = anyio.current_time()
        assert [effect.tool for effect in await chat.drain(patience)] == left
        assert anyio.current_time() - started == about(min(4, patience))
        with pytest.raises(GearshiftError, match="not open"):
            chat.say("Hello?")
    assert desk.bookings == bookings
    assert [each.is_error async for each in chat.events() if isinstance(each, ToolFinished)] == [not bookings]
    assert ("booked window" in chat.save()) == bool(bookings)


async def test_the_cost_covers_turns_dropped_starts_and_background_work_across_a_save():
    def reply(request):
        hard = request.messages[-1].text == "Think."
        return HAND_OFF if hard else Turn("Some words of an answer.", first_token=0.1, seconds=1)

    model = Billing(then=reply)
    async with model.agent().conversation() as chat:
        chat.partial("Thin")
        await anyio.sleep(0.5)
        turn = await say(chat, "Think.")
        await anext(chat.events())
    assert (chat.cost.calls, turn.result.cost.calls) == (4, 2)
    async with model.agent().conversation(history=chat.save()) as chat:
        await say(chat, "Thanks.")
    assert (chat.cost.calls, chat.cost.usd) == (5, pytest.approx(model.usd))


async def test_usd_caps_the_whole_call_also_after_a_save():
    model, statuses, options = Billing(then="word " * 50), [], {"usd": 0.01}
    for _ in range(3):
        async with model.agent().conversation(**options) as chat:
            statuses += [(await say(chat, "More.")).result.status for _ in range(5)]
        options = {"history": chat.save()}
    assert statuses[:5] == ["ok"] * 5 and statuses[-1] == "limit"
    assert 0.005 < model.usd <= 0.01


async def test_background_work_does_not_hold_the_money_that_a_turn_needs():
    talk, think = Billing(HAND_OFF, then="Yes."), Billing(then=Turn("Cheaper by train.", first_token=20))
    agent = Orchestrator(
        fast=talk.model("f", price=PRICE), standard=think.model("s", price=(4, 20)), policy=lambda _: "standard"
    )
    async with agent.conversation(usd=0.05, route="fast") as chat:
        await say(chat, "Think.")
        await anyio.sleep(1)
        assert ((await say(chat, "Still there?")).first_text, len(chat.work)) == (about(0), 1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"filler": ""}, "filler is"),
        ({"filler": ["Hm.", 3]}, "filler is"),
        ({"filler": "Hm.", "filler_seconds": 0}, "filler_seconds"),
        ({"filler_seconds": 2}, "Give filler too"),
        ({"usd": -1}, "usd is"),
        ({"usd": 1}, "price"),
        ({"instructions": 3}, "instructions"),
    ],
)
async def test_a_bad_option_is_refused_before_the_first_turn(options, cause):
    with pytest.raises(ConfigError, match=cause):
        async with talker(ScriptedBackend()).conversation(**options):
            pass


async def test_compaction_keeps_the_greeting_and_the_first_request():
    async with talker(ScriptedBackend(then="word" * 15_000)).conversation() as chat:
        await listen(chat.greet("Hello, Ada."))
        for text in ["A table for two.", *["And?"] * 10]:
            await say(chat, text)
    assert len(chat.history) < 20
    assert dialogue(chat.history)[:2] == [("assistant", "Hello, Ada."), ("user", "A table for two.")]


async def test_fillers_come_while_a_guard_holds_the_reply():
    async def slow(text):
        await anyio.sleep(6)
        return True

    async with talker(ScriptedBackend("It is free."), guard=slow).conversation(filler="Hm.") as chat:
        assert await heard_at(chat.say("Free?")) == [(2.5, "Hm."), (5, "Hm."), (6, "It is free.")]
    assert dialogue(chat.history) == [("user", "Free?"), ("assistant", "It is free.")]
