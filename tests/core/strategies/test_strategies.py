"""`Single`, `Cascade`, and the checks that move a step from one to the next."""

import pytest
from tests.support import agent_of, assert_valid_history, nap, notices, seen, watch

from gearshift import Budget, Cascade, Limits, ModelError, Orchestrator, Verdict
from gearshift.testing import Call, ScriptedBackend, Turn

pytestmark = pytest.mark.looptime
UP = Cascade("fast", "standard")


async def is_four(answer):
    return Verdict(answer == "4", "Count again.")


async def test_a_cascade_stops_at_the_first_accepted_answer():
    result = await agent_of(ScriptedBackend(), fast=ScriptedBackend("4")).run("2+2", route=UP, check=is_four)
    assert (result.output, result.steps[0].model) == ("4", "fast")


async def test_a_cascade_passes_on_the_answer_and_the_feedback():
    standard = ScriptedBackend("4")
    result, events = await watch(agent_of(standard, fast=ScriptedBackend("five")), "2+2", route=UP, check=is_four)
    assert (result.status, result.output, notices(events)) == ("ok", "4", ["escalation"])
    assert "five" in seen(standard.requests[0])
    assert "Count again." in seen(standard.requests[0])


@pytest.mark.parametrize("route", [UP, Cascade("standard", "fast")])
async def test_when_nothing_passes_the_most_reliable_models_answer_is_kept(route):
    result = await agent_of(ScriptedBackend("6"), fast=ScriptedBackend("5")).run("2+2", route=route, check=is_four)
    assert (result.status, result.output, result.reason) == ("check_failed", "6", "Count again.")


async def test_a_check_that_raises_has_rejected_the_answer():
    standard = ScriptedBackend("4")
    agent = agent_of(standard, fast=ScriptedBackend("four"))
    assert (await agent.run("2+2", route=UP, check=lambda answer: int(answer) == 4)).output == "4"
    assert "ValueError" in seen(standard.requests[0])


async def test_a_check_is_given_the_typed_value():
    result = await agent_of(ScriptedBackend("4")).run("2+2", route="standard", output=int, check=lambda n: n == 4)
    assert result.status == "ok"


async def test_a_rungs_effects_stand_and_the_next_rung_hears_of_them():
    standard = ScriptedBackend("4")
    agent = agent_of(standard, fast=ScriptedBackend(Call("nap", seconds=3), "5"), tools=[nap])
    result = await agent.run("2+2", route=UP, check=is_four)
    assert [effect.status for effect in result.effects] == ["done"]
    assert "slept 3" in seen(standard.requests[0])
    assert_valid_history(result.messages)


async def test_a_policy_is_asked_again_after_a_failure():
    agent = agent_of(
        ScriptedBackend("4"), fast=ScriptedBackend("5"), policy=lambda context: ["fast", "standard"][context.attempt]
    )
    assert (await agent.run("2+2", check=is_four)).output == "4"


async def test_turns_are_bounded():
    replies = [Call("nap", seconds=seconds) for seconds in range(3)]
    agent = agent_of(ScriptedBackend(*replies), tools=[nap], limits=Limits(turns=3))
    result = await agent.run("go", route="standard")
    assert (result.status, result.output) == ("limit", None)
    assert "Limits.turns" in result.reason
    assert_valid_history(result.messages)


async def test_an_answer_cut_off_by_the_token_limit_is_not_accepted():
    result = await agent_of(ScriptedBackend(Turn("The total is", finish="length"))).run("go", route="standard")
    assert (result.status, result.output) == ("limit", None)


async def test_a_retry_repeats_the_model_call_and_not_the_effect():
    model = ScriptedBackend(Call("nap", seconds=1), ModelError("oops", status=500), "done")
    result, events = await watch(agent_of(model, tools=[nap]), "go", route="standard")
    assert (result.output, len(result.effects), notices(events)) == ("done", 1, ["retry"])


async def test_a_fault_that_will_not_pass_fails_over_without_a_retry():
    first, second = ScriptedBackend(ModelError("bad key", fault="auth")), ScriptedBackend("hello")
    agent = Orchestrator(standard=[first.model("first"), second.model("second")])
    result, events = await watch(agent, "hi", route="standard")
    assert (result.steps[0].model, notices(events)) == ("second", ["failover"])


async def test_a_call_that_the_budget_cannot_pay_for_is_not_made():
    agent = Orchestrator(standard=ScriptedBackend().model(price=(1000, 1000)))
    result = await agent.run("word " * 1000, route="standard", budget=Budget(usd=0.01))
    assert (result.status, result.cost.calls) == ("limit", 0)


async def test_a_cascade_does_not_multiply_the_tries_of_models_that_are_down():
    fast, standard = (ScriptedBackend(then=ModelError("down", status=503)) for _ in range(2))
    with pytest.raises(ModelError):
        await agent_of(standard, fast=fast).run("go", route=UP)
    assert (len(fast.requests), len(standard.requests)) == (3, 3)
