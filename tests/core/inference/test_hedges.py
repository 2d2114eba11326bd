import asyncio
import random
from functools import partial

import anyio
import pytest
from tests.support import about, agent_of, live_tasks, notices, spoken, watch

from gearshift import Budget, ConfigError, Limits, Orchestrator, Prior, tool
from gearshift.backend import Backend, Profile
from gearshift.errors import ModelError
from gearshift.testing import Call, ScriptedBackend, Turn

pytestmark = pytest.mark.looptime
PINNED = {"route": "standard", "plan": False}
USUAL, STALL = Turn("usual", first_token=0.5), Turn("stalled", first_token=100)
Hedged = partial(ScriptedBackend, hedged=True)


class OnHost(ScriptedBackend):
    def describe(self, model):
        return Profile(host="here")


async def taught(*replies, then=None, **options):
    """An agent that has seen its model start in half a second."""
    model = Hedged(*[USUAL] * 20, *replies, then=then)
    agent = agent_of(model, **options)
    for _ in range(20):
        await agent.run("go", **PINNED)
    return agent, model


async def test_a_request_later_than_the_learned_tail_is_hedged():
    agent, _ = await taught(STALL, Turn("hedge", first_token=0.5))
    result, events = await watch(agent, "go", **PINNED)
    loser, winner = (span for span in result.trace.spans if span.kind == "model")
    assert (spoken(events), result.timing.wall, notices(events)) == ("hedge", about(1.05), ["hedge"])
    assert (loser.status, loser.attributes["lost"], loser.end) == ("cancelled", True, about(1.05))
    assert (winner.attributes["hedge"], winner.parent) == (True, loser.parent)


async def test_the_first_request_can_still_win():
    agent, _ = await taught(Turn("first", first_token=0.8), STALL)
    before = live_tasks()
    result = await agent.run("go", **PINNED)
    assert (result.output, result.timing.wall, result.cost.calls) == ("first", about(0.8), 2)
    assert live_tasks() == before


@pytest.mark.parametrize("failing", [0, 1])
async def test_one_of_the_two_may_fail(failing):
    replies = [Turn("ok", first_token=1.3), Turn("ok", first_token=0.3)]
    replies[failing] = Turn(first_token=0.7, error=ModelError("oops"))
    agent, _ = await taught(*replies)
    result = await agent.run("go", **PINNED)
    assert (result.output, result.cost.calls) == ("ok", 2)


async def test_a_hedge_that_fails_is_replaced():
    agent, _ = await taught(STALL, ModelError("oops"), "third")
    result = await agent.run("go", **PINNED)
    assert result.output == "third" and result.timing.wall < 1.5


async def test_only_the_winner_is_heard_when_both_start_at_once():
    looks = []

    @tool(read_only=True)
    async def look(who: int) -> str:
        """Look."""
        looks.append(who)
        return "seen"

    class Tied(Backend):
        def __init__(self):
            self.requests, self.go = 0, asyncio.Event()

        async def stream(self, request, reply):
            who = self.requests = self.requests + 1
            if who == 2:
                asyncio.get_running_loop().call_soon(self.go.set)
            await self.go.wait()
            reply.add_text(f"From {who}.")
            if who <= 2:
                reply.add_call(name="look", arguments=f'{{"who": {who}}}')
            await anyio.sleep(0.01)
            reply.finish()

    agent = Orchestrator(standard=ScriptedBackend.model(Tied()), tools=[look])
    _, events = await watch(agent, "go", budget=Budget(first_token=1), **PINNED)
    assert (spoken(events), looks) == ("From 1.\n\nFrom 3.", [1])


async def test_a_deadline_closes_the_hedge_too():
    agent, _ = await taught(STALL, STALL)
    before = live_tasks()
    result = await agent.run("go", budget=Budget(seconds=1), **PINNED)
    assert (result.status, result.cost.calls, live_tasks()) == ("deadline", 2, before)


async def test_hedges_are_capped():
    chance = random.Random(0)
    agent, model = await taught(then=lambda _: STALL if chance.random() < 0.18 else USUAL)
    for _ in range(300):
        await agent.run("go", **PINNED)
    assert 15 <= len(model.requests) - 320 <= 0.1 * 320 + 5


async def test_hedging_can_be_turned_off():
    agent, _ = await taught(STALL, limits=Limits(hedges=0))
    assert (await agent.run("go", **PINNED)).output == "stalled"


async def test_a_silent_model_is_not_sat_out_beside_an_alternative():
    agent = Orchestrator(standard=[Hedged(STALL).model("first"), Hedged("second").model("second")])
    result = await agent.run("go", **PINNED)
    assert result.output == "second" and result.timing.wall < 5


@pytest.mark.parametrize(
    ("route", "budget", "output"),
    [("fast", None, "other"), ("standard", None, "stalled"), ("standard", Budget(seconds=20), "other")],
)
async def test_only_a_budget_of_time_lets_a_weaker_tier_rescue_a_call(route, budget, output):
    slow, other = Hedged(STALL), Hedged("other")
    agent = agent_of(other, fast=slow) if route == "fast" else agent_of(slow, fast=other)
    assert (await agent.run("go", route=route, budget=budget)).output == output


