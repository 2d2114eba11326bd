"""A context that outgrows its window."""

from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tests.support import assert_valid_history, notices, seen, tool_results, watch

from gearshift import Ensemble, GearshiftError, Limits, Orchestrator, Result
from gearshift.backend import Usage
from gearshift.errors import ModelError
from gearshift.inference.compaction import compact
from gearshift.models.call import measure
from gearshift.testing import Call, ScriptedBackend
from gearshift.types.messages import Message, ToolCall, message_tokens

TALK = [Message(role, f"{n} " + "word " * 200) for n in range(20) for role in ("user", "assistant")]


async def read(size: int) -> str:
    """Some text."""
    return "x" * size


def size(request):
    return measure(request.system, request.messages, request.tools).tokens


def rewrites(requests):
    """How often a request did not extend the one before."""
    return sum(b.messages[: len(a.messages)] != a.messages for a, b in pairwise(requests))


async def test_a_long_tool_loop_is_compacted_in_a_few_big_steps():
    backend = ScriptedBackend(*([Call("read", size=400 + n), Call("read", size=n)] for n in range(60)), "Done.")
    agent = Orchestrator(standard=backend.model(window=4000), tools=[read], limits=Limits(turns=99), instructions="Hi.")
    result, events = await watch(agent, "Read it all.", plan=False)
    assert (result.output, len(tool_results(result.messages))) == ("Done.", 120)
    assert 1 <= rewrites(backend.requests) == notices(events).count("compacted") <= 8
    for request in backend.requests:
        assert_valid_history(request.messages)
        assert request.system.startswith("Hi.") and request.messages[0].text == "Read it all."
        assert size(request) <= 3000
    assert "earlier messages are left out" in seen(backend.requests[-1])
    assert "you called read" in seen(backend.requests[-1])


@pytest.mark.parametrize("window", [4000, None], ids=["stated", "learned from the provider"])
async def test_a_conversation_keeps_its_prefix_from_run_to_run(window):
    served = []

    def serve(request):
        if size(request) > 4000:
            raise ModelError("too long", fault="window")
        served.append(request)
        return "word " * 100

    backend, history = ScriptedBackend(then=serve), TALK
    agent = Orchestrator(standard=backend.model(window=window))
    for turn in range(20):
        result = await agent.run(f"Question {turn}?", history=history, plan=False)
        assert result.messages[: len(history)] == list(history)
        assert served[-1].messages[-1].text == f"Question {turn}?"
        history = Result.model_validate_json(result.model_dump_json()).messages
    assert 1 <= rewrites(served) <= 3
    assert len(backend.requests) - len(served) <= (0 if window else 3)


async def test_it_moves_to_a_larger_model_while_the_reply_still_has_room():
    small, large = ScriptedBackend(Call("read", size=14_000)), ScriptedBackend("Done.")
    agent = Orchestrator(fast=small.model("small", window=4000), standard=large.model(window=9000), tools=[read])
    result, events = await watch(agent, "Read.", route="fast", plan=False)
    assert (result.output, notices(events)) == ("Done.", ["window"])
    assert "x" * 14_000 in seen(large.requests[0])


async def test_one_result_larger_than_the_window_loses_its_middle():
    backend = ScriptedBackend(Call("read", size=25_000), "Done.")
    result, events = await watch(Orchestrator(standard=backend.model(window=2000), tools=[read]), "Read.", plan=False)
    assert "characters left out" in backend.requests[1].messages[-1].text
    assert (len(tool_results(result.messages)[0].text), notices(events)) == (25_000, ["compacted"])


@pytest.mark.parametrize("window", [1000, None])
async def test_the_task_itself_is_never_cut(window):
    backend = ScriptedBackend(then=ModelError("the context window is too small", fault="window"))
    with pytest.raises(GearshiftError, match="window"):
        await Orchestrator(standard=backend.model(window=window)).run("word " * 2000, plan=False)
    assert all(request.messages[-1].text == "word " * 2000 for request in backend.requests)


@pytest.mark.parametrize(("reported", "expected"), [(2048, ["truncated"]), (8000, [])])
async def test_a_server_that_read_far_less_than_was_sent_is_reported(reported, expected):
    class Counting(ScriptedBackend):
        async def stream(self, request, reply):
            reply.usage = Usage(input=reported, output=1)
            await super().stream(request, reply)

    _, events = await watch(Orchestrator(standard=Counting("ok").model()), "Go on.", history=TALK, plan=False)
    assert notices(events) == expected


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(-1, 3), st.integers(1, 6000)), max_size=25), st.integers(300, 4000))
def test_any_history_ends_up_valid_and_within_its_room(turns, room):
    task = Message("user", "The task.")
    messages = [task]
    for number, (count, length) in enumerate(turns):
        calls = tuple(ToolCall(f"{number}.{n}", "read") for n in range(count))
        if count < 0:
            messages.append(task := Message("user", f"Task {number}."))
        else:
            messages.append(Message("assistant", "雨" * (length % 300), calls=calls))
            messages += [Message("tool", "x" * length, call_id=call.id) for call in calls]
    short = compact(messages, room)
    assert_valid_history(short.messages)
    assert task in short.messages
    assert message_tokens(short.messages) <= room
    assert short.messages == messages or "left out" in "".join(message.text for message in short.messages)


@pytest.mark.looptime
async def test_it_is_compacted_for_a_smaller_model_when_the_larger_is_down():
    small, large = ScriptedBackend(ModelError("oops"), "Done."), ScriptedBackend(then=ModelError("down"))
    agent = Orchestrator(fast=small.model("small", window=4000), standard=large.model("large", window=90_000))
    result, events = await watch(agent, "Go on.", history=TALK, route="standard")
    assert (result.output, len(large.requests), "compacted" in notices(events)) == ("Done.", 3, True)
    assert size(small.requests[0]) <= 3000


@pytest.mark.parametrize("task", ["Go on.", "word " * 5000], ids=["the smaller fails too", "the task cannot fit"])
async def test_the_larger_models_failure_is_the_one_reported(task):
    small, large = (ScriptedBackend(then=ModelError("no", fault=fault)) for fault in ("refused", "auth"))
    agent = Orchestrator(fast=small.model("small", window=4000), standard=large.model("large", window=90_000))
    with pytest.raises(ModelError) as caught:
        await agent.run(task, history=TALK, route="standard")
    assert (caught.value.fault, len(large.requests)) == ("auth", 1)


async def test_drafts_are_distilled_after_a_long_history():
    backend = ScriptedBackend(then=lambda request: f"Thought {len(backend.requests)}.")
    agent = Orchestrator(standard=backend.model(window=4000))
    result, events = await watch(agent, "Go on.", history=TALK, route=Ensemble(drafts=2))
    (distilling,) = (request for request in backend.requests if request.purpose == "distill")
    assert result.status == "ok" and "distill_failed" not in notices(events) and "Draft 2" in seen(distilling)
