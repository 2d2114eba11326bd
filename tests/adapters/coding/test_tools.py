import asyncio

import pytest
from tests.adapters.coding.helpers import fill, forked, tree, use
from tests.core.journal.crashing import Memory
from tests.support import agent_of, seen, tool_results

from gearshift import Budget, Limits, ModelError, Plan, Race, Step, ToolError
from gearshift.testing import Call, ScriptedBackend
from gearshift_adapters.coding import Workspace


@pytest.fixture(params=["fork", "real folder"])
def calling(request, root):
    """Makes calls in a run, one to a turn, and returns their results."""

    async def calling(*calls):
        workspace = Workspace(root, edit_format="tools")
        options = {"workspace": workspace} if request.param == "fork" else {"tools": workspace.tools}
        result = await agent_of(ScriptedBackend(*calls, "Done."), **options).run("Go.", route="standard")
        return [each.text.partition("\n[took")[0] for each in tool_results(result.messages)]

    return calling


async def test_a_long_file_comes_in_numbered_pages(calling, root):
    fill(root, {"f": "".join(f"line {n}\n" for n in range(1, 601))})
    first, rest = await calling(Call("read_file", path="f"), Call("read_file", path="f", first_line=501))
    assert first.endswith("500\tline 500\n[Lines 1 to 500 of 600. Go on with first_line=501.]")
    assert rest.startswith("501\tline 501\n") and rest.endswith("600\tline 600")


async def test_globs_pick_files_and_a_search_shows_context(calling, root):
    fill(root, {"a.py": "1\n2\nhit\n4\n5\n", "src/b.py": "", "src/deep/c.ts": "hit", "d.md": "hit"})
    assert await calling(
        Call("list_files", glob="*.{py,ts}"),
        Call("list_files", path="src", glob="deep/*"),
        Call("search", pattern="hit", glob="*.py", context=1),
    ) == ["a.py\nsrc/b.py\nsrc/deep/c.ts", "src/deep/c.ts", "a.py-2- 2\na.py:3: hit\na.py-4- 4"]


async def test_several_edits_are_made_all_or_none(calling, root):
    fill(root, {"a": "one", "b": "def f():\n    x = 1\n    return x\n"})
    good = [{"path": "a", "old": "one", "new": "two"}, {"path": "./a", "old": "two", "new": "three"}]
    bad = {"path": "b", "old": "  x = 1\n  return y", "new": ""}
    (failure,) = await calling(Call("edit_files", edits=[*good, bad]))
    assert "edit 3, of b" in failure and failure.endswith("at line 2:\n    x = 1\n    return x")
    assert (root / "a").read_text() == "one"
    await calling(Call("edit_files", edits=[*good, {"path": "b", "old": "1", "new": "2"}]))
    assert (root / "a").read_text() == "three" and "x = 2" in (root / "b").read_text()


async def test_files_folders_and_links_are_moved_and_deleted(calling, root):
    fill(root, {"pkg/a": "a", "pkg/sub/run": "r", "old/x": "", "kept": "k", ".git/config": ""})
    (root / "pkg/sub/run").chmod(0o755)
    (root / "link").symlink_to("kept")
    results = await calling(
        Call("move_file", path="pkg", to="src/pkg"),
        Call("move_file", path="src/pkg/a", to="kept"),
        Call("delete_file", path="old"),
        Call("delete_file", path="."),
        Call("delete_file", path="link"),
        Call("delete_file", path=".git/config"),
        Call("write_file", path="old", text="now a file"),
        Call("move_file", path="kept", to="../out"),
    )
    assert "exists already" in results[1] and "cannot be changed" in results[5] and "outside" in results[7]
    assert set(tree(root)) == {"src/pkg/a", "src/pkg/sub/run", "kept", "old", ".git/config"}
    assert (root / "src/pkg/sub/run").stat().st_mode & 0o100 and not (root / "pkg").exists()


async def test_an_edit_that_breaks_python_says_so(calling, root):
    fill(root, {"m.py": "x = 1\ny = 2\n"})
    broke, still = await calling(*(Call("edit_file", path="m.py", old=n, new=f"({n}") for n in "21"))
    assert "m.py now has a syntax error" in broke and "line 2: y = (2" in broke and "syntax" not in still


async def test_a_file_written_whole_keeps_its_line_endings_and_mark(calling, root):
    fill(root, {"f": b"\xef\xbb\xbfa\r\nb\r\n"})
    await calling(Call("write_file", path="f", text="a\nc\n"))
    assert (root / "f").read_bytes() == b"\xef\xbb\xbfa\r\nc\r\n"


async def test_a_fork_hides_what_is_excluded_and_shows_installed_packages(root):
    fill(root, {".gitignore": ".env", ".env": "KEY=1", "node_modules/p/index.js": "code"})
    async with forked(Workspace(root, exclude=[".env"])) as fork:
        assert await use(fork, "search", "code", "node_modules/p") == "node_modules/p/index.js:1: code"
        with pytest.raises(ToolError, match="does not exist"):
            await use(fork, "read_file", ".env")


