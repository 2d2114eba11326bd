import pytest
from tests.core.conversation.helpers import Desk, dialogue, listen, say, talker
from tests.support import only

from gearshift import PreparedReply, Result
from gearshift.events import Sentence
from gearshift.testing import ScriptedBackend

pytestmark = pytest.mark.looptime
REPLIES = {
    ("hello", "good morning"): PreparedReply("Hi! How can I help?", payload=b"audio"),
    "When do you open?": "At nine.",
    "yes": "Glad to hear it.",
    "thanks": "You're welcome.",
    "दिन": "Day.",
    "hey": PreparedReply("Hey.", match=lambda text: text.lower().startswith("hey")),
}


async def test_a_match_calls_no_model_and_is_a_turn_like_any_other():
    async with talker(ScriptedBackend()).conversation(replies=REPLIES) as chat:
        for text in ("hello", " HELLO!! ", "Good-morning…"):
            chat.partial(text)
            turn, events = await listen(chat.say(text))
            assert turn.prepared.payload == b"audio"
            assert [each.text for each in only(Sentence, events)] == ["Hi!", "How can I help?"]
        chat.interrupt(heard=3)
    assert dialogue(chat.history)[-2:] == [("user", "Good-morning…"), ("assistant", "Hi!")]
    assert Result.model_validate_json(turn.result.model_dump_json()).cost.calls == 0
    turn.result.feedback(correct=True)


@pytest.mark.parametrize(
    ("before", "text", "prepared"),
    [
        (None, "Yes", True),
        (None, "Hey there", True),
        (None, "Hello, is it raining?", False),
        (None, "Hey, is it raining?", False),
        (None, "hey is it raining", False),
        (None, "hey there what time is it", False),
        (None, "दान", False),
        ("Shall I book it?", "Good morning!", True),
        ("It is booked. Is there anything else I can help you with?", "Thanks", True),
        ("Hello! Can I help you?", "Thanks", True),
        ("It is booked. Anything else?", "Yes", False),
        ("Shall I cancel anything else?", "Thanks", False),
        ("Shall I book it?", "Yes.", False),
        ("I could book seven o'clock.", "Yes.", False),
        ("Is seven good? It is the last table.", "Thanks", False),
        ("How about seven?", "Thanks", False),
        ("要预订吗？", "Thanks", False),
        ("Shall I book it?", "when do you open", True),
        ("It is booked.", "Thanks", True),
    ],
)
async def test_what_may_mean_more_goes_to_the_model(before, text, prepared):
    async with talker(ScriptedBackend(then=before or "Model.")).conversation(replies=REPLIES) as chat:
        if before:
            await say(chat, "A table for two")
        assert bool((await say(chat, text)).prepared) == prepared


async def test_replies_are_written_once_at_warm_up_without_tools():
    async def speak(text):
        return text.encode()

    backend = ScriptedBackend("Welcome.")
    agent = talker(backend, tools=[Desk().book])
    for _ in range(2):
        async with agent.conversation(replies={"hello": PreparedReply(payload=speak)}) as chat:
            assert [request.tools for request in backend.requests] == [()]
            turn = await say(chat, "Hello")
        assert (turn.text, turn.prepared.payload) == ("Welcome.", b"Welcome.")


async def test_a_payload_played_without_reading_events_counts_as_heard():
    async with talker(ScriptedBackend()).conversation(replies=REPLIES) as chat, chat.say("hello") as turn:
        assert turn.prepared.payload == b"audio"
    assert (turn.interrupted, chat.history[-1].text) == (False, "Hi! How can I help?")
