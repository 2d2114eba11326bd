import pytest
from tests.support import about, notices, watch

from gearshift import Budget, Cascade, ConfigError, Orchestrator, Plan, Race, Single, Step
from gearshift.backend import Price, Profile, Usage
from gearshift.errors import ModelError
from gearshift.testing import Call, ScriptedBackend, Turn

pytestmark = pytest.mark.looptime
PRICE = (10, 100)
ESSAY = Turn("abc " * 300, seconds=0.1)
"""About three cents."""


def side_by_side(count):
    return Plan([Step(id=f"s{n}", task="Write.") for n in range(count)])


class Laned(ScriptedBackend):
    served = None

    def describe(self, model):
        return Profile(prices={"flex": Price(5, 5), "standard": Price(10, 10), "priority": Price(20, 20)})

    async def stream(self, request, reply):
        await super().stream(request, reply)
        reply.usage, reply.lane = Usage(input=50, output=50), self.served


@pytest.mark.parametrize("usd", [0.01, 0.05, 0.1, 0.2])
async def test_parallel_steps_do_not_overshoot(usd):
    agent = Orchestrator(standard=ScriptedBackend(then=ESSAY).model(price=PRICE))
    result = await agent.run("go", plan=side_by_side(8), route="standard", budget=Budget(usd=usd))
    assert result.status == "limit" and usd - 0.005 < result.cost.usd <= usd


async def test_a_race_does_not_overshoot():
    agent = Orchestrator(standard=ScriptedBackend(then=ESSAY).model(price=PRICE))
    result = await agent.run("go", route=Race(*["standard"] * 4), budget=Budget(usd=0.05))
    assert result.status == "ok" and result.cost.usd <= 0.05


@pytest.mark.parametrize(("usd", "seconds"), [(0.1, 5), (50, 2)], ids=["tight: in turn", "ample: together"])
async def test_calls_wait_for_reservations_rather_than_fail(usd, seconds):
    agent = Orchestrator(standard=ScriptedBackend(then=Turn("short", seconds=1)).model(price=PRICE))
    result = await agent.run("go", plan=side_by_side(4), route="standard", budget=Budget(usd=usd))
    assert (result.status, result.timing.wall) == ("ok", about(seconds))


async def test_an_ample_budget_sends_no_limit_that_the_model_might_refuse():
    model = ScriptedBackend("ok")
    await Orchestrator(standard=model.model(price=PRICE)).run("go", route="standard", budget=Budget(usd=100))
    assert model.requests[0].max_tokens is None


@pytest.mark.parametrize("fault", ["bad_request", "window"])
async def test_a_server_that_refuses_the_budgets_limit_is_asked_without_it(fault):
    model = ScriptedBackend(then=lambda ask: ModelError("too many tokens", fault=fault) if ask.max_tokens else "ok")
    agent = Orchestrator(standard=model.model(price=(2, 10)))
    results = [await agent.run("go", route="standard", budget=Budget(usd=1)) for _ in range(2)]
    assert [(result.output, result.cost.calls) for result in results] == [("ok", 2), ("ok", 1)]


async def test_a_reply_cut_by_the_models_own_limit_can_be_escalated_under_an_ample_budget():
    agent = Orchestrator(standard=ScriptedBackend(Turn("half", finish="length"), "whole").model(price=PRICE))
    assert (await agent.run("go", route=Cascade("fast", "standard"), budget=Budget(usd=100))).output == "whole"


async def test_a_run_inside_a_tool_reserves_from_its_parent():
    inner = Orchestrator(standard=ScriptedBackend(then=ESSAY).model(price=PRICE))
    results = []

    async def delegate() -> str:
        """Have it written."""
        results.append(await inner.run("Write.", route="standard"))
        return "done"

    model = ScriptedBackend([Call("delegate")] * 4, then="ok").model(price=PRICE)
    outer = await Orchestrator(standard=model, tools=[delegate]).run("go", route="standard", budget=Budget(usd=0.05))
    assert len(results) == 4 and 0 < sum(each.cost.usd for each in results) < outer.cost.usd <= 0.05


@pytest.mark.parametrize(("served", "lane", "usd"), [(None, "priority", 0.002), ("standard", "standard", 0.001)])
async def test_cost_follows_the_lane_served(served, lane, usd):
    model = Laned("ok")
    model.served = served
    result = await Orchestrator(standard=model.model()).run("go", route=Single("standard", lane="priority"))
    assert (model.requests[0].lane, result.trace.spans[-1].attributes["lane"]) == ("priority", lane)
    assert result.cost.usd == pytest.approx(usd)


@pytest.mark.parametrize(
    ("lane", "status", "usd", "then"),
    [("priority", 529, None, "standard"), ("flex", 429, 1, "standard"), ("flex", 429, 0.004, "flex")],
)
async def test_a_full_lane_falls_back_when_the_budget_allows(lane, status, usd, then):
    full = ModelError("full", fault="rate_limit" if status == 429 else "server", status=status, retry_after=30)
    model = Laned(full, "ok")
    result, events = await watch(
        Orchestrator(standard=model.model(lane=lane)), "go", route="standard", budget=Budget(usd=usd)
    )
    assert [request.lane for request in model.requests] == [lane, then]
    assert (result.timing.wall, "lane" in notices(events)) == (about(30 * (then == lane)), then != lane)


async def test_an_unknown_lane_is_refused():
    with pytest.raises(ConfigError, match="flex"):
        Single("fast", lane="flexi")
