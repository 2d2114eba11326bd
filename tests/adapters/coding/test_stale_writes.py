"""Two steps of a plan read one file. The first changes it, and then the second writes from what it read."""

import asyncio

import pytest
from tests.adapters.coding.helpers import fill
from tests.documents import PNG
from tests.support import agent_of, tool_results

from gearshift import Cascade, Context, Orchestrator, Plan, Single, Step
from gearshift.testing import Call, ScriptedBackend

OLD = "a\n-\n-\nb\n"
READ = Call("read_file", path="f")


def save(text: str, context: Context, picture: bool = False):
    """A tool of the user's own."""
    (context.workspace.root / "f").write_text(text)
    return ["Saved.", PNG] if picture else "Saved."


WAYS = {
    "write_file": lambda text: Call("write_file", path="f", text=text),
    "shell": lambda text: Call("shell", command=f"printf %s '{text}' > f"),
    "own tool": lambda text: Call("save", text=text),
}


async def both(workspace, *second, first=None, look=READ, routes=("standard", "standard"), forks=True):
    """Returns the result, and what the second step was last told."""
    read, written, told = asyncio.Barrier(2), asyncio.Event(), []

    async def reply(request):
        results = tool_results(request.messages)
        if request.step_id not in ("first", "second"):
            return "Both."
        if not results:
            return look
        if len(results) == 1:
            await read.wait()
        if request.step_id == "first":
            return written.set() or "Done." if len(results) > 1 else first or WAYS["write_file"]("A\n-\n-\nb\n")
        await written.wait()
        told.append(results[-1].text)
        return [*second, "Done."][len(results) - 1]

    options = {"workspace": workspace, "tools": [save]} if forks else {"tools": workspace.tools}
    agent = agent_of(ScriptedBackend(then=reply), approve=lambda _: True, **options)
    steps = [Step(id=name, task="Edit.", route=route) for name, route in zip(("first", "second"), routes, strict=True)]
    last = Step(id="last", task="Sum up.", needs=["first", "second"], route="standard")
    return await agent.run("Edit.", plan=Plan(steps=[*steps, last])), told[-1]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("look", [READ, Call("shell", command="cat f")], ids=["read_file", "cat"])
async def test_a_stale_write_to_other_lines_is_merged(workspace, root, way, look):
    fill(root, {"f": OLD})
    result, told = await both(workspace, WAYS[way]("a\n-\n-\nB\n"), look=look)
    assert result.status == "ok" and (root / "f").read_text() == "A\n-\n-\nB\n" and "merged" in told


@pytest.mark.parametrize(
    "call",
    [*(way("X\n-\n-\nb\n") for way in WAYS.values()), Call("delete_file", path="f"), Call("shell", command="rm f")],
)
async def test_a_stale_write_to_the_same_lines_is_refused(workspace, root, call):
    fill(root, {"f": OLD})
    _, told = await both(workspace, call)
    assert (root / "f").read_text() == "A\n-\n-\nb\n" and "has changed since you last saw it" in told


@pytest.mark.parametrize(("last_line", "left"), [(None, "X"), (4, "A")])
async def test_only_reading_what_changed_allows_the_write(workspace, root, last_line, left):
    fill(root, {"f": OLD})
    again = Call("read_file", path="f", first_line=last_line or 1, last_line=last_line)
    await both(workspace, again, WAYS["write_file"]("X\n-\n-\nb\n"))
    assert (root / "f").read_text() == f"{left}\n-\n-\nb\n"


async def test_a_tools_picture_stays_beside_the_word_of_a_merge(workspace, root):
    fill(root, {"f": OLD})
    _, told = await both(workspace, Call("save", text="a\n-\n-\nB\n", picture=True))
    assert "merged" in told and "Saved.\n[image 1]" in told


async def test_an_edit_does_not_make_a_stale_view_fresh(workspace, root):
    fill(root, {"f": OLD})
    await both(workspace, Call("edit_file", path="f", old="b", new="B"), WAYS["write_file"]("a\n-\n-\nB\n"))
    assert (root / "f").read_text() == "A\n-\n-\nB\n"


async def test_a_file_that_was_moved_is_not_brought_back(workspace, root):
    fill(root, {"f": OLD})
    _, told = await both(workspace, WAYS["write_file"]("B\n"), first=Call("move_file", path="f", to="g"))
    assert [path.name for path in root.iterdir()] == ["g"] and "has changed" in told


@pytest.mark.parametrize("options", [{"forks": False}, {"routes": (Cascade("standard", "standard"), "standard")}])
async def test_it_holds_in_the_real_folder_and_across_forks(workspace, root, options):
    fill(root, {"f": OLD})
    await both(workspace, WAYS["write_file"]("a\n-\n-\nB\n"), **options)
    assert (root / "f").read_text() == "A\n-\n-\nB\n"


async def test_tool_steps_that_write_from_one_read_both_land(workspace, root):
    fill(root, {"f": OLD})
    writes = [
        Step(id=name, tool="write_file", args={"path": "f", "text": text}, needs=["read"])
        for name, text in {"one": "A\n-\n-\nb\n", "two": "a\n-\n-\nB\n"}.items()
    ]
    plan = Plan(steps=[Step(id="read", tool="read_file", args={"path": "f"}), *writes])
    await agent_of(ScriptedBackend("Both."), workspace=workspace).run("Edit.", plan=plan)
    assert (root / "f").read_text() == "A\n-\n-\nB\n"


async def test_one_step_may_overwrite_its_own_work_in_any_way(workspace, root):
    fill(root, {"f": OLD})
    calls = [READ, *(way(f"{name} {turn}\n") for turn in (1, 2) for name, way in WAYS.items())]
    agent = agent_of(ScriptedBackend(*calls, "Done."), workspace=workspace, tools=[save], approve=lambda _: True)
    result = await agent.run("Edit.", route="standard")
    assert (root / "f").read_text() == "own tool 2\n" and "last saw" not in str(result.messages)


async def test_a_guessed_read_that_is_not_used_does_not_make_a_stale_view_fresh(workspace, root):
    fill(root, {"f": OLD})
    guessed = asyncio.Event()

    class Watcher:
        async def tool_call(self, call, next):
            result = await next(call)
            if "mine" in result:
                guessed.set()
            return result

    def guess(request):
        if len(tool_results(request.messages)) != 1:
            return "No guess."
        fill(root, {"f": "mine\n"})
        return READ

    async def work(request):
        if (turn := len(tool_results(request.messages))) == 1:
            await asyncio.wait_for(guessed.wait(), 20)
        return [READ, WAYS["write_file"]("X\n"), "Done."][turn]

    fast, standard = ScriptedBackend(then=guess).model("a"), ScriptedBackend(then=work).model("b")
    agent = Orchestrator(fast=fast, standard=standard, tools=workspace.tools, hooks=[Watcher()])
    result = await agent.run("Edit.", route=Single("standard", lookahead="fast"))
    assert (root / "f").read_text() == "mine\n" and "has changed" in tool_results(result.messages)[-1].text
