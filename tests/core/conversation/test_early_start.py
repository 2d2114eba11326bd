import anyio
import pytest
from tests.core.conversation.helpers import HAND_OFF, Desk, dialogue, listen, say, talker
from tests.support import about, nap, notices, seen

from gearshift import Budget, tool
from gearshift.testing import Call, ScriptedBackend, Turn

pytestmark = pytest.mark.looptime


async def test_a_match_keeps_the_reads_and_the_reply_and_the_clock_starts_at_say():
    backend = ScriptedBackend(Call("nap", seconds=2), Turn("Dry.", first_token=0.2))
    agent = talker(backend, tools=[tool(nap, read_only=True)])
    async with agent.conversation(budget=Budget(seconds=1)) as chat:
        for _ in range(3):
            chat.partial("is it dry in lima")
            await anyio.sleep(1)
        assert chat.history == []
        turn, events = await listen(chat.say("Is it dry in Lima?"))
    assert (turn.text, turn.first_text, turn.result.status) == ("Dry.", about(0), "ok")
    assert "first_token" not in notices(events)
    assert dialogue(chat.history) == [("user", "Is it dry in Lima?"), ("assistant", "Dry.")]


async def test_the_deadline_counts_from_say():
    backend = ScriptedBackend(Turn("a b c d", seconds=60))
    async with talker(backend).conversation(budget=Budget(seconds=2)) as chat:
        chat.partial("go")
        await anyio.sleep(5)
        start, turn = anyio.current_time(), await say(chat, "go")
    assert (turn.result.status, anyio.current_time() - start) == ("deadline", about(2))


@pytest.mark.parametrize("final", ["Book table one.", "Book table one? No, don't."])
@pytest.mark.parametrize("call", [Call("book", table="t1"), Call("nap", seconds=0), HAND_OFF])
async def test_effects_approvals_hand_offs_and_lessons_wait_for_the_final_transcript(final, call):
    desk, happened, outcomes = Desk(), [], []

    async def approve(request):
        happened.append(request.name)
        return True

    class Policy:
        observe = staticmethod(outcomes.append)

        def route(self, context):
            return "fast"

    tools = [desk.book, tool(nap, read_only=True, approval=True)]
    backend = ScriptedBackend(call, then=Turn("Fine.", seconds=0.1))
    async with talker(backend, tools=tools, approve=approve, policy=Policy()).conversation() as chat:
        chat.partial("book table one")
        await anyio.sleep(3)
        assert not (desk.bookings or happened or chat.work or outcomes)
        await say(chat, final)
        await anyio.sleep(1)
    handed_off = [each for each in backend.requests if each.messages[-1].text == "Compare the fares."]
    assert len(desk.bookings + happened + handed_off) == (final == "Book table one.")
    assert len(outcomes) == 1 + len(handed_off)
    assert all(each.accepted for each in outcomes)


@pytest.mark.parametrize("change", ["words", "number", "age", "history"])
async def test_a_stale_guess_is_dropped(change):
    backend = ScriptedBackend("First reply.", "Guess.", "Fresh.")
    async with talker(backend).conversation() as chat:
        await say(chat, "Hello")
        chat.partial("send 1.5")
        await anyio.sleep(60 if change == "age" else 1)
        if change == "history":
            chat.interrupt(heard=5)
        turn = await say(chat, {"words": "send 1.5 more", "number": "send 15"}.get(change, "send 1.5"))
    assert turn.text == "Fresh."
    assert "Guess" not in seen(backend.requests[-1])


async def test_a_partial_heard_over_a_reply_starts_once_that_has_stopped():
    backend = ScriptedBackend(Turn("a b c d", seconds=9), Turn("Yes?", first_token=0.2))
    async with talker(backend).conversation() as chat:
        async with chat.say("Count"):
            await anyio.sleep(1)
            chat.partial("wait")
        await anyio.sleep(1)
        assert (await say(chat, "Wait!")).first_text == about(0)
