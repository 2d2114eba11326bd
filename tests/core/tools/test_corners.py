"""Where drafts, forks, background jobs and cancellation meet."""

import threading
import time

import anyio
import pytest
from tests.support import about, agent_of, assert_valid_history, nap, seen, tool_results

from gearshift import Budget, Cascade, Context, Ensemble, Race, tool
from gearshift.testing import Call, ScriptedBackend, Turn

pytestmark = pytest.mark.looptime


class Notes:
    """A workspace that is one list of lines."""

    def __init__(self, parent=None, release=None):
        self.parent, self.release = parent, release
        self.lines = list(parent.lines) if parent else []
        self.tools = [tool(self.note), tool(self.note_slowly, timeout=0.05)]

    async def note(self, line: str):
        self.lines.append(line)

    def note_slowly(self):
        self.lines.append("first half")
        self.release()
        self.lines.append("second half")

    def fork(self):
        return Notes(self, self.release)

    def commit(self):
        self.parent.lines = list(self.lines)

    def discard(self):
        pass


def then_repeat_result(*calls):
    def reply(request):
        results = tool_results(request.messages)
        return calls[len(results)] if len(results) < len(calls) else results[-1].text

    return ScriptedBackend(then=reply)


async def is_right(answer):
    return answer != "wrong"


async def test_a_read_from_before_an_effect_is_not_shared_after_it():
    door = ["shut"]

    @tool(read_only=True)
    async def look():
        return door[-1]

    async def push():
        door.append("open")

    fast = ScriptedBackend(Call("look"), Call("push"), "wrong")
    agent = agent_of(then_repeat_result(Call("look")), fast=fast, tools=[look, push])
    result = await agent.run("go", route=Race(Cascade("fast", Race("standard", "standard"))), check=is_right)
    assert result.output == "open"


async def test_drafts_do_not_share_a_read_that_can_see_their_forks():
    @tool(read_only=True)
    async def recite(context: Context[None]):
        return context.workspace.lines[0]

    fast, standard = (then_repeat_result(Call("note", line=line), Call("recite")) for line in "ab")
    agent = agent_of(standard, fast=fast, tools=[recite], workspace=Notes())
    assert (await agent.run("go", route=Race("fast", "standard", agree=2))).status == "check_failed"
    assert [backend.requests[2].messages[-1].text for backend in (fast, standard)] == ["a", "b"]


async def test_a_rung_hears_that_edits_were_undone_and_nothing_of_a_rivals():
    fast = ScriptedBackend(Call("note", line="mine"), Turn("wrong", first_token=1))
    rival = ScriptedBackend(Call("note", line="theirs"), Turn("late", first_token=2))
    standard = ScriptedBackend("right")
    agent = agent_of(standard, fast=fast, planner=rival, workspace=Notes())
    await agent.run("go", route=Race(Cascade("fast", "standard"), "planner"), check=is_right)
    assert "theirs" not in seen(standard.requests[0])
    assert "undone" in seen(standard.requests[0])


async def test_a_rung_hears_which_effects_failed():
    async def send():
        raise OSError("no route")

    standard = ScriptedBackend("right")
    agent = agent_of(standard, fast=ScriptedBackend(Call("send"), "wrong"), tools=[send])
    await agent.run("go", route=Cascade("fast", "standard"), check=is_right)
    assert "send({}) failed: OSError: no route" in seen(standard.requests[0])


@pytest.mark.looptime(False)
@pytest.mark.parametrize("route", ["standard", Race("standard"), Cascade("standard", "fast")], ids=str)
async def test_a_fork_is_not_committed_while_an_abandoned_thread_is_changing_it(route):
    notes = Notes(release=lambda: time.sleep(0.3))
    result = await agent_of(ScriptedBackend(Call("note_slowly"), "done"), workspace=notes).run("go", route=route)
    assert (result.status, notes.lines) == ("ok", ["first half", "second half"])


@pytest.mark.looptime(False)
async def test_a_thread_that_outlasts_the_deadline_leaves_the_workspace_untouched():
    release = threading.Event()
    notes = Notes(release=lambda: release.wait(30))
    agent = agent_of(ScriptedBackend(Call("note_slowly"), "done"), workspace=notes)
    result = await agent.run("go", route="standard", budget=Budget(seconds=1))
    release.set()
    assert (result.status, result.output, notes.lines) == ("deadline", "done", [])


async def test_a_commit_does_not_wait_past_the_deadline_for_another_runs_exclusive_call():
    def reply(request):
        if request.messages[0].text == "quick":
            return Turn("done", first_token=2)
        return "done" if tool_results(request.messages) else Turn(calls=[Call("nap", seconds=60)], first_token=1)

    agent = agent_of(ScriptedBackend(then=reply), tools=[tool(nap, exclusive=True)], workspace=Notes())
    async with agent.stream("slow", route="standard"):
        result = await agent.run("quick", route="standard", budget=Budget(seconds=10))
    assert (result.status, result.timing.wall) == ("deadline", about(10))


@pytest.mark.parametrize(("seconds", "told"), [(20, "slept 20"), (90, "may have taken effect")])
async def test_the_history_says_how_a_background_job_ended_when_the_run_is_cut_short(seconds, told):
    backend = ScriptedBackend(Call("nap", seconds=seconds), Turn("a b c d e f g h i j", seconds=50))
    agent = agent_of(backend, tools=[tool(nap, background=True)])
    result = await agent.run("go", route="standard", budget=Budget(seconds=30))
    assert told in result.messages[-1].text
    assert_valid_history(result.messages)


async def test_a_tool_that_raises_while_being_stopped_may_have_taken_effect():
    @tool(timeout=1)
    async def pay():
        try:
            await anyio.sleep(5)
        finally:
            raise OSError("connection closed")

    result = await agent_of(ScriptedBackend(Call("pay"), "done"), tools=[pay]).run("go")
    assert result.effects[0].status == "unknown"
    assert "may have taken effect" in tool_results(result.messages)[0].text


async def test_the_wait_for_a_background_call_begins_after_its_approval():
    async def approve(call):
        await anyio.sleep(60)
        return True

    tools = [tool(nap, background=True, approval=True)]
    agent = agent_of(ScriptedBackend(Call("nap", seconds=0.1), then="done"), tools=tools, approve=approve)
    assert tool_results((await agent.run("go")).messages)[0].text.startswith("slept")


async def test_a_draft_that_goes_on_alone_is_no_longer_cut_short():
    def reply(request):
        return "word " * 100 if tool_results(request.messages) else Call("nap", seconds=1)

    agent = agent_of(ScriptedBackend(then=reply), tools=[nap])
    assert (await agent.run("go", route=Ensemble(drafts=3, draft_tokens=20))).status == "ok"
