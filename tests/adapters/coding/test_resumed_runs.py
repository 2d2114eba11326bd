import itertools

import pytest
from tests.adapters.coding.helpers import fill, tree
from tests.core.journal.crashing import Memory
from tests.support import agent_of

from gearshift import ModelError
from gearshift.testing import Call, ScriptedBackend

READ = Call("read_file", path="f")
EDIT = Call("edit_file", path="f", old="bug", new="fix")
WRITE = Call("write_file", path="f", text="fix")


async def test_a_crash_at_any_write_leaves_each_change_made_once(workspace, root):
    turns = [READ, EDIT, Call("shell", command="echo line >> log"), "Done."]
    backend = ScriptedBackend(then=lambda request: turns[sum(each.role == "assistant" for each in request.messages)])
    agent = agent_of(backend, workspace=workspace, approve=lambda request: True)
    for writes in itertools.count(1):
        fill(root, {"f": "bug", "log": ""})
        journal = Memory()
        options = {"route": "standard", "check": workspace.check("grep fix f"), "run_id": "r", "journal": journal}
        if not await journal.crash(agent.run("Fix it.", **options), writes=writes):
            break
        result = await agent.run("Fix it.", **options)
        files = (root / "f").read_text(), (root / "log").read_text()
        assert (result.patch.count("+fix"), result.patch.count("+line")) == (1, 1)
        if result.status == "ok":
            assert files == ("fix", "line\n")
        else:
            assert "interrupted while applying" in result.reason and files in (("bug", ""), ("fix", "line\n"))
    assert writes > 4


@pytest.mark.parametrize(
    ("calls", "meanwhile", "status", "left"),
    [
        ([READ, WRITE], {"f": "mine"}, "partial", "mine"),
        ([EDIT], {"f": "mine"}, "partial", "mine"),
        ([Call("list_files"), READ, WRITE], {"other": "mine"}, "ok", "fix"),
    ],
)
async def test_files_changed_between_goes_are_not_overwritten(workspace, root, calls, meanwhile, status, left):
    fill(root, {"f": "bug"})
    down = ModelError("No.", fault="bad_request")
    agent = agent_of(ScriptedBackend(*calls, down, down, "Done."), workspace=workspace)
    options = {"route": "standard", "run_id": "r", "journal": Memory()}
    for _ in range(2):
        with pytest.raises(ModelError):
            await agent.run("Fix it.", **options)
        fill(root, meanwhile)
    result = await agent.run("Fix it.", **options)
    assert (result.status, (root / "f").read_text(), set(tree(root))) == (status, left, {"f", *meanwhile})
