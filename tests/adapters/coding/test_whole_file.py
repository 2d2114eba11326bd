import pytest
from tests.adapters.coding.helpers import PYTEST, PYTHON, fill
from tests.core.journal.crashing import Memory
from tests.support import seen

from gearshift import Cascade, Limits, ModelError, Orchestrator, Race, Relay
from gearshift.testing import Call, ScriptedBackend
from gearshift_adapters.coding import Workspace

OLD = "import math\n\n\ndef area(r):\n    return math.pi * r\n\n\ndef half(n):\n    return n / 2\n"
RIGHT, WRONG = OLD.replace("* r", "* r * r"), OLD.replace("* r", "* r * 3")
CHECK = "from shapes import area\nassert round(area(2)) == 13, 'wrong area'\n"
TEST = f"{PYTHON} -S test_shapes.py"


def block(text):
    return f"Here it is:\n```python\n{text}```\nThat should do."


@pytest.fixture
def fix(root):
    fill(root, {"shapes.py": OLD, "other.py": "def unused(): pass\n", "test_shapes.py": CHECK})

    def fix(task="Fix the tests.", *, test=TEST, edit_format="auto", route="standard", run=None, **models):
        workspace = Workspace(root, test=test, edit_format=edit_format)
        agent = Orchestrator(workspace=workspace, **models)
        return agent.run(task, check=test and workspace.check(test), route=route, **(run or {}))

    return fix


async def test_a_small_model_is_shown_the_file_and_the_failure_and_gets_one_repair(fix, root):
    fill(root, {"shapes.py": "\ufeff" + OLD.replace("\n", "\r\n"), "AGENTS.md": "Be brief."})
    model = ScriptedBackend(block(WRONG), block(RIGHT))
    result = await fix(standard=model.model("ollama_chat/qwen2.5-coder:3b"))
    assert result.status == "ok" and result.output == "Rewrote shapes.py." and result.cost.calls == 2
    assert (root / "shapes.py").read_bytes() == ("\ufeff" + RIGHT.replace("\n", "\r\n")).encode()
    first, second = model.requests
    assert not first.tools and all(part in seen(first) for part in (OLD, "wrong area", "Be brief."))
    assert WRONG in seen(second) and "with tools" not in first.system


@pytest.mark.parametrize("kind", [Cascade, Race, Relay])
async def test_it_shares_routes_with_a_model_that_has_tools(fix, root, kind):
    small = ScriptedBackend(block(WRONG), block(WRONG.replace("3", "4")))
    large = ScriptedBackend(Call("write_file", path="shapes.py", text=RIGHT), "Fixed.")
    result = await fix(
        fast=small.model("tiny-360m"), standard=large.model("moe-30b-a3b"), route=kind("fast", "standard")
    )
    assert result.output == "Fixed." and (root / "shapes.py").read_text() == RIGHT


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        (block(RIGHT.partition("\n\n\ndef half")[0] + "\n"), "`half` is missing"),
        (block(RIGHT.replace("    return n / 2", "    # ... as before")), "stands in its place"),
        (block(RIGHT.replace("import math\n", "")), "`import math` is missing"),
        (block(RIGHT.replace("r * r", "r * (r")), "syntax error"),
        (f"```python\n{RIGHT}", "no whole code block"),
    ],
)
async def test_a_reply_that_leaves_out_part_of_the_file_is_refused(fix, root, reply, why):
    model = ScriptedBackend(then=reply)
    result = await fix(standard=model.model(), edit_format="whole")
    assert result.status == "check_failed" and result.patch is None and why in seen(model.requests[1])
    with pytest.raises(ModelError, match=why):
        await fix("Fix shapes.py.", standard=model.model(), edit_format="whole", test=None)
    assert (root / "shapes.py").read_text() == OLD


@pytest.mark.parametrize(
    "start", [[block(RIGHT)], [Call("edit_file", path="shapes.py", old=f"absent {n}", new="") for n in range(3)]]
)
async def test_a_model_that_turns_out_to_call_tools_poorly_is_moved_to_it(fix, root, start):
    model = ScriptedBackend(*start, block(RIGHT))
    assert (await fix(standard=model.model("unknown"))).status == "ok"
    assert model.requests[0].tools and not model.requests[-1].tools and (root / "shapes.py").read_text() == RIGHT