async def test_the_projects_rules_and_map_reach_the_model(workspace, root):
    fill(root, {"CLAUDE.md": "\ufeffUse tabs.\r\n", "web/AGENTS.md": "Use pnpm.", "web/src/a": "", "webs": ""})
    fill(root, {".gitignore": "out/", "out/x": "", "db/AGENTS.md": "Never drop."})
    (root / "AGENTS.md").symlink_to("CLAUDE.md")
    reads = [Call("read_file", path=path) for path in ("webs", "./web/src/a", "web/src/a")]
    model = ScriptedBackend(*reads, "Done.")
    await agent_of(model, workspace=workspace).run("Look.", route="standard")
    system = model.requests[0].system
    assert ":\nUse tabs.\n" in system and "web/: src/, AGENTS.md" in system and "out/" not in system
    assert [seen(request).count("Use pnpm.") for request in model.requests] == [0, 0, 1, 1]
    assert "Never drop" not in seen(model.requests[3])
    assert model.requests[3].messages[:5] == model.requests[2].messages  # so prompt caches hold


def explorer(together=None):
    async def reply(request):
        if len(request.tools) > 4:
            return ModelError("It does not stand in for the standard model.", fault="bad_request")
        if found := tool_results(request.messages):
            return found[0].text.splitlines()[0]
        if together:
            await together.wait()
        return Call("search", pattern=request.messages[0].text.split()[-1])

    return ScriptedBackend(then=reply)


QUESTIONS = [Call("explore", question=f"Where is {name}") for name in ("one", "two")]


@pytest.mark.parametrize("route", ["standard", Race("standard", "planner")])
async def test_questions_go_to_the_fast_model_at_once_and_are_in_the_trace(workspace, root, route):
    fill(root, {"a": "old", "b": "two"})
    turns = [Call("write_file", path="a", text="one"), QUESTIONS, "Done."]
    standard, fast = ScriptedBackend(*turns), explorer(asyncio.Barrier(2))
    stalled = ScriptedBackend(then=lambda _: asyncio.Event().wait())
    agent = agent_of(standard, fast=fast, planner=stalled, workspace=workspace, limits=Limits(concurrent_tools=2))
    result = await agent.run("Go.", route=route, budget=Budget(seconds=60), check=lambda _: True)
    assert [each.text.splitlines()[0] for each in tool_results(result.messages)[1:]] == ["a:1: one", "b:1: two"]
    assert {tool.name for tool in fast.requests[0].tools} == {"read_file", "list_files", "search", "read_output"}
    assert result.cost.calls == 7 + len(stalled.requests) and result.trace.critical_path


async def test_a_resumed_run_does_not_pay_for_its_questions_again(workspace, root):
    fill(root, {"a": "one", "b": "two"})
    standard, fast = ScriptedBackend(QUESTIONS, ModelError("No.", fault="bad_request"), "Done."), explorer()
    agent = agent_of(standard, fast=fast, workspace=workspace)
    options = {"route": "standard", "run_id": "r", "journal": Memory()}
    with pytest.raises(ModelError):
        await agent.run("Go.", **options)
    asked = len(fast.requests)
    result = await agent.run("Go.", **options)
    assert [each.text[:8] for each in tool_results(result.messages)] == ["a:1: one", "b:1: two"]
    assert result.status == "ok" and len(fast.requests) == asked


async def test_a_tool_step_reads_a_file_whole_and_as_it_is(workspace, root):
    fill(root, {"f": "line\r\n" * 600})
    read = Step(id="read", tool="read_file", args={"path": "f"})
    write = Step(id="write", tool="write_file", args={"path": "g", "text": "${read}"})
    agent = agent_of(ScriptedBackend(then="Copied."), workspace=workspace)
    result = await agent.run("Copy.", plan=Plan(steps=[read, write]))
    assert (result.status, (root / "g").read_bytes()) == ("ok", b"line\r\n" * 600)


@pytest.mark.parametrize(("now", "status"), [("a\nb\n", "ok"), ("a\nc\n", "partial")])
async def test_a_journal_whose_reads_have_no_line_numbers_resumes(workspace, root, now, status):
    fill(root, {"f": "a\nb\n"})
    turns = (
        Call("read_file", path="f"),
        Call("write_file", path="f", text="new"),
        ModelError("No.", fault="bad_request"),
    )
    agent, journal = agent_of(ScriptedBackend(*turns, "Done."), workspace=workspace), Memory()
    with pytest.raises(ModelError):
        await agent.run("Go.", route="standard", run_id="r", journal=journal)
    numbered = dict(journal.entries)
    journal.entries = {key: entry.replace(r"1\ta\n2\tb", r"a\nb\n") for key, entry in numbered.items()}
    assert journal.entries != numbered

    fill(root, {"f": now})
    assert (await agent.run("Go.", route="standard", run_id="r", journal=journal)).status == status


async def test_line_numbers_that_were_read_are_not_written_back_by_mistake(calling, root):
    fill(root, {"f": "a\nb\nc\n"})
    numbered = Call("write_file", path="f", text="1\ta\n2\tB\n3\tc\n")
    table = Call("write_file", path="ids.tsv", text="1\tx\n2\ty\n")
    _, refusal, _ = await calling(Call("read_file", path="f"), numbered, table)
    assert "line numbers" in refusal and (root / "f").read_text() == "a\nb\nc\n" and (root / "ids.tsv").exists()
    await calling(Call("read_file", path="f"), numbered, numbered)
    assert (root / "f").read_text() == "1\ta\n2\tB\n3\tc\n"
