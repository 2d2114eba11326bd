import pytest
from tests.core.routing.world import TASK, agent_with, forecast, is_right, model

from gearshift import Budget, Message, ModelError, Orchestrator, Prior, Single
from gearshift.backend import Price, Profile
from gearshift.testing import ScriptedBackend, Turn

pytestmark = pytest.mark.looptime

STANDARD, PRIORITY, FLEX = Single("standard"), Single("standard", lane="priority"), Single("standard", lane="flex")
PRICES = {"standard": Price(2, 10, cached=0.2), "priority": Price(4, 20, cached=0.4), "flex": Price(1, 5, cached=0.1)}
TIMES = {"standard": (1, 9), "priority": (1, 4), "flex": (100, 108)}
LONG_HISTORY = [Message("user", "word " * 64_000)]


class Lanes(ScriptedBackend):
    def __init__(self, prices=PRICES, times=TIMES, full=None):
        def reply(request):
            if request.lane == full:
                return ModelError("The lane is full.", fault="rate_limit", status=429, retry_after=600)
            return Turn("word " * 160, first_token=times[request.lane][0], seconds=times[request.lane][1])

        super().__init__(then=reply)
        self._prices = prices

    def describe(self, model):
        return Profile(prices=self._prices)


async def practise(agent, route):
    for _ in range(12):
        await agent.run(TASK, route=route, plan=False)


async def warmed(lane="auto", **options):
    backend = Lanes(**options)
    agent = Orchestrator(standard=backend.model("s", lane=lane))
    await practise(agent, "standard")
    return agent, backend


@pytest.mark.parametrize(
    ("budget", "lane"),
    [
        (Budget(), "standard"),
        (Budget(seconds=60), "standard"),
        (Budget(usd=1), "standard"),
        (Budget(seconds=7), "priority"),
        (Budget(seconds_per_usd=1), "priority"),
        (Budget(seconds_per_usd=1e6), "flex"),
        (Budget(seconds_per_usd=1e5, seconds=20), "standard"),
    ],
)
async def test_the_budget_chooses_the_lane(budget, lane):
    agent, backend = await warmed()
    result = await agent.run(TASK, budget=budget, plan=False)

    assert (result.status, backend.requests[-1].lane) == ("ok", lane)


async def test_flex_is_taken_when_nothing_else_fits_the_money():
    agent, _ = await warmed()

    assert (await agent.explain(TASK, budget=Budget(usd=0.0015))).route == FLEX


async def test_priority_is_not_bought_for_a_sooner_first_token():
    agent, _ = await warmed()
    budget = Budget(first_token=0.9)
    usual, bought = [await forecast(agent, route, budget=budget) for route in (STANDARD, PRIORITY)]

    assert min(usual.p_late, bought.p_late) > 0.5
    assert (await agent.explain(TASK, budget=budget)).route == STANDARD


@pytest.mark.parametrize("options", [{"lane": "standard"}, {"prices": {"standard": PRICES["standard"]}}])
async def test_only_priced_lanes_of_an_auto_model_are_candidates(options):
    agent, _ = await warmed(**options)
    decision = await agent.explain(TASK, budget=Budget(seconds=7, usd=1))

    assert (decision.route, decision.alternatives) == (STANDARD, ())


async def test_a_lane_that_proves_no_faster_is_not_paid_for_again():
    agent, backend = await warmed(times=TIMES | {"priority": (1, 11)})
    for _ in range(8):
        await agent.run(TASK, budget=Budget(seconds=9.5), plan=False)

    assert [backend.requests[index].lane for index in (12, -1)] == ["priority", "standard"]


async def test_a_full_lane_is_not_chosen():
    agent, _ = await warmed(full="priority")
    await agent.run(TASK, route=PRIORITY)

    assert (await agent.explain(TASK, budget=Budget(seconds=7))).route == STANDARD


@pytest.mark.parametrize("check", [None, is_right])
@pytest.mark.parametrize(("lane", "price"), [("priority", 2), ("flex", 0.5)])
async def test_a_named_lane_is_forecast_on_that_lane_and_changes_no_answer(lane, price, check):
    (usual, _), (pinned, _) = await warmed("standard"), await warmed(lane)
    route = Single("standard", lane=lane)
    await practise(usual, route)
    standard, named = [await forecast(usual, each, check=check) for each in (STANDARD, route)]

    for expected in (named, await forecast(pinned, STANDARD, check=check)):
        assert expected.seconds == pytest.approx(TIMES[lane][1], rel=0.2)
        assert expected.usd == pytest.approx(price * standard.usd, rel=0.15)
    assert named.p_wrong == standard.p_wrong


async def test_a_pinned_lane_has_its_own_prior_unless_the_user_gives_one():
    async def seconds(**options):
        return (await forecast(agent_with(standard=model("s", **options)), "standard")).seconds

    assert await seconds(lane="priority") < await seconds() < 10 < await seconds(lane="flex")
    assert await seconds(lane="priority", prior=Prior(tokens_per_second=80)) == pytest.approx(await seconds(), rel=0.01)


async def test_a_checked_route_moves_its_drafts_to_the_lane():
    agent, backend = await warmed()
    await agent.run(TASK, check=lambda answer: True, budget=Budget(seconds=7), plan=False)

    assert {request.lane for request in backend.requests[12:]} == {"priority"}


@pytest.mark.parametrize(("warm", "cold"), [(STANDARD, PRIORITY), (PRIORITY, STANDARD)])
async def test_the_cache_stays_on_the_lane_that_wrote_it(warm, cold):
    agent, _ = await warmed()
    history = (await agent.run("Read this.", history=LONG_HISTORY, route=warm)).messages
    staying, leaving = [await forecast(agent, route, "And then?", history=history) for route in (warm, cold)]

    assert leaving.usd > 2 * staying.usd
