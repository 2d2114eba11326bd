"""Events, and the promise that a `TextDelta` is never withdrawn."""

import itertools

import anyio
import pytest
from tests.support import about, agent_of, by_step, nap, only, seen, spoken, watch

from gearshift import Cascade, ModelError, Plan, Step
from gearshift.events import DraftDelta, DraftDropped, TextDelta, ToolFinished
from gearshift.testing import Call, ScriptedBackend, Turn

pytestmark = pytest.mark.looptime


async def test_events_come_in_the_order_of_the_work():
    agent = agent_of(ScriptedBackend(Call("nap", seconds=2), "All done."), tools=[nap])
    _, events = await watch(agent, "go", route="standard", plan=Plan([Step(id="a", task="Nap.")]))
    kinds = [kind.__name__ for kind, _ in itertools.groupby(map(type, events))]
    assert kinds == ["StepPlanned", "StepRouted", "ToolStarted", "ToolFinished", "TextDelta", "StepFinished"]
    [finished] = only(ToolFinished, events)
    assert (finished.step_id, finished.output, finished.seconds) == ("a", "slept 2", about(2))


@pytest.mark.parametrize(("check", "times"), [(None, [0, 1, 2]), (lambda answer: True, [3])])
async def test_text_is_live_unless_it_must_be_checked_first(check, times):
    async with agent_of(ScriptedBackend(Turn("one two three", seconds=3))) as agent:
        began = anyio.current_time()
        async with agent.stream("go", route="standard", check=check) as run:
            heard = [(e.text, anyio.current_time() - began) async for e in run if isinstance(e, TextDelta)]
    assert "".join(text for text, _ in heard) == "one two three"
    assert [time for _, time in heard] == about(times)


async def test_a_rejected_answer_is_only_ever_a_draft():
    agent = agent_of(ScriptedBackend("right"), fast=ScriptedBackend("wrong"))
    _, events = await watch(agent, "go", route=Cascade("fast", "standard"), check=lambda answer: answer == "right")
    wrong, right = only(DraftDelta, events)
    assert [each.draft for each in only(DraftDropped, events)] == [wrong.draft] != [right.draft]
    assert spoken(events) == "right"


async def test_nothing_is_said_when_no_answer_is_accepted():
    result, events = await watch(agent_of(ScriptedBackend("wrong")), "go", route="fast", check=lambda answer: False)
    assert (result.output, spoken(events)) == ("wrong", "")


async def test_only_the_last_step_of_a_plan_speaks():
    agent = agent_of(ScriptedBackend(then=by_step(a="notes", b="more notes", answer="the answer")))
    plan = Plan([Step(id="a", task="x"), Step(id="b", task="y")])
    _, events = await watch(agent, "go", route="standard", plan=plan)
    assert spoken(events) == "the answer"
    assert {event.step_id for event in only(DraftDelta, events)} == {"a", "b"}


@pytest.mark.parametrize("second_try", ["is 40.", "Your balance is 40."])
async def test_a_broken_stream_goes_on_from_what_was_said(second_try):
    model = ScriptedBackend(Turn("Your balance ", finish=None), second_try)
    result, events = await watch(agent_of(model), "go", route="standard")
    assert spoken(events) == result.output == "Your balance is 40."
    assert "Your balance " in seen(model.requests[1])


async def test_a_broken_stream_that_nobody_heard_starts_over():
    model = ScriptedBackend(Turn("Your bal", error=ModelError("reset", fault="connection")), "It is 40.")
    assert (await agent_of(model).run("go", route="standard")).output == "It is 40."


@pytest.mark.parametrize("wrapper", ["{}", "```json\n{}\n```", "<tool_call>{}</tool_call>"])
async def test_a_tool_call_written_as_text_is_neither_run_nor_said(wrapper):
    written = wrapper.format('{"name": "nap", "parameters": {"seconds": 1}}')
    result, events = await watch(agent_of(ScriptedBackend(written, "Done."), tools=[nap]), "go", route="standard")
    assert (result.output, spoken(events), result.effects) == ("Done.", "Done.", [])
