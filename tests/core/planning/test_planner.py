"""Plans written by the planner: when it is asked, streaming, repair and revision."""

import json

import pytest
from tests.core.planning.plans import plan, planned, slowly, starts, step, use
from tests.support import about, by_step, nap, notices, seen, statuses, watch

from gearshift import Budget, Cascade, Limits, ModelError, Specialist, Verdict, tool
from gearshift.testing import Call, ScriptedBackend, Turn

pytestmark = pytest.mark.looptime
HARD = "port auth to OAuth and update all callers"
look = tool(nap, name="look", read_only=True)


def call(id, name, *needs):
    return use(id, name, *needs, seconds=1)


@pytest.mark.parametrize(
    ("task", "options", "is_planned"),
    [
        ("hi", {}, False),
        ("fix the typo in README", {}, False),
        ("Summarise this:\n" + "The river rose in the night. " * 500, {}, False),
        (HARD, {}, True),
        (HARD, {"budget": Budget(seconds=1)}, False),
        (HARD, {"check": lambda answer: True}, False),
        (HARD, {"plan": False}, False),
        ("hi", {"plan": True}, True),
    ],
    ids=["greeting", "small", "long", "short and hard", "no time", "final check", "forbidden", "forced"],
)
async def test_the_planner_is_asked_only_when_it_is_worth_it(task, options, is_planned):
    planner = ScriptedBackend(plan(step("a")))
    result = await planned(planner).run(task, route="standard", **options)
    assert (result.status, bool(planner.requests)) == ("ok", is_planned)


async def test_models_and_reads_start_while_the_plan_streams_and_effects_wait():
    planner = ScriptedBackend(slowly(step("a"), call("read", "look"), call("write", "nap"), step("b")))
    replies = {"a": ["x"], "b": [Call("nap", seconds=1), "y"], "answer": ["z"]}
    standard = ScriptedBackend(then=lambda request: replies[request.step_id].pop(0))
    result = await planned(planner, standard, tools=[nap, look]).run("go", plan=True, route="standard")
    models, tools = starts(result, "model"), starts(result, "tool")
    assert max(models["a"], models["b"], tools["read"]) < 5
    assert (tools["write"], tools["b"], result.output) == (about(10), about(10), "z")


async def test_a_step_may_be_written_before_one_it_needs():
    result = await planned(ScriptedBackend(slowly(step("b", "a"), step("a")))).run("go", plan=True, route="standard")
    assert result.output == "b done"


BAD_PLANS = {
    "cycle": (plan(step("a", "b"), step("b", "a")), "cycle"),
    "needs itself": (plan(step("a", "a")), "a needs a"),
    "one id twice": (plan(step("a"), step("a")), "Two steps have the id 'a'"),
    "unknown need": (plan(step("b", "zz")), "'zz'"),
    "unknown tool": (plan(call("a", "nip")), "'nip'"),
    "bad arguments": (plan({"id": "a", "tool": "nap", "args": {}}), "seconds"),
    "unknown check": (plan(step("a", check="lint")), "'lint'"),
    "unknown specialist": (plan(step("a", specialist="poet")), "'poet'"),
    "too many steps": (plan(*map(step, "abcde")), "more than 4"),
    "empty": (plan(), "no steps"),
    "prose": ("First I would look around.", "not JSON"),
    "cut off": (Turn('{"steps": [{"id": "a", "ta', finish="length"), "breaks off"),
}


@pytest.mark.parametrize(("bad", "fault"), BAD_PLANS.values(), ids=BAD_PLANS)
async def test_a_bad_plan_gets_one_repair_then_the_task_runs_as_one_step(bad, fault):
    with ScriptedBackend(bad, bad) as planner:
        agent = planned(planner, tools=[nap], limits=Limits(steps=4))
        result, events = await watch(agent, "go", plan=True, route="standard")
    assert fault in planner.requests[1].messages[-1].text
    assert notices(events) == ["plan_repair", "plan_abandoned"]
    assert (result.output, statuses(result)) == ("main done", {"main": "ok"})


@pytest.mark.parametrize(
    "first",
    [slowly(call("write", "nap"), step("b", "zz")), slowly(call("write", "nap"), error=ModelError("reset"))],
    ids=["invalid", "broken stream"],
)
async def test_a_plan_that_is_replaced_has_had_no_effects(first):
    result = await planned(ScriptedBackend(first, plan(step("c"))), tools=[nap]).run("go", plan=True, route="standard")
    assert (result.output, statuses(result), result.effects) == ("c done", {"c": "ok"}, [])


