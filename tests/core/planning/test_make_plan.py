"""`make_plan`: the working model hands its task to the planner."""

import pytest
from tests.core.planning.plans import plan, planned, step, use
from tests.support import about, assert_valid_history, nap, notices, seen, spoken, statuses, tool_results, watch

from gearshift import Backstop, Budget, Cascade, Ensemble, ModelError, Race, Relay, tool
from gearshift.testing import Call, ScriptedBackend, Turn

pytestmark = pytest.mark.looptime
look = tool(nap, name="look", read_only=True)
TASK = "Vergleiche alle drei Angebote, und schreibe dann jedem Anbieter."
PLAN = plan(step("a"), step("b", "a"))


def worker(*turns):
    """A model whose main step takes these turns, in any number of drafts."""

    def reply(request):
        if request.step_id != "main":
            return f"{request.step_id} done"
        return turns[sum(message.role == "assistant" for message in request.messages)]

    return ScriptedBackend(then=reply)


def offered(request):
    return "make_plan" in [spec.name for spec in request.tools]


async def test_a_task_in_any_language_can_be_planned():
    model = worker(Turn("Moment.", calls=[Call("make_plan", notes="Es sind drei.")], first_token=1))
    planner = ScriptedBackend(Turn(PLAN, first_token=2))
    result, events = await watch(planned(planner, model, tools=[look]), TASK)
    assert (result.status, result.output, statuses(result)) == ("ok", "b done", {"a": "ok", "b": "ok"})
    assert (spoken(events), result.cost.calls) == ("Moment.\n\nb done", 4)
    assert all(text in seen(planner.requests[0]) for text in (TASK, "Es sind drei."))
    assert [offered(request) for request in model.requests] == [True, False, False]
    assert [message.text for message in result.messages] == [TASK, "b done"]
    assert sum(each.seconds for each in result.trace.critical_path if each.span) == about(3)


async def test_a_simple_ask_takes_one_call_and_no_planner():
    model = ScriptedBackend("Hallo")
    result, events = await watch(planned(ScriptedBackend(), model, tools=[look]), "Hallo")
    assert (spoken(events), result.cost.calls, offered(model.requests[0])) == ("Hallo", 1, True)


@pytest.mark.parametrize(
    ("tools", "options"),
    [
        ([], {}),
        ([], {"output": list[str]}),
        ([look], {"plan": False}),
        ([look], {"budget": Budget(first_token=5)}),
        ([look], {"budget": Budget(seconds=2)}),
    ],
    ids=["no tools", "a schema", "forbidden", "first token", "no time"],
)
async def test_it_is_not_offered_where_it_would_cost_something(tools, options):
    model = ScriptedBackend(then=["ja"])
    assert (await planned(ScriptedBackend(), model, tools=tools).run(TASK, **options)).status == "ok"
    assert not any(map(offered, model.requests))


@pytest.mark.parametrize(
    "turns",
    [
        [Call("nap", seconds=1), Call("make_plan")],
        [[Call("make_plan"), Call("nap", seconds=1)]],
    ],
    ids=["earlier", "in the same turn"],
)
@pytest.mark.parametrize("route", ["standard", Race("standard", "standard")], ids=str)
async def test_after_an_effect_it_refuses_and_stays_on_offer(turns, route):
    model = worker(*turns, "Fertig.")
    result = await planned(ScriptedBackend(), model, tools=[nap]).run(TASK, route=route)
    assert (result.output, len(result.effects)) == ("Fertig.", 1)
    assert any("too late" in message.text for message in tool_results(result.messages))
    assert all(request.tools == model.requests[0].tools for request in model.requests)


async def test_it_refuses_once_the_time_has_gone():
    model = worker(Call("look", seconds=295), Call("make_plan"), "Fertig.")
    result = await planned(ScriptedBackend(), model, tools=[look]).run(TASK, budget=Budget(seconds=300))
    assert result.output == "Fertig." and "no time" in tool_results(result.messages)[-1].text


@pytest.mark.parametrize(
    "reply", [plan(use("w", "nap", seconds=1), step("main"), step("b", "zz")), ModelError("Down.", fault="auth")]
)
async def test_without_a_usable_plan_the_model_goes_on_where_it_was(reply):
    def reply_to(request):
        turns = [Call("look", seconds=1), Call("make_plan"), Call("make_plan"), "Fertig."]
        return turns[sum(message.role == "assistant" for message in request.messages)] if offered(request) else "x"

    planner = ScriptedBackend(then=reply)
    result, events = await watch(planned(planner, ScriptedBackend(then=reply_to), tools=[look, nap]), TASK)
    assert (result.status, result.output, statuses(result), result.effects) == ("ok", "Fertig.", {"main": "ok"}, [])
    assert notices(events).count("plan_abandoned") == 1 and len(planner.requests) <= 2
    assert_valid_history(result.messages)


@pytest.mark.parametrize(
    "route",
    [
        Race("standard", "standard"),
        Cascade("standard", "standard"),
        Relay("standard", "standard"),
        Backstop("standard", "standard"),
        Ensemble(drafts=3),
    ],
    ids=str,
)
async def test_in_any_route_the_planner_is_asked_once(route):
    planner = ScriptedBackend(plan(use("w", "nap", seconds=1)))
    result = await planned(planner, worker(Call("make_plan")), tools=[nap]).run(TASK, route=route)
    assert (result.status, result.output, len(result.effects)) == ("ok", "slept 1", 1)


async def test_a_backup_does_not_plan_while_the_preferred_model_may_yet_answer():
    standard = ScriptedBackend(Turn("Fertig.", first_token=5))
    agent = planned(ScriptedBackend(), standard, fast=ScriptedBackend(Call("make_plan")), tools=[look])
    assert (await agent.run(TASK, route=Backstop("standard", "fast"))).output == "Fertig."
