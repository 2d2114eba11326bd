import threading

import anyio
import pytest
from tests.core.conversation.helpers import Desk, dialogue, listen, say, say_and_interrupt, talker
from tests.support import about, assert_valid_history, nap, seen, tool_results

from gearshift import Budget, ToolError, tool
from gearshift.events import Sentence, TextDelta, ToolStarted
from gearshift.testing import Call, ScriptedBackend, Turn
from gearshift_adapters.coding import Workspace

pytestmark = pytest.mark.looptime
STORY = "One two three. Four five six. Seven eight nine."
BOOK = Call("book", table="t1")


async def test_it_stops_at_once_and_history_keeps_only_what_was_heard():
    backend = ScriptedBackend(Turn(STORY, seconds=9), "Sure.")
    async with talker(backend).conversation() as chat:
        async with chat.say("Count") as turn:
            async for event in turn:
                if isinstance(event, Sentence):
                    break
            await anyio.sleep(3)
            chat.interrupt(heard=7)
            stopped, rest = anyio.current_time(), [event async for event in turn]
            assert anyio.current_time() - stopped < 0.05
        await say(chat, "Stop")
    assert not any(isinstance(event, TextDelta | Sentence) for event in rest)
    assert (turn.interrupted, turn.text) == (True, "One two")
    assert dialogue(turn.result.messages) == [("user", "Count"), ("assistant", "One two")]
    assert dialogue(backend.requests[1].messages) == [("user", "Count"), ("assistant", "One two"), ("user", "Stop")]


@pytest.mark.parametrize(("heard", "kept"), [(0, []), (14, ["One two three."]), (999, [STORY]), (None, [STORY])])
async def test_playback_can_be_interrupted_after_all_the_text_has_come(heard, kept):
    async with talker(ScriptedBackend(STORY)).conversation() as chat:
        turn = await say(chat, "Count")
        chat.interrupt(heard=heard)
    assert [text for _, text in dialogue(chat.history)] == ["Count", *kept]
    assert turn.interrupted == (kept != [STORY]) == (chat.history[-1].role == "notice")


@pytest.mark.parametrize(("heard", "kept"), [(5, []), (len("One moment. One two"), ["One two"])])
async def test_the_acknowledgement_counts_in_what_was_heard(heard, kept):
    async with talker(ScriptedBackend(Call("nap", seconds=2), STORY), tools=[nap]).conversation() as chat:
        await say(chat, "Count")
        chat.interrupt(heard=heard)
    assert [text for _, text in dialogue(chat.history)] == ["Count", *kept]
    assert len(tool_results(chat.history)) == 1


async def test_speaking_over_a_reply_interrupts_it():
    async with talker(ScriptedBackend(Turn(STORY, seconds=9), "Yes?")).conversation() as chat:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(listen, first := chat.say("Count"))
            await anyio.sleep(1.5)
            second = await say(chat, "Wait")
        assert (first.interrupted, second.interrupted, second.first_text) == (True, False, about(0))
    assert [text.strip() for _, text in dialogue(chat.history)] == ["Count", "One two", "Wait", "Yes?"]


async def test_a_finished_booking_is_kept_though_nothing_was_heard():
    desk, backend = Desk(), ScriptedBackend(Turn("Booking now.", calls=[BOOK]), Turn("Done.", first_token=0.2), "Ok.")
    async with talker(backend, tools=[desk.book]).conversation() as chat:
        await say_and_interrupt(chat, "Book it", after=0.1)
        chat.interrupt(heard=0)
        await say(chat, "ok")
    assert "booked t1" in seen(backend.requests[-1])
    assert "Booking now" not in seen(backend.requests[-1])
    assert desk.bookings == ["t1"]
    assert_valid_history(chat.history)


