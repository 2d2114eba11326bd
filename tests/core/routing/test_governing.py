"""A policy governs the planner, refuses runs, and hears how each one ended."""

import logging
from functools import partial

import anyio
import pytest
from tests.core.bulk.jobs import Journals
from tests.core.planning.plans import plan, replan, step, use
from tests.support import about, agent_of, nap, notices, watch

from gearshift import Budget, ModelError, PolicyError, Refuse
from gearshift.testing import Call, ScriptedBackend, Turn

pytestmark = pytest.mark.looptime
CYCLE = plan(step("a", "a"))


class Governor:
    """It gives the planner's calls these answers in turn, raising any that is an exception."""

    def __init__(self, *answers):
        self.answers, self.asked, self.outcomes, self.runs = list(answers), [], [], []

    def route(self, context):
        return "standard"

    async def route_plan(self, context):
        self.asked.append(context)
        if isinstance(answer := self.answers.pop(0), Exception):
            raise answer
        return answer

    async def observe(self, outcome):
        await anyio.sleep(0.1)
        self.outcomes.append((outcome.run_id, outcome.deps, outcome.correct))

    async def observe_run(self, result, deps):
        await anyio.sleep(0.1)
        self.runs.append((result.status, deps))


def worker():
    return ScriptedBackend(then=lambda request: f"{request.step_id} done")


async def test_it_chooses_the_tier_of_every_call_to_the_planner():
    fast = ScriptedBackend(CYCLE, plan(step("b", "a")))
    planner = ScriptedBackend(plan(step("a"), replan("next", "a")), plan(step("c", "b")))
    policy = Governor("fast", "planner", "fast", "planner")
    agent = agent_of(worker(), fast=fast, planner=planner, policy=policy, tools=[nap])
    result = await agent.run("go", plan=True, deps="acme", budget=Budget(seconds=60), check=lambda text: "c" in text)
    assert (result.status, result.output, len(fast.requests), len(planner.requests)) == ("ok", "c done", 2, 2)
    assert [each.purpose for each in policy.asked] == ["plan", "repair", "replan", "revise"]
    first = policy.asked[0]
    assert (first.task, first.deps, first.seconds_left, first.tools[0].name) == ("go", "acme", about(60), "nap")
    assert [model.id for model in first.tiers["planner"]] == ["planner"]


@pytest.mark.parametrize(
    ("plans", "answers", "status", "output"),
    [
        ([], [None], "ok", "main done"),
        ([CYCLE], ["planner", None], "ok", "main done"),
        ([plan(step("a"))], ["planner", None], "check_failed", "a done"),
        ([plan(step("a"), replan("next", "a"))], ["planner", None, None], "limit", None),
    ],
    ids=["plan", "repair", "revise", "replan"],
)
async def test_none_declines_the_call(plans, answers, status, output):
    planner = ScriptedBackend(*plans)
    agent = agent_of(worker(), planner=planner, policy=Governor(*answers))
    result, events = await watch(agent, "go", plan=True, check=lambda text: "main" in text)
    assert (result.status, result.output, len(planner.requests)) == (status, output, len(plans))
    assert "plan_declined" in notices(events) and "plan_abandoned" not in notices(events)


async def test_a_model_whose_make_plan_is_declined_finishes_the_task():
    model, policy = ScriptedBackend(Call("make_plan"), "By myself."), Governor(None)
    result = await agent_of(model, planner=ScriptedBackend(), policy=policy, tools=[nap]).run("go")
    assert (result.output, [each.purpose for each in policy.asked]) == ("By myself.", ["plan"])


@pytest.mark.parametrize("first", ["fast", None])
async def test_a_resumed_run_keeps_the_choice_that_it_built_on(first):
    sent = []

    async def send() -> str:
        """Send it."""
        sent.append(1)
        return "sent"

    fast = ScriptedBackend(plan(use("a", "send"), step("b", "a")))
    model = ScriptedBackend(*[Call("send")] * (first is None), Turn("Late.", first_token=60), "Done.")
    policy = Governor(first, None if first else "fast")
    agent = agent_of(model, fast=fast, policy=policy, tools=[send])
    run = partial(agent.run, "go", plan=True, run_id="r", journal=Journals())
    assert (await run(budget=Budget(seconds=1))).status == "deadline"
    result = await run()
    assert (result.output, sent, len(fast.requests)) == ("Done.", [1], bool(first))
    assert [each.id for each in result.steps] == (["a", "b"] if first else ["main"])


@pytest.mark.parametrize("rounds", [0, 1])
async def test_a_refused_run_ends_as_limit_and_can_be_resumed(rounds):
    planner = ScriptedBackend(plan(step("a"), replan("next", "a")), plan(step("b", "a")))
    policy = Governor(*["planner"] * rounds, Refuse("Out of credit."), "planner", "planner")
    agent = agent_of(model := worker(), planner=planner, policy=policy)
    run = partial(agent.run, "go", plan=True, run_id="r", journal=Journals())
    refused = await run()
    assert (refused.status, refused.reason, len(planner.requests)) == ("limit", "Out of credit.", rounds)
    for _ in range(2):
        assert (await run()).output == "b done"
    assert (len(model.requests), policy.runs) == (2, [("limit", None), ("ok", None)])


@pytest.mark.parametrize(("answer", "cause"), [("fats", "route_plan.*fats"), (KeyError("x"), "KeyError in route_plan")])
async def test_a_faulty_route_plan_is_named(answer, cause):
    with pytest.raises(PolicyError, match=cause):
        await agent_of(worker(), policy=Governor(answer)).run("go", plan=True)


async def test_observers_are_awaited_and_know_whose_run_it_was():
    async with agent_of(worker(), policy=(policy := Governor())) as agent:
        result = await agent.run("go", run_id="r", deps="acme")
        assert (policy.outcomes, policy.runs) == ([("r", "acme", None)], [("ok", "acme")])
        result.feedback(correct=True)
    assert policy.outcomes[1:] == [("r", "acme", True)]


async def test_each_run_is_heard_of_once_however_it_ends():
    model = ScriptedBackend(ModelError("No.", fault="auth"))
    policy, slow = Governor(), ScriptedBackend(then=Turn("Late.", first_token=60))
    with pytest.raises(ModelError):
        await agent_of(model, policy=policy).run("go", deps="raised")
    await agent_of(slow, policy=policy).run("go", deps="late", budget=Budget(seconds=1))
    with anyio.move_on_after(1):
        await agent_of(slow, policy=policy).run("go", deps="cancelled")
    assert policy.runs == [("partial", "raised"), ("deadline", "late"), ("partial", "cancelled")]


async def test_an_observer_that_hangs_or_raises_costs_no_answer(caplog):
    class Faulty(Governor):
        async def observe(self, outcome):
            raise OSError("The database is down.")

        async def observe_run(self, result, deps):
            await anyio.sleep(4)

    started = anyio.current_time()
    async with agent_of(worker(), policy=Faulty()) as agent:
        result = await agent.run("go", budget=Budget(seconds=2))
        assert (result.status, anyio.current_time() - started) == ("ok", about(2))
    assert [each.exc_info[0] for each in caplog.records if each.levelno == logging.WARNING] == [OSError]
