import asyncio
import random

import anyio
import pytest
from tests.support import about, agent_of, notices, watch

from gearshift import Budget, Cascade, GearshiftError, Limits, Orchestrator, Plan, Step
from gearshift.errors import ModelError
from gearshift.testing import ScriptedBackend, Turn

pytestmark = pytest.mark.looptime
PINNED = {"route": "standard", "plan": False}


def busy(seconds):
    return ModelError("busy", fault="rate_limit", status=429, retry_after=seconds)


def pair(first, second, **options):
    return Orchestrator(standard=[first.model("first"), second.model("second")], **options)


@pytest.mark.parametrize("attempts", [1, 3, 12])
async def test_each_model_gets_exactly_its_attempts(attempts):
    first, second = (ScriptedBackend(then=ModelError("down")) for _ in range(2))
    with pytest.raises(ModelError, match=r"first.*second"):
        await pair(first, second, limits=Limits(attempts=attempts)).run("go", **PINNED)
    assert (len(first.requests), len(second.requests)) == (attempts, attempts)


async def test_a_long_backoff_is_not_sat_out_beside_an_alternative():
    result = await pair(ScriptedBackend(busy(20)), ScriptedBackend("second")).run("go", **PINNED)
    assert (result.output, result.timing.wall) == ("second", about(0))


async def test_it_comes_back_to_the_first_model_when_the_alternative_fails():
    agent = pair(ScriptedBackend(busy(20), "first"), ScriptedBackend(ModelError("no key", fault="auth")))
    result = await agent.run("go", **PINNED)
    assert (result.output, result.timing.wall) == ("first", about(20))


async def test_three_hours_are_waited_under_a_deadline_of_eight():
    agent = agent_of(ScriptedBackend(busy(3 * 3600), "at last"))
    result, events = await watch(agent, "go", budget=Budget(seconds=8 * 3600), **PINNED)
    assert (result.output, result.timing.waiting, notices(events)) == ("at last", about(3 * 3600), ["retry"])


@pytest.mark.parametrize(("budget", "why"), [(Budget(seconds=0.5), "deadline"), (None, "Limits.backoff")])
async def test_three_hours_are_not_waited_otherwise(budget, why):
    with pytest.raises(ModelError, match=why) as caught:
        await agent_of(ScriptedBackend(busy(3 * 3600))).run("go", budget=budget, **PINNED)
    result = caught.value.result
    assert (result.status, result.timing.wall) == ("deadline" if budget else "partial", about(0))


async def test_one_cool_down_holds_every_run_and_releases_them_gradually():
    times = []

    def reply(_):
        times.append(anyio.current_time())
        return Turn(first_token=0.1, error=busy(2)) if len(times) <= 50 else "ok"

    async with agent_of(ScriptedBackend(then=reply)) as agent:
        runs = [asyncio.create_task(agent.run("go", **PINNED)) for _ in range(50)]
        await anyio.sleep(1)
        results = await asyncio.gather(agent.run("a newcomer", **PINNED), *runs)
    later = [time - times[0] for time in times[50:]]
    assert {result.status for result in results} == {"ok"} and len(later) == 51
    assert min(later) == about(2.1) and 3 < max(later) < 4
    assert sum(time < 2.5 for time in later) <= 5


async def test_queued_calls_keep_to_a_cool_down_that_began_while_they_waited():
    model = ScriptedBackend(Turn(first_token=1, error=busy(10)), then="ok")
    async with Orchestrator(standard=model.model(concurrency=1)) as agent:
        results = await asyncio.gather(*(agent.run("go", **PINNED) for _ in range(3)))
    assert min(result.timing.wall for result in results) == about(11)


async def test_a_run_has_one_budget_of_retries():
    model = ScriptedBackend(then=Turn(first_token=0.1, error=ModelError("down")))
    plan = Plan([Step(id=f"s{n}", task="x") for n in range(20)])
    with pytest.raises(GearshiftError):
        await agent_of(model, limits=Limits(attempts=5)).run("go", plan=plan, route="standard")
    assert len(model.requests) == 20 + 20 + 4


async def test_the_breaker_passes_over_a_dead_model_until_it_is_back():
    dead = True
    first = ScriptedBackend(then=lambda _: ModelError("down") if dead else "first")
    agent = pair(first, ScriptedBackend(then="second"))
    for _ in range(30):
        assert (await agent.run("go", **PINNED)).output == "second"
    assert len(first.requests) == 10
    dead = False
    await anyio.sleep(11)
    assert [(await agent.run("go", **PINNED)).output for _ in range(2)] == ["first", "first"]


async def test_an_open_breaker_leaves_a_lone_model_in_use():
    agent = agent_of(ScriptedBackend(*[ModelError("down")] * 12, "back"))
    for _ in range(4):
        with pytest.raises(ModelError):
            await agent.run("go", **PINNED)
    assert (await agent.run("go", **PINNED)).output == "back"


async def test_the_breaker_stays_shut_at_a_fifth_of_calls_although_failures_end_first():
    chance = random.Random(0)
    first = ScriptedBackend(then=lambda _: ModelError("oops") if chance.random() < 0.2 else Turn("ok", first_token=1))
    second = ScriptedBackend(then="ok")
    async with pair(first, second, limits=Limits(attempts=8, hedges=0)) as agent:
        await asyncio.gather(*(agent.run("go", **PINNED) for _ in range(200)))
    assert len(second.requests) <= 3  # after four failures of one call, its backoff is long enough to move on


async def test_our_own_backoff_shrinks_to_fit_a_short_deadline():
    result = await agent_of(ScriptedBackend(ModelError("oops"), "ok")).run("go", budget=Budget(seconds=0.1))
    assert result.output == "ok"


async def test_an_earlier_answer_stands_when_a_wait_would_pass_the_deadline():
    agent = agent_of(ScriptedBackend("rough", busy(60)))
    result = await agent.run("go", route=Cascade("fast", "standard"), check=lambda _: False, budget=Budget(seconds=5))
    assert (result.status, result.output) == ("deadline", "rough")


@pytest.mark.parametrize("reply", ["", Turn("The total is", finish=None)], ids=["empty", "cut"])
async def test_a_run_with_only_broken_replies_raises_and_has_no_output(reply):
    with pytest.raises(ModelError) as caught:
        await agent_of(ScriptedBackend(then=reply)).run("go", budget=Budget(seconds=5))
    result = caught.value.result
    assert (caught.value.fault, result.status, result.output, result.cost.calls) == ("incomplete", "partial", None, 3)


@pytest.mark.parametrize("fault", ["auth", "billing"])
async def test_a_cascade_does_not_send_a_refused_key_again(fault):
    model = ScriptedBackend(then=ModelError("no", fault=fault))
    with pytest.raises(ModelError):
        await agent_of(model).run("go", route=Cascade("fast", "standard", "planner"))
    assert len(model.requests) == 1


@pytest.mark.parametrize(("seconds", "output"), [(5, "second"), (90, "first"), (None, "first")])
async def test_a_rate_that_is_used_up_until_after_the_deadline_is_not_waited_for(seconds, output):
    first = ScriptedBackend(then="first").model("first", requests_per_minute=1)
    agent = Orchestrator(standard=[first, ScriptedBackend("second").model("second")])
    await agent.run("go", **PINNED)
    assert (await agent.run("go", budget=Budget(seconds=seconds), **PINNED)).output == output