async def test_a_plan_may_come_in_a_fence_with_numbers_for_ids():
    planner = ScriptedBackend(f"Here:\n```json\n{json.dumps(plan(step(1), step(2, 1)))}\n```")
    assert (await planned(planner).run("go", plan=True, route="standard")).output == "2 done"


async def broken(seconds: float) -> str:
    raise OSError("no route")


async def test_a_revision_keeps_finished_work():
    first = plan(call("a", "nap"), call("b", "broken"), step("c", "a", "b"))
    planner = ScriptedBackend(first, plan(call("a", "nap"), step("b"), step("c", "a", "b")))
    result, events = await watch(planned(planner, tools=[nap, broken]), "go", plan=True, route="standard")
    assert (result.status, result.output, notices(events)) == ("ok", "c done", ["replan"])
    assert [effect.tool for effect in result.effects] == ["nap", "broken"]
    assert all(text in planner.requests[1].messages[-1].text for text in ("no route", "slept 1"))


async def test_revisions_are_bounded():
    planner = ScriptedBackend(then=plan(call("a", "broken")))
    result = await planned(planner, tools=[broken], limits=Limits(replans=2)).run("go", plan=True)
    assert (result.status, len(planner.requests)) == ("partial", 3)


async def test_a_planner_that_gives_up_leaves_the_failure_in_sight():
    planner = ScriptedBackend(plan(call("a", "broken"), step("b", "a"), step("c")), plan())
    result = await planned(planner, tools=[broken]).run("go", plan=True, route="standard")
    assert (result.status, statuses(result)) == ("partial", {"a": "failed", "b": "skipped", "c": "ok"})


async def wants_fix(answer):
    return Verdict(answer == "fix done", "Cite a source.")


@pytest.mark.parametrize("needs", ["a", "b"])
@pytest.mark.parametrize("repeated", [[], [step("a")]])
async def test_a_failed_final_check_leads_to_a_revision_with_the_feedback(needs, repeated):
    planner = ScriptedBackend(plan(step("a"), step("b", "a")), plan(*repeated, step("fix", needs)))
    result = await planned(planner).run("go", plan=True, route="standard", check=wants_fix)
    assert (result.status, result.output, result.cost.calls) == ("ok", "fix done", 5)
    assert "Cite a source." in planner.requests[1].messages[-1].text


async def test_a_refused_step_that_is_written_again_runs_again_with_the_feedback():
    standard = ScriptedBackend("first try", "fix done")
    result = await planned(ScriptedBackend(then=plan(step("a"))), standard).run(
        "go", plan=True, route="standard", check=wants_fix
    )
    assert (result.status, result.output) == ("ok", "fix done")
    assert "Cite a source." in seen(standard.requests[1])


@pytest.mark.parametrize(("revision", "status"), [(plan(), "check_failed"), (slowly(step("b", "zz")), "deadline")])
async def test_a_revision_that_comes_to_nothing_keeps_the_refused_answer(revision, status):
    agent = planned(ScriptedBackend(plan(step("a"), step("b", "a")), revision))
    result = await agent.run("go", plan=True, route="standard", check=wants_fix, budget=Budget(seconds=5))
    assert (result.status, result.output) == (status, "b done")


async def test_a_named_check_gets_its_arguments_and_escalates_its_step():
    async def mentions(answer: str, word: str) -> bool:
        """Whether the answer has the word."""
        return word in answer

    planner = ScriptedBackend(plan(step("a", check="mentions", check_args={"word": "tea"})))
    agent = planned(planner, ScriptedBackend("tea"), fast=ScriptedBackend("milk"), checks={"mentions": mentions})
    assert (await agent.run("go", plan=True, route=Cascade("fast", "standard"))).output == "tea"
    assert "Whether the answer has the word." in seen(planner.requests[0])


async def test_a_specialist_works_with_its_own_model_instructions_and_tools():
    expert = ScriptedBackend(then=by_step(a="SELECT 1"))
    sql = Specialist("Writes SQL.", model=expert.model("expert"), instructions="Use SQLite.", tools=[look])
    planner = ScriptedBackend(plan(step("a", specialist="sql")))
    agent = planned(planner, specialists={"sql": sql}, tools=[nap], instructions="Be brief.")
    assert (await agent.run("go", plan=True)).output == "SELECT 1"
    assert "Writes SQL." in seen(planner.requests[0])
    assert expert.requests[0].system.startswith("Be brief.\n\nUse SQLite.")
    assert [spec.name for spec in expert.requests[0].tools] == ["look", "read_output"]
