"""The test command's run on the untouched project."""

import pytest
from tests.adapters.coding.helpers import PYTEST, PYTHON, fill
from tests.support import agent_of, seen, tool_results

from gearshift import Budget, Cascade, ConfigError, Race
from gearshift.testing import Call, ScriptedBackend
from gearshift_adapters.coding import Workspace

PROJECT = {"m.py": "N = 1\n", "test_m.py": "from m import N\n\ndef test_n():\n    assert N == 2\n"}
FIX = Call("edit_file", path="m.py", old="1", new="2")


def fixer():
    return ScriptedBackend(then=lambda request: "Done." if tool_results(request.messages) else FIX)


def test_a_mistyped_command_stops_the_run_and_says_why(code, root):
    fill(root, PROJECT)
    fast, standard = fixer(), fixer()
    ended = code("Fix it.", "--test", "pytset -q", fast=fast, standard=standard)
    assert ended.exit_code == 2 and "`pytset -q` cannot run" in ended.stderr and "pytset: command not" in ended.stderr
    assert len(fast.requests + standard.requests) <= 2 and (root / "m.py").read_text() == "N = 1\n"


@pytest.mark.parametrize(
    ("command", "said"),
    [
        (f"{PYTHON} -m pytset", "No module named pytset"),
        (f"{PYTEST} tset_m.py", "not found: tset_m.py"),
        (f"{PYTHON} chek.py", "can't open file"),
        ("npm run tset", "Missing script"),
        ("./test_m.py", "Permission denied"),
        ("sh absent.sh", "No such file"),
        ("cd absent && true", "No such file"),
        ("pytset | cat", "not found"),
        ("true 'open", "unexpected EOF"),
    ],
)
async def test_each_way_of_not_running_costs_two_calls_at_most(workspace, root, command, said):
    fill(root, {**PROJECT, "package.json": "{}"})
    model = fixer()
    with pytest.raises(ConfigError, match=f"cannot run.*{said}"):
        await agent_of(model, workspace=workspace).run("Fix it.", check=workspace.check(command), route="standard")
    assert len(model.requests) <= 2


async def test_a_race_does_not_pay_for_every_draft(workspace):
    model = fixer()
    with pytest.raises(ConfigError):
        await agent_of(model, workspace=workspace).run(
            "Fix it.", check=workspace.check("pytset"), route=Race(*["standard"] * 4)
        )
    assert len(model.requests) <= 2


@pytest.mark.parametrize(("files", "task"), [({"run.sh": "ecoh hi"}, "Fix it."), ({}, "Write run.sh.")])
async def test_what_the_task_is_there_to_mend_does_not_stop_it(workspace, root, files, task):
    fill(root, files)
    model = ScriptedBackend(Call("write_file", path="run.sh", text="echo hi"), "Done.")
    result = await agent_of(model, workspace=workspace).run(task, check=workspace.check("sh run.sh"), route="standard")
    assert result.status == "ok"


async def test_the_model_hears_the_failures_once_and_run_tests_needs_no_approval(root, tmp_path):
    fill(root, PROJECT)
    workspace = Workspace(root, test=(test := f"echo >> {tmp_path}/runs; {PYTEST}"))
    model = ScriptedBackend(Call("run_tests"), [FIX, Call("run_tests")], "Done.")
    result = await agent_of(model, workspace=workspace).run("Fix it.", check=workspace.check(test), route="standard")
    before, _, after = tool_results(result.messages)
    assert result.status == "ok" and "1 failed" in before.text and "1 passed" in after.text
    assert ["assert 1 == 2" in each.text for each in result.messages if each.role == "notice"] == [True]
    assert "as it was before" in seen(model.requests[1])
    assert (tmp_path / "runs").read_text() == "\n" * 3  # the first run_tests shared the baseline's


async def test_the_router_learns_how_long_the_tests_take_from_the_baseline_alone(workspace):
    model = ScriptedBackend(then=Call("list_files"))  # it never answers, so it is never checked
    agent, check = agent_of(model, workspace=workspace), workspace.check("sleep 0.5; false")

    async def forecast(check):
        return (await agent.explain("Fix it.", check=check, route="standard")).forecast.seconds

    result = await agent.run("Fix it.", check=check, route="standard")
    assert [span.attributes for span in result.trace.spans if span.kind == "check"][0]["baseline"]  # noqa: RUF015
    assert await forecast(check) - await forecast(workspace.check("another")) >= 0.4


async def test_a_baseline_that_never_ends_holds_up_neither_the_run_nor_its_deadline(workspace, root):
    fill(root, PROJECT)
    check, budget = workspace.check("grep 2 m.py || sleep 600"), Budget(seconds=5)
    result = await agent_of(fixer(), workspace=workspace).run("Fix it.", check=check, route="standard", budget=budget)
    assert result.status == "ok"


async def test_no_change_under_a_passing_test_escalates_and_counts_against_the_model(workspace, root):
    fill(root, {**PROJECT, "test_m.py": "def test_nothing(): pass"})
    agent = agent_of(standard := fixer(), fast=ScriptedBackend(then="I could not do it."), workspace=workspace)
    options = {"check": workspace.check(PYTEST)}
    before = (await agent.explain("Make N two.", route="fast", **options)).forecast.p_wrong
    result = await agent.run("Make N two.", route=Cascade("fast", "standard"), **options)
    assert result.status == "ok" and (root / "m.py").read_text() == "N = 2\n"
    assert "No file was changed" in seen(standard.requests[0])
    assert (await agent.explain("Make N two.", route="fast", **options)).forecast.p_wrong > before


def test_when_no_model_changes_anything_the_command_fails(code):
    model = ScriptedBackend(then="I could not do it.")
    ended = code("Add a flag.", "--test", "true", fast=model, standard=model)
    assert ended.exit_code == 1 and "passes without any change" in " ".join(ended.stderr.split())


async def test_a_check_can_be_told_that_no_change_is_fine(workspace):
    agent = agent_of(ScriptedBackend("Nothing to do."), workspace=workspace)
    assert (await agent.run("Look.", check=workspace.check("true", require_change=False))).status == "ok"