async def test_a_running_booking_is_shown_to_the_model_finishes_once_and_keeps_its_lock():
    desk = Desk(seconds=5)
    backend = ScriptedBackend(BOOK, "It is under way.", Call("book", table="t2"), "Both are booked.")
    async with talker(backend, tools=[tool(desk.book, exclusive=True)]).conversation() as chat:
        start = anyio.current_time()
        first = await say_and_interrupt(chat, "Book it", after=1)
        assert anyio.current_time() - start == about(1)
        assert first.result.effects[0].status == "unknown"
        await say(chat, "ok")
        assert 'book({"table": "t1"}) was not stopped' in seen(backend.requests[1])
        await say(chat, "Another")
        assert anyio.current_time() - start == about(10)
        landed = await anext(chat.events())
    assert (landed.name, landed.output, first.result.effects[0].status) == ("book", "booked t1", "done")
    assert any("has finished:\nbooked t1" in each.text for each in chat.history)
    assert desk.bookings == ["t1", "t2"]


async def test_finished_running_and_queued_calls_each_get_a_true_result():
    calls = [Call("nap", seconds=seconds) for seconds in (1, 50, 2)]
    backend = ScriptedBackend(calls, "Next.")
    async with talker(backend, tools=[tool(nap, exclusive=True)]).conversation() as chat:
        turn = await say_and_interrupt(chat, "Rest", after=3)
        assert (await say(chat, "And?")).text == "Next."
    a, b, c = (each.text for each in tool_results(backend.requests[1].messages))
    assert ("slept 1" in a, "may have taken effect" in b, "Not started" in c) == (True, True, True)
    assert [each.status for each in turn.result.effects] == ["done", "unknown", "not_started"]
    assert "was cut short" in chat.history[-1].text
    assert_valid_history(chat.history)


@pytest.mark.parametrize("interrupt", [0.5, 9])
async def test_a_tool_keeps_its_timeout(interrupt):
    desk = Desk(seconds=5)
    async with talker(ScriptedBackend(BOOK, "No."), tools=[tool(desk.book, timeout=1)]).conversation() as chat:
        turn = await say_and_interrupt(chat, "Book it", after=interrupt)
        await anyio.sleep(10)
    assert (desk.bookings, turn.result.effects[0].status) == ([], "unknown")


async def test_the_deadline_still_stops_an_effect():
    desk = Desk(seconds=5)
    async with talker(ScriptedBackend(BOOK), tools=[desk.book]).conversation(budget=Budget(seconds=1)) as chat:
        turn = await say(chat, "Book it")
        await anyio.sleep(10)
    assert (turn.result.status, turn.interrupted, desk.bookings) == ("deadline", False, [])


async def test_a_tool_that_fails_tells_the_model():
    async def book(table: str):
        raise ToolError("We are full.")

    backend = ScriptedBackend(BOOK, "Sorry.")
    async with talker(backend, tools=[book]).conversation() as chat:
        await say(chat, "Book it")
    assert "We are full." in seen(backend.requests[1])


@pytest.mark.looptime(False)
async def test_a_sync_tool_that_is_running_reports_its_result_too():
    release = threading.Event()

    def book(table: str) -> str:
        release.wait(10)
        return "booked"

    async with talker(ScriptedBackend(BOOK), tools=[book]).conversation() as chat:
        async with chat.say("Book it") as turn:
            async for event in turn:
                if isinstance(event, ToolStarted):
                    break
        release.set()
        assert (await anext(chat.events())).output == "booked"


@pytest.mark.looptime(False)
async def test_an_interrupted_turn_leaves_the_workspace_alone_and_says_so(tmp_path):
    backend = ScriptedBackend(Call("write_file", path="a.txt", text="new"), Turn("Saved it now.", seconds=60))
    agent = talker(backend, workspace=Workspace(tmp_path))
    async with agent.conversation(acknowledgement=None) as chat, chat.say("Write it") as turn:
        async for event in turn:
            if isinstance(event, TextDelta):
                break
    assert not (tmp_path / "a.txt").exists()
    assert "undone" in chat.history[-2].text
