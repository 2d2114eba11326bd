"""Replan steps: the planner looks at results, and goes on."""

import itertools

import pytest
from tests.core.planning.plans import asked, plan, planned, replan, slowly, starts, step, use
from tests.support import about, nap, notices, only, spoken, statuses, watch

from gearshift import Budget, Limits, ModelError, Plan, Step, ToolError, tool
from gearshift.events import TextDelta
from gearshift.testing import ScriptedBackend, Turn

pytestmark = pytest.mark.looptime
look = tool(nap, name="look", read_only=True)
FIRST = plan(use("a", "look", seconds=1), replan("next", "a"))


def told(planner, number):
    return planner.requests[number].messages[-1].text


async def test_the_planner_sees_the_outputs_and_its_last_step_gives_the_answer():
    planner = ScriptedBackend(FIRST, Turn(plan(step("b", "a")), first_token=2))
    result, events = await watch(planned(planner, tools=[look]), "go", plan=True)
    assert (result.status, result.output, spoken(events), notices(events)) == ("ok", "b done", "b done", [])
    assert "slept 1" in told(planner, 1)
    assert planner.requests[1].messages[:-2] == planner.requests[0].messages
    assert sum(each.seconds for each in result.trace.critical_path if each.span) == about(3)


async def test_with_no_more_steps_the_answer_comes_from_what_it_looked_at():
    result = await planned(ScriptedBackend(plan(step("a"), replan("next", "a")), plan())).run("go", plan=True)
    assert (result.status, result.output, result.cost.calls) == ("ok", "a done", 3)


async def test_other_steps_keep_running_and_new_ones_may_need_them():
    first = plan(use("slow", "look", seconds=20), *FIRST["steps"])
    planner = ScriptedBackend(first, Turn(plan(step("b", "next"), step("c", "b", "slow")), first_token=2))
    model = ScriptedBackend(then=lambda request: f"{request.step_id} done")
    result = await planned(planner, model, tools=[look]).run("go", plan=True)
    assert (result.output, starts(result, "model")["b"], result.timing.wall) == ("c done", about(3), about(20))
    assert "Step slow" in told(planner, 1) and "slept 1" in asked(model, "b")


async def test_in_a_users_plan_a_later_step_waits_for_what_was_added():
    steps = [
        Step(id="a", tool="look", args={"seconds": 1}),
        Step(id="more", replan=True, needs=["a"], task="Dig deeper."),
        Step(id="report", task="Report on ${more}."),
    ]
    planner = ScriptedBackend(plan(use("b", "look", seconds=2), replan("deeper", "b")), plan(step("c")))
    model = ScriptedBackend(then=lambda request: f"{request.step_id} done")
    result = await planned(planner, model, tools=[look]).run("go", plan=Plan(steps))
    assert (result.status, result.output) == ("ok", "report done")
    assert "Report on c done." in asked(model, "report")
    assert all(text in told(planner, 0) for text in ("Dig deeper.", "slept 1", "Report on"))


async def test_a_users_plan_that_ends_in_data_and_a_replan_is_answered_in_words():
    steps = [Step(id="a", tool=numbers), Step(id="more", replan=True, needs=["a"])]
    assert (await planned(ScriptedBackend(plan())).run("go", plan=Plan(steps))).output == "answer done"


def numbers() -> list[int]:
    """Count."""
    return [1]


async def test_rounds_have_a_limit_of_their_own():
    rounds = itertools.count()

    def again(_):
        number = next(rounds)
        return plan(step(f"s{number}"), replan(f"r{number}", f"s{number}"))

    planner = ScriptedBackend(then=again)
    result = await planned(planner, limits=Limits(plan_rounds=3, replans=1)).run("go", plan=True)
    assert (result.status, len(planner.requests)) == ("limit", 4)
    assert "Limits.plan_rounds" in result.reason
    assert ["last turn" in told(planner, number) for number in (1, 2, 3)] == [False, False, True]