async def test_a_first_token_budget_hedges_before_anything_is_learned():
    fast = Hedged(STALL, Turn("quick", first_token=0.15))
    result, events = await watch(agent_of(Hedged(), fast=fast), "hi", route="fast", budget=Budget(first_token=0.5))
    assert (result.output, notices(events)) == ("quick", ["hedge"])
    assert result.timing.wall < 0.5


async def test_a_missed_first_token_is_noticed_once_and_the_answer_comes():
    agent = agent_of(Hedged(then=Turn("late but here", first_token=0.9, seconds=1)))
    result, events = await watch(agent, "hi", budget=Budget(first_token=0.5), **PINNED)
    assert (result.status, notices(events).count("first_token")) == ("ok", 1)
    assert result.trace.spans[0].attributes["first_text"] == about(0.9)


@pytest.mark.parametrize(
    ("kind", "options", "seconds"),
    [(Hedged, {}, 400), (Hedged, {"lane": "flex"}, 900), (OnHost, {}, 900)],
)
async def test_the_defaults_spare_slow_models(kind, options, seconds):
    agent = Orchestrator(standard=kind(then=Turn("worth it", first_token=seconds)).model(**options))
    assert (await agent.run("go", **PINNED)).output == "worth it"


async def test_a_shared_host_is_never_hedged():
    agent = Orchestrator(standard=[OnHost(STALL).model("first"), OnHost().model("second")])
    assert (await agent.run("go", budget=Budget(first_token=1), **PINNED)).cost.calls == 1


async def test_a_stream_that_stalls_leaves_time_for_another_try():
    agent, _ = await taught(Turn("one two", seconds=1000), "whole")
    result = await agent.run("go", budget=Budget(seconds=30), **PINNED)
    assert (result.output, result.timing.wall) == ("whole", pytest.approx(10, abs=0.1))


async def test_a_timeout_abandons_the_reads_of_its_reply():
    turn = Turn(calls=[Call("missing"), Call("missing")], seconds=100)
    result = await agent_of(Hedged(turn, "ok"), limits=Limits(silence=2)).run("go", **PINNED)
    assert (result.output, [message.role for message in result.messages]) == ("ok", ["user", "assistant"])


@pytest.mark.parametrize("options", [{"hedges": 2}, {"silence": 0}, {"first_content": "1"}, {"backoff": -1}])
async def test_bad_limits_are_refused(options):
    with pytest.raises(ConfigError, match=f"Limits.{next(iter(options))}"):
        Limits(**options)


@pytest.mark.parametrize(("prior", "status"), [(None, "ok"), (Prior(first_token=5), "deadline")])
async def test_a_short_deadline_brings_the_hedge_forward_unless_a_slow_start_was_stated(prior, status):
    models = [Hedged(STALL).model("first", prior=prior), Hedged("second").model("second")]
    result = await Orchestrator(standard=models).run("go", budget=Budget(seconds=2))
    assert (result.status, result.timing.wall) == (status, about(2 if prior else 1))


async def test_a_lone_silent_model_is_asked_again_halfway_to_the_deadline():
    result = await agent_of(Hedged(STALL, "again")).run("go", budget=Budget(seconds=30))
    assert (result.output, result.timing.wall) == ("again", about(15))


@pytest.mark.parametrize(("check", "seconds"), [(None, 0.9), (bool, 2)], ids=["live", "after its check"])
async def test_first_text_is_timed_in_a_run_that_is_not_streamed(check, seconds):
    agent = agent_of(ScriptedBackend(Turn("late but here", first_token=0.9, seconds=2)))
    result = await agent.run("hi", budget=Budget(first_token=0.5), check=check, **PINNED)
    assert result.trace.spans[0].attributes["first_text"] == about(seconds)


PAUSED = Turn("one two", seconds=1000)


async def beside_a_pause(standard, *fast, **options):
    models = {"standard": ScriptedBackend(*standard, hedged=True), "fast": ScriptedBackend(*fast, hedged=True)}
    agent = Orchestrator(**{tier: each.model(tier) for tier, each in models.items()}, **options)
    return await agent.run("go", route="standard", plan=False, budget=Budget(seconds=30))


async def test_a_standby_that_calls_a_tool_is_taken_while_there_is_time_for_more_turns():
    async def send() -> str:
        """Send."""
        return "sent"

    result = await beside_a_pause([PAUSED], Call("send"), Turn("done", seconds=2), tools=[send])
    assert (result.status, result.output) == ("ok", "done")


async def test_a_standby_is_used_when_the_paused_reply_fails():
    result = await beside_a_pause([Turn("one", seconds=29.5, error=ModelError("reset"))], "spare")
    assert (result.status, result.output) == ("ok", "spare")


async def test_a_standby_that_pauses_gets_one_of_its_own():
    result = await beside_a_pause([PAUSED, "whole"], PAUSED)
    assert (result.status, result.output) == ("ok", "whole")
