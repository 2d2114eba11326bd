import itertools
import re

import anyio
import pytest
from tests.support import about, agent_of, nap, notices, seen, spoken, tool_results, watch

from gearshift import Cascade, Limits, Verdict, tool
from gearshift.testing import Call, ScriptedBackend, Turn

pytestmark = pytest.mark.looptime


@tool(read_only=True)
async def dump(size: int):
    return "HEAD" + "x" * (size // 2) + "NEEDLE" + "x" * (size // 2) + "TAIL"


@tool(read_only=True)
async def grep(pattern: str):
    return "no match"


async def test_a_huge_result_keeps_its_head_and_tail_and_the_rest_can_be_fetched():
    def fetch(request):
        assert "read_output" in [spec.name for spec in request.tools]
        return Call("read_output", call_id=re.search(r'call_id="(\w+)"', seen(request))[1], start=1_000_000)

    result = await agent_of(ScriptedBackend(Call("dump", size=2_000_000), fetch, "done"), tools=[dump]).run("go")
    capped, fetched = (message.text for message in tool_results(result.messages))
    assert (capped[:4], capped[-4:], "NEEDLE" in capped) == ("HEAD", "TAIL", False)
    assert "NEEDLE" in fetched
    assert max(len(capped), len(fetched)) < Limits().tool_output + 200


async def test_a_turn_has_a_cap_of_its_own_which_spares_short_results():
    calls = [*(Call("dump", size=29_000 + n) for n in range(30)), Call("dump", size=2_000)]
    results = tool_results((await agent_of(ScriptedBackend(calls, "done"), tools=[dump]).run("go")).messages)
    assert sum(len(message.text) for message in results) < Limits().turn_output + 200 * len(calls)
    assert "NEEDLE" in results[-1].text


@pytest.mark.parametrize("patterns", ["a", "ab"])
async def test_a_loop_is_warned_then_escalated_then_stopped_with_a_reason(patterns):
    def circle(request):
        return Call("grep", pattern=patterns[len(tool_results(request.messages)) % len(patterns)])

    fast, standard = ScriptedBackend(then=circle), ScriptedBackend(then=circle)
    agent = agent_of(standard, fast=fast, tools=[grep])
    result, events = await watch(agent, "go", route=Cascade("fast", "standard"))
    assert notices(events) == ["loop", "escalation", "loop"]
    assert "repeating" in seen(fast.requests[len(patterns) + 2])
    assert (result.status, "repeating" in result.reason) == ("limit", True)
    assert len(fast.requests) == len(patterns) + 4


async def test_polling_and_test_edit_test_are_not_loops():
    ticks = itertools.count()

    @tool(read_only=True)
    async def progress():
        return next(ticks)

    script = [Call("progress")] * 8
    for number in range(6):
        script += [Call("grep", pattern="tests"), Call("dump", size=number)]
    result, events = await watch(agent_of(ScriptedBackend(*script, "done"), tools=[progress, grep, dump]), "go")
    assert (result.output, notices(events)) == ("done", [])


async def test_slow_polling_is_never_stopped_but_turns_are_capped():
    agent = agent_of(ScriptedBackend(then=Call("nap", seconds=5)), tools=[nap], limits=Limits(turns=12))
    result = await agent.run("go", route="standard")
    assert (result.status, len(tool_results(result.messages))) == ("limit", 12)


async def refuse_slowly(request):
    await anyio.sleep(1)
    return Verdict(False, "not on Fridays")


@pytest.mark.parametrize(
    ("approve", "heard"),
    [
        (lambda request: request.arguments == {"paths": ["a"], "force": False}, "deleted"),
        (refuse_slowly, "not on Fridays"),
        (lambda request: "ask Ann first", "ask Ann first"),
        (lambda request: None, "did not approve"),
        (lambda request: 1 / 0, "ZeroDivisionError"),
        (None, "needs approval"),
    ],
)
async def test_only_a_clear_yes_lets_a_call_run(approve, heard):
    @tool(approval=True)
    async def delete(paths: list[str], force: bool = False):
        return "deleted"

    agent = agent_of(ScriptedBackend(Call("delete", paths='["a"]'), "done"), tools=[delete], approve=approve)
    result = await agent.run("go")
    assert heard in tool_results(result.messages)[0].text
    assert result.effects[0].status == ("done" if heard == "deleted" else "not_started")
    assert result.timing.waiting == about(1 if approve is refuse_slowly else 0)


async def test_remarks_before_tool_calls_are_set_apart_and_do_not_prevent_escalation():
    def stubborn(request):
        return Turn("Looking.", calls=[Call("grep", pattern="a")])

    agent = agent_of(
        ScriptedBackend("Found it."),
        fast=ScriptedBackend(then=stubborn),
        tools=[grep],
        policy=lambda context: "standard" if context.attempt else "fast",
    )
    _, events = await watch(agent, "go")
    assert spoken(events).endswith("Looking.\n\nLooking.\n\nFound it.")


async def test_the_last_turn_is_kept_for_an_answer():
    def reply(request):
        return "done" if "final answer" in request.messages[-1].text else Call("dump", size=len(request.messages))

    result = await agent_of(ScriptedBackend(then=reply), tools=[dump], limits=Limits(turns=4)).run("go")
    assert (result.status, len(tool_results(result.messages))) == ("ok", 3)
