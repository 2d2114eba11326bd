import asyncio

import pytest
from tests.adapters.coding.helpers import fill, is_dead, tree, until
from tests.support import agent_of, tool_results

from gearshift import Budget, Cascade, ConfigError, Limits, Plan, Race, Step
from gearshift.testing import Call, ScriptedBackend
from gearshift_adapters.coding import Workspace


def writer(text):
    return ScriptedBackend(Call("write_file", path="f", text=text), "Done.")


async def test_candidates_are_tested_at_once_and_only_the_winner_lands(workspace, root, tmp_path):
    fill(root, {"f": "bug"})
    loser = ScriptedBackend([Call("write_file", path=name, text="wrong") for name in ("f", "litter")], "Done.")
    meet = f"cd {tmp_path}; touch $name; until [ -e right -a -e wrong ]; do sleep 0.01; done"
    check = workspace.check(f"name=$(cat f); [ $name != bug ] || exit 1; {meet}; [ $name = right ]", timeout=20)
    agent = agent_of(writer("right"), fast=loser, workspace=workspace)
    result = await agent.run("Fix it.", route=Race("fast", "standard"), check=check)
    assert result.status == "ok" and "+right" in result.patch
    assert list(tree(root)) == ["f"] and (root / "f").read_text() == "right"


async def test_a_failed_race_leaves_the_folder_and_keeps_a_patch(workspace, root):
    agent = agent_of(writer("wrong"), fast=writer("wrong"), workspace=workspace)
    result = await agent.run("Fix it.", route=Race("fast", "standard"), check=workspace.check("echo no; false"))
    assert result.status == "check_failed" and result.reason.endswith("\nno") and "+wrong" in result.patch
    assert not tree(root)


async def test_an_interrupted_race_leaves_the_folder_and_no_process(workspace, root, tmp_path):
    agent = agent_of(writer("b"), fast=writer("a"), workspace=workspace)
    check = workspace.check(f"[ -e f ] || exit 1; echo $$ >> {tmp_path}/pids; touch {tmp_path}/$(cat f); sleep 600")
    task = asyncio.create_task(agent.run("Fix it.", route=Race("fast", "standard"), check=check))
    await until(lambda: (tmp_path / "a").exists() and (tmp_path / "b").exists())
    task.cancel()
    await until(lambda: task.done() and all(map(is_dead, (tmp_path / "pids").read_text().split())))
    assert not tree(root)


def stalls_after(text, path="f"):
    """A model that makes its edit, and never answers."""

    async def stall(request):
        await asyncio.Event().wait()

    return ScriptedBackend(Call("write_file", path=path, text=text), stall)


@pytest.mark.parametrize("kind", [Race, Cascade])
@pytest.mark.parametrize("ending", ["deadline", "cancel"])
async def test_a_run_that_is_cut_short_keeps_the_edit_that_was_not_rejected(workspace, root, kind, ending):
    fast, standard = writer("wrong"), stalls_after("right")
    agent = agent_of(standard, fast=fast, workspace=workspace, limits=Limits(hedges=0))
    judged = []
    options = {"route": kind("fast", "standard"), "check": lambda _: bool(judged.append(1))}
    async with agent.stream("Fix it.", budget=Budget(seconds=1.5 if ending == "deadline" else 60), **options) as run:
        if ending == "deadline":
            [event async for event in run]
        else:
            await until(lambda: judged and len(standard.requests) == 2)
    assert run.result.status == ("deadline" if ending == "deadline" else "partial")
    assert "+right" in run.result.patch and not tree(root)


async def test_a_plan_that_is_cut_short_keeps_finished_steps_and_the_candidate_in_hand(workspace):
    agent = agent_of(stall := stalls_after("second", "g"), fast=writer("first"), workspace=workspace)
    second = Step(id="b", task="Edit.", needs=["a"], route=Cascade("standard", "fast"))
    async with agent.stream("Edit.", plan=Plan(steps=[Step(id="a", task="Edit.", route="fast"), second])) as run:
        await until(lambda: len(stall.requests) == 2)
    assert "+first" in run.result.patch and "+second" in run.result.patch


async def test_only_the_chosen_tools_are_offered_in_a_fork(root):
    model = writer("new")
    agent = agent_of(model, workspace=Workspace(root, tools=["write_file"]))
    assert (await agent.run("Fix it.", route=Cascade("standard", "standard"))).status == "ok"
    assert [tool.name for tool in model.requests[0].tools] == ["write_file", "read_output", "make_plan"]
    with pytest.raises(ConfigError, match="read_file"):
        Workspace(root, tools=["read"])


async def test_a_clash_with_the_user_keeps_their_file_and_our_patch(workspace, root):
    fill(root, {"f": "old\n"})
    model = ScriptedBackend(Call("write_file", path="f", text="new\n"), lambda _: fill(root, {"f": "mine"}) or "Done.")
    result = await agent_of(model, workspace=workspace).run("Fix it.", route="standard")
    assert result.status == "partial" and "-old\n+new\n" in result.patch and (root / "f").read_text() == "mine"


async def test_parallel_steps_that_edit_one_file_both_land(workspace, root):
    fill(root, {"f": "a\n-\nb\n", "test_a": "A", "test_b": "B"})
    both_edited = asyncio.Barrier(2)

    async def reply(request):
        if not tool_results(request.messages):
            return Call("edit_file", path="f", old=request.step_id, new=request.step_id.upper())
        await both_edited.wait()
        return "Done."

    route = Cascade("fast", "standard")
    steps = [Step(id=n, task="Edit.", route=route, check="tests", check_args={"path": f"test_{n}"}) for n in "ab"]
    checks = {"tests": workspace.check("grep -f {path} f")}
    agent = agent_of(ScriptedBackend("Both."), fast=ScriptedBackend(then=reply), workspace=workspace, checks=checks)
    plan = Plan(steps=[*steps, Step(id="sum", task="Sum up.", needs=["a", "b"], route="standard")])
    assert (await agent.run("Edit.", plan=plan)).status == "ok"
    assert (root / "f").read_text() == "A\n-\nB\n"
