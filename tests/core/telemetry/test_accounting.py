"""Where time and money are booked when a run leaves the straight path."""

import dataclasses

import pytest
from tests.support import about, agent_of, nap

from gearshift import Budget, Cascade, Limits, ModelError, Orchestrator, Plan, Race, Step
from gearshift.testing import Call, ScriptedBackend, Turn

pytestmark = pytest.mark.looptime


def waste(result):
    return {cause: each.calls for cause, each in result.timing.wasted.items()}


async def test_the_silence_before_a_hedge_is_inference_on_the_critical_path():
    model = ScriptedBackend(Turn("late", first_token=99), "quick", hedged=True)
    result = await agent_of(model).run("go", route="standard", budget=Budget(seconds=8, first_token=7))
    in_models = sum(each.seconds for each in result.trace.critical_path if each.span and each.span.kind == "model")
    assert (result.output, result.timing.wall > 1) == ("quick", True)
    assert in_models == about(result.timing.wall) and result.timing.inference == about(result.timing.wall)


async def test_a_reply_that_was_asked_for_again_is_waste():
    model = ScriptedBackend(Call("nap", seconds=1), "four", "4")
    assert waste(await agent_of(model, tools=[nap]).run("go", output=int, route="standard")) == {"rejected": 1}


async def test_a_rung_that_failed_is_waste():
    down = ModelError("no", fault="bad_request")
    agent = agent_of(ScriptedBackend(down, "ok"), fast=ScriptedBackend(Call("nap", seconds=1), down), tools=[nap])
    assert waste(await agent.run("go", route=Cascade("fast", "standard"))) == {"rejected": 2, "retry": 2}


async def test_a_race_with_no_agreement_is_waste():
    agent = agent_of(ScriptedBackend("c"), fast=ScriptedBackend("a", "b"))
    result = await agent.run("go", route=Cascade(Race("fast", "fast", agree=2), "standard"))
    assert (result.output, waste(result)) == ("c", {"rejected": 2})


async def test_an_abandoned_plan_is_waste_with_its_steps():
    plan = Turn('{"steps": [{"id": "a", "task": "Do."}, ' + " " * 9 + '{"id": "b", "task": "Go on', seconds=10)
    agent = agent_of(ScriptedBackend(then=Turn("ok", first_token=0.1)), planner=ScriptedBackend(plan, plan))
    result = await agent.run("go", plan=True, route="standard")
    assert (result.status, result.cost.calls, waste(result)) == ("ok", 5, {"rejected": 4})


async def test_each_turn_of_a_long_loop_is_compacted_as_its_whole_history_would_be():
    async def read(page: int):
        return f"{page} " * (50 + page * 397 % 900)

    model = ScriptedBackend(*(Call("read", page=page) for page in range(60)), "done")
    agent = Orchestrator(standard=model.model(window=4_000), tools=[read], limits=Limits(turns=99))
    history = (await agent.run("go", route="standard")).messages
    assert len(model.requests[-1].messages) < 20
    for turn, request in list(enumerate(model.requests))[20::7]:
        fresh = ScriptedBackend("done")
        with_hook = Orchestrator(
            standard=fresh.model(window=4_000), tools=[read], hooks=[Replace(history[: 2 * turn + 1])]
        )
        await with_hook.run("go", route="standard")
        assert fresh.requests[0].messages == request.messages


@dataclasses.dataclass
class Replace:
    messages: list

    async def model_call(self, call, next):
        return await next(dataclasses.replace(call, messages=self.messages))


@pytest.mark.parametrize(("usd", "status"), [(0.2, "ok"), (0.002, "limit")])
async def test_steps_that_queue_for_money_all_get_their_turn(usd, status):
    model = ScriptedBackend(then=Turn("ok", first_token=1))
    plan = Plan([Step(id=f"s{n}", task="Do it.") for n in range(60)])
    result = await Orchestrator(standard=model.model(price=(1, 5))).run("go", plan=plan, budget=Budget(usd=usd))
    assert (result.status, result.cost.usd <= usd) == (status, True)
    assert status == "limit" or result.timing.wall < 17  # four at a time