async def test_the_router_learns_from_it_and_only_real_calls_are_turns(fix, root):
    workspace = Workspace(root, test=TEST)
    model = ScriptedBackend(block(WRONG), block(WRONG.replace("3", "4"))).model("tiny-1b")
    agent = Orchestrator(standard=model, workspace=workspace, limits=Limits(turns=3))
    options = {"check": workspace.check(TEST), "route": "standard"}
    before = (await agent.explain("Fix it.", **options)).forecast.p_wrong
    result = await agent.run("Fix it.", **options)
    assert (result.status, result.cost.calls) == ("limit", 2)
    assert (await agent.explain("Fix it.", **options)).forecast.p_wrong > before


async def test_failures_in_two_files_are_fixed_one_file_at_a_time(fix, root):
    fill(root, {"test_shapes.py": "from shapes import area\ndef test_a():\n    assert round(area(2)) == 13\n"})
    fill(root, {"test_z.py": "import other\ndef test_z():\n    assert other.unused() == 'z'\n"})
    model = ScriptedBackend(block(RIGHT), block("def unused(): return 'z'\n"))
    assert (await fix(standard=model.model("tiny-1b"), test=PYTEST)).output == "Rewrote shapes.py, other.py."
    assert "unused" not in seen(model.requests[0]) and "This is other.py" in seen(model.requests[1])


async def test_a_file_that_the_task_names_is_created(fix, root):
    model = ScriptedBackend(block("X = 1\n"))
    assert (await fix("Write lib/new.py, with X.", standard=model.model("tiny-1b"), test=None)).status == "ok"
    assert (root / "lib/new.py").read_text() == "X = 1\n"


async def test_a_resumed_rewrite_does_not_undo_what_the_user_did_meanwhile(fix, root):
    model = ScriptedBackend(block(WRONG), ModelError("No.", fault="bad_request"), then=block(RIGHT))
    options = {"standard": model.model("tiny-1b"), "run": {"run_id": "r", "journal": Memory()}}
    with pytest.raises(ModelError):
        await fix(**options)
    fill(root, {"shapes.py": (mine := OLD.replace("n / 2", "n // 2"))})
    assert (await fix(**options)).status != "ok" and (root / "shapes.py").read_text() == mine


@pytest.mark.parametrize("task", ["What does shapes.py do?", "Explain how to add a shape to shapes.py."])
@pytest.mark.parametrize("name", ["tiny-1b", "large"])
async def test_a_question_is_answered_and_no_file_is_rewritten(root, fix, task, name):
    model = ScriptedBackend(then=block(WRONG)).model(name)
    result = await Orchestrator(standard=model, workspace=Workspace(root, test=TEST)).run(task, route="standard")
    assert result.output == block(WRONG) and (root / "shapes.py").read_text() == OLD


async def test_a_question_that_asks_for_a_change_gets_one(fix, root):
    await fix("Why is area wrong? Fix it.", standard=ScriptedBackend(block(RIGHT)).model("tiny-1b"))
    assert (root / "shapes.py").read_text() == RIGHT


@pytest.mark.parametrize("task", ["Fix the movie dropdown in shapes.py.", "Rename r to radius in shapes.py."])
async def test_only_a_task_that_asks_for_it_lets_lines_go(fix, task):
    model = ScriptedBackend(then=block(RIGHT.replace("import math\n", ""))).model("tiny-1b")
    with pytest.raises(ModelError, match="`import math` is missing"):
        await fix(task, standard=model, test=None)
    assert (await fix("Remove the import from shapes.py.", standard=model, test=None)).status == "ok"


@pytest.mark.parametrize("task", ["Update the notes.", "Update big.py and shapes.py."])
async def test_a_small_model_that_was_given_the_tools_keeps_them_until_it_is_done(fix, root, task):
    fill(root, {"big.py": "# padding\n" * 3_000})
    model = ScriptedBackend(*(Call("write_file", path=name, text="new") for name in "ab"), "Both.")
    result = await fix(task, standard=model.model("tiny-1b"), test=None)
    assert result.output == "Both." and (root / "b").exists() and all(each.tools for each in model.requests)


@pytest.mark.parametrize(("files", "turns", "status"), [(4, 3, "limit"), (14, 30, "ok")])
async def test_it_does_not_end_ok_with_named_files_left_to_do(root, files, turns, status):
    fill(root, dict.fromkeys(names := [f"m{number}.py" for number in range(files)], "X = 1\n"))
    workspace, model = Workspace(root, test="true"), ScriptedBackend(then=block("X = 2\n")).model("tiny-1b")
    agent = Orchestrator(standard=model, workspace=workspace, limits=Limits(turns=turns))
    result = await agent.run(f"Raise X in {', '.join(names)}.", check=workspace.check("true"), route="standard")
    assert result.status == status
    assert {(root / name).read_text() for name in names} == {"X = 2\n" if status == "ok" else "X = 1\n"}