async def test_a_failure_after_a_round_is_revised_without_using_a_round():
    def broken() -> str:
        """Fail."""
        raise OSError("no route")

    planner = ScriptedBackend(FIRST, plan(use("b", "broken")), plan(step("c", "a")))
    agent = planned(planner, tools=[look, broken], limits=Limits(plan_rounds=1, replans=1))
    result = await agent.run("go", plan=True)
    assert (result.status, result.output, statuses(result)["b"]) == ("ok", "c done", "failed")


@pytest.mark.parametrize(
    ("bad", "fault"),
    [
        (plan(use("a", "nap", seconds=2)), "There is a step 'a' already"),
        (FIRST, "in the plan already"),
        (plan(use("w", "nap", seconds=1), step("b", "last")), "cycle"),
        (plan(use("w", "nap", seconds=1), step("b", task="See ${next}.")), "cycle"),
    ],
)
async def test_a_bad_round_has_no_effects_and_is_repaired(bad, fault):
    planner = ScriptedBackend(plan(*FIRST["steps"], step("last", "next")), bad, plan(step("b")))
    result = await planned(planner, tools=[look, nap]).run("go", plan=True)
    assert fault in told(planner, 2)
    assert (result.output, result.effects) == ("last done", [])


async def test_a_rounds_effects_wait_for_its_end_and_its_reads_do_not():
    planner = ScriptedBackend(FIRST, slowly(use("r", "look", seconds=1), use("w", "nap", seconds=1)))
    tools = starts(await planned(planner, tools=[look, nap]).run("go", plan=True), "tool")
    assert tools["r"] < 5 and tools["w"] == about(11)


async def test_two_rounds_take_turns_so_that_the_second_knows_of_the_first():
    first = plan(*FIRST["steps"], replan("too", "a"))
    planner = ScriptedBackend(first, Turn(plan(step("b")), first_token=2), plan())
    result = await planned(planner, tools=[look]).run("go", plan=True)
    assert (result.output, "Step b" in told(planner, 2)) == ("b done", True)


@pytest.mark.parametrize("reply", ["No idea.", ModelError("No.", fault="bad_request")])
async def test_a_planner_that_cannot_go_on_does_not_end_as_ok(reply):
    steps = [Step(id="a", task="Look."), Step(id="next", replan=True, needs=["a"])]
    result = await planned(ScriptedBackend(then=reply)).run("go", plan=Plan(steps), route="standard")
    assert (result.status, result.output, statuses(result)) == ("partial", None, {"a": "ok", "next": "failed"})


async def test_a_deadline_during_a_round_is_a_deadline():
    planner = ScriptedBackend(FIRST, slowly(use("w", "nap", seconds=1)))
    result = await planned(planner, tools=[look, nap]).run("go", plan=True, budget=Budget(seconds=8))
    assert result.status == "deadline" and all(each.status == "not_started" for each in result.effects)


@pytest.mark.parametrize("answer", ["one two three", [1, 2, 3]])
async def test_a_rounds_last_step_gives_the_answer_itself_though_the_planner_is_still_writing(answer):
    planner = ScriptedBackend(FIRST, Turn('{"steps": [{"id": "b", "task": "Say ${a}."} ] }', seconds=1))
    model = ScriptedBackend(Turn(answer, seconds=3))
    output = str if isinstance(answer, str) else list[int]
    result, events = await watch(planned(planner, model, tools=[look]), "go", plan=True, output=output)
    assert result.output == answer
    assert len(only(TextDelta, events)) == 3 if output is str else model.requests[0].schema


async def test_a_rounds_other_steps_do_not_wait_for_its_end():
    planner = ScriptedBackend(FIRST, slowly(step("b", "a")))
    assert starts(await planned(planner, tools=[look]).run("go", plan=True), "model")["b"] < 5


async def test_a_round_after_a_revision_hears_what_failed_and_cannot_build_on_it():
    def broken() -> str:
        """Fail."""
        raise ToolError("No route.")

    revision = plan(step("c"), replan("again", "c"))
    planner = ScriptedBackend(FIRST, plan(use("b", "broken")), revision, plan(step("d", "next")), plan(step("d")))
    result = await planned(planner, tools=[look, broken]).run("go", plan=True)
    assert "Step b (broken({})) did not finish: No route." in told(planner, 3)
    assert "'next', which did not finish" in told(planner, 4) and result.status == "ok"
