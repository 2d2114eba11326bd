"""The default policy as a new user meets it: no history, no feedback, and seldom a check."""

import asyncio
import gc
import random

import anyio
import pytest
from tests.core.routing.world import TASK, agent_with, forecast, is_right
from tests.support import about, notices, watch

from gearshift import Backstop, Budget, Cascade, Ensemble, Limits, Orchestrator, Race, Single, tool
from gearshift.runtime.run import Run
from gearshift.testing import Call, ScriptedBackend, Turn

pytestmark = pytest.mark.looptime


def served(name, reply, *, seconds=1.0, price=None, hedged=True):
    """A model as a provider serves it: requests may run side by side."""

    def turn(request):
        text, wait = (each(request) if callable(each) else each for each in (reply, seconds))
        return text if isinstance(text, Call) else Turn(text, first_token=wait / 4, seconds=wait)

    price = price or {"f": (0.5, 1.5)}.get(name, (10, 30))
    return ScriptedBackend(then=turn, hedged=hedged).model(name, price=price)


def pair(fast=0.4, standard=1.5, **options):
    return Orchestrator(
        fast=served("f", "f says so, at length", seconds=fast),
        standard=served("s", "s says so, at length", seconds=standard),
        **options,
    )


async def play(agent, runs, *, pause=0, task=TASK, **options):
    results = []
    for _ in range(runs):
        results.append(await agent.run(task, plan=False, **options))
        await anyio.sleep(pause)
    return results


def by_standard(results):
    return sum(result.status == "ok" and result.steps[0].model == "s" for result in results)


def probes(results):
    return [
        s for result in results for s in result.trace.spans if s.kind == "model" and s.attributes["purpose"] == "probe"
    ]


def considered(decision):
    return [each.route for each in (decision, *decision.alternatives)]


async def test_a_standard_model_that_is_quicker_than_its_prior_is_found_at_once():
    results = await play(pair(), 100, budget=Budget(seconds=3))

    assert by_standard(results) >= 95
    assert results[0].steps[0].decision.route == Backstop("standard", "fast")
    assert results[-1].steps[0].decision.route == Single("standard")


async def test_a_standard_model_with_no_chance_is_soon_left_out():
    results = await play(pair(standard=30), 100, budget=Budget(seconds=3))

    assert {result.status for result in results} == {"ok"}
    assert sum(result.steps[0].decision.route == Single("fast") for result in results) >= 80


@pytest.mark.parametrize("before", [0, 50])
async def test_a_slow_spell_does_not_exile_a_model(before):
    speed = {"now": 4}
    agent, options = pair(standard=lambda _: speed["now"]), {"pause": 60, "budget": Budget(seconds=20)}
    await play(agent, before, **options)
    speed["now"] = 120
    await play(agent, 10, **options)
    speed["now"] = 4

    assert by_standard(await play(agent, 100, **options)) >= 80


@pytest.mark.parametrize("budget", [Budget(), Budget(seconds=600), Budget(usd=5), Budget(seconds_per_usd=1e5)])
async def test_speed_and_price_alone_move_nothing_to_the_weaker_model(budget):
    assert by_standard(await play(pair(standard=60), 40, budget=budget)) == 40


async def test_an_unused_tier_is_probed_for_a_small_share_of_the_money_and_none_of_the_time():
    results = await play(pair(fast=3), 200)

    assert 0 < sum(span.usd for span in probes(results)) < 0.05 * sum(result.cost.usd for result in results)
    assert all(result.timing.wall == about(1.5) and result.timing.parallelism for result in results)
    probed = next(result for result in results if probes([result]))
    assert (probed.cost.calls, probed.timing.wasted["probe"].calls) == (2, 1)
    assert probed.trace.sequential_tokens == results[0].trace.sequential_tokens


async def test_runs_that_call_a_tool_and_outlast_a_probe_are_freed_without_the_garbage_collector():
    async def note() -> str:
        return "noted"

    def runs():
        return sum(type(each) is Run for each in gc.get_objects())

    standard = served("s", lambda request: "done" if request.messages[-1].role == "tool" else Call("note"))
    agent = Orchestrator(fast=served("f", "late", seconds=60), standard=standard, tools=[note])
    gc.disable()
    try:
        before = runs()
        assert any(span.status == "cancelled" for span in probes(await play(agent, 40)))
        assert runs() - before <= 1
    finally:
        gc.enable()


async def test_probes_of_a_costly_tier_keep_to_their_share_too():
    results = await play(pair(standard=30), 400, budget=Budget(seconds=3))

    assert sum(span.usd for span in probes(results)) < 0.05 * sum(result.cost.usd for result in results)


@pytest.mark.parametrize(
    ("built", "asked"),
    [
        ({"limits": Limits(probes=0)}, {}),
        ({"policy": "fixed"}, {}),
        ({}, {"route": "standard"}),
        ({}, {"allow": lambda model: model.id == "s"}),
        ({}, {"budget": Budget(usd=1)}),
    ],
)
async def test_no_probe_is_made_where_it_is_not_wanted(built, asked):
    assert {result.cost.calls for result in await play(pair(**built), 80, **asked)} == {1}


async def test_models_that_cannot_be_hedged_get_no_extra_call():
    agent = Orchestrator(fast=served("f", "a", hedged=False), standard=served("s", "a", hedged=False))

    assert {result.cost.calls for result in await play(agent, 80, budget=Budget(seconds=5))} == {1}


async def test_a_probe_runs_no_tool_and_its_failure_is_nobodys():
    ran = []

    @tool(read_only=True)
    async def look() -> str:
        """Look."""
        ran.append(1)
        return "seen"

    for reply in (Call("look"), RuntimeError("Broken.")):
        fast = ScriptedBackend(then=reply, hedged=True).model("f", price=(1, 1))
        results = await play(Orchestrator(fast=fast, standard=served("s", "fine"), tools=[look]), 60)
        assert probes(results)
        assert (by_standard(results), ran) == (60, [])


async def learned_error(fast, standard):
    agent = Orchestrator(fast=served("f", fast, seconds=0.2), standard=served("s", standard))
    for number in range(300):
        await agent.run(f"Question {number}", plan=False)
    return (await forecast(agent, "fast", "Question 301")).p_wrong


async def test_disagreement_on_short_answers_is_evidence_about_the_weaker_model():
    draw = random.Random(0)

    assert await learned_error(lambda _: "42" if draw.random() < 0.4 else "41", "42") == pytest.approx(0.6, abs=0.12)
    assert await learned_error("42.", "42") < 0.15


async def test_differing_prose_is_no_evidence():
    assert await learned_error("It is some forty or so.", "I make it about forty.") == pytest.approx(0.25)


async def test_with_a_check_a_tier_is_tried_again_and_its_other_models_draft():
    agent = Orchestrator(fast=[served("f", "a"), served("f2", "a")], standard=served("s", "a"))
    routes = considered(await agent.explain(TASK, check=is_right))

    assert Cascade("fast", "standard", "standard") in routes
    assert Race("fast", Single("fast", index=1), "fast") in routes


async def test_drafts_come_from_the_models_that_the_route_names():
    agent = Orchestrator(fast=[served("f", "1"), served("f2", "2")], standard=served("s", "3"))
    for route in (Race("fast", Single("fast", index=1)), Ensemble(drafts=2, drafter="fast", spread=True)):
        assert {"f", "f2"} <= set((await agent.run(TASK, route=route)).timing.by_model)


async def test_a_failed_step_never_goes_to_a_weaker_tier():
    agent = Orchestrator(fast=served("f", "right"), standard=served("s", "wrong"), limits=Limits(routes=("single",)))
    result = await agent.run(TASK, check=is_right, plan=False)

    assert (result.status, list(result.timing.by_model)) == ("check_failed", ["s"])


async def test_five_tool_loops_are_enough_to_forecast_the_next():
    @tool(read_only=True)
    async def read(page: int) -> str:
        """Read a page."""
        await anyio.sleep(0.5)
        return "word " * 800

    draw, length = random.Random(0), {}

    def work(request):
        turn = sum(message.role == "assistant" for message in request.messages)
        if turn < length.setdefault(request.messages[0].text, draw.randint(20, 29)):
            return Turn(calls=[Call("read", page=turn)], first_token=1)
        return Turn("right", first_token=1)

    models = {name: ScriptedBackend(then=work, hedged=True).model(name, price=(3, 15)) for name in ("fast", "standard")}
    agent, options = Orchestrator(**models, tools=[read]), {"check": is_right, "budget": Budget(seconds=600)}
    cold = await agent.explain("Job.", **options)
    assert "turns" in cold.forecast.assumed
    assert "race" not in " ".join(map(str, considered(cold)))

    results = [await agent.run(f"Job {number}.", plan=False) for number in range(6)]
    expected, last = results[-1].steps[0].decision.forecast, results[-1]
    assert 0.5 < expected.usd / last.cost.usd < 2
    assert 0.5 < expected.seconds / last.timing.wall < 2
    assert "turns" not in expected.assumed


async def test_a_forecast_says_what_it_assumes_until_that_is_measured():
    agent = pair()
    assert (await agent.explain(TASK)).forecast.assumed == ("time", "error")

    for result in await play(agent, 12):
        result.feedback(correct=True)
    assert (await forecast(agent, "standard")).assumed == ()


async def test_a_risk_that_no_route_meets_is_noticed():
    agent = agent_with()

    assert "risk" in notices((await watch(agent, TASK, budget=Budget(risk=0.001), plan=False))[1])
    assert notices((await watch(agent, TASK, budget=Budget(risk=0.5), plan=False))[1]) == []


async def test_a_risk_equal_to_the_prior_buys_no_ensemble():
    assert (await pair().explain(TASK, budget=Budget(risk=0.1))).route == Single("standard")


async def test_a_reply_that_pauses_is_waited_for_and_its_model_stays_in_use():
    pausing = ScriptedBackend(then=Turn("first rest", first_token=0.5, seconds=14.5), hedged=True)
    agent = Orchestrator(fast=served("f", "quick"), standard=pausing.model("s"))
    pausing_runs = await play(agent, 30, route="standard", budget=Budget(seconds=16))

    assert {result.output for result in pausing_runs} == {"first rest"}
    assert by_standard(await play(agent, 5)) == 5


async def test_being_cut_off_by_deadlines_opens_no_breaker():
    agent = pair(standard=200)
    await play(agent, 30, route="standard", budget=Budget(seconds=12))

    assert by_standard(await play(agent, 1, route="standard", budget=Budget(seconds=1_000))) == 1


@pytest.mark.parametrize(
    "fast",
    [{"language": "python", "code": "def f():\n    return 0"}, {"language": "python", "code": "pass  # to do later"}],
)
async def test_a_field_that_agrees_does_not_vouch_for_code_that_differs(fast):
    standard = {"language": "python", "code": "def f():\n    return 1"}
    agent = Orchestrator(fast=served("f", fast, seconds=0.2), standard=served("s", standard, seconds=9))

    assert by_standard(await play(agent, 150, output=dict[str, str])) == 150


async def test_agreement_on_easy_questions_earns_no_trust_on_another_kind():
    agent = Orchestrator(fast=served("f", "yes", seconds=0.2), standard=served("s", "yes", seconds=9))

    assert by_standard((await play(agent, 200, task="Is this number even?"))[-20:]) == 0
    assert by_standard(await play(agent, 1, task="Prove that every planar graph has a four colouring.")) == 1


@pytest.mark.parametrize("earlier", [0, 1])
async def test_a_standard_model_that_starts_sooner_than_its_prior_is_found(earlier):
    await play(agent := pair(standard=1.6), earlier, route="fast")

    assert by_standard(await play(agent, 50, budget=Budget(first_token=1))) >= 45


@pytest.mark.parametrize(("seconds", "at_last"), [(1.6, 10), (6, 0)])
async def test_a_burst_risks_one_late_first_token_on_an_untimed_standard_model(seconds, at_last):
    agent = pair(standard=seconds)

    async def burst():
        runs = (agent.run(TASK, plan=False, budget=Budget(first_token=1)) for _ in range(10))
        return by_standard(await asyncio.gather(*runs))

    async with agent:
        counts = [await burst() for _ in range(8)]

    assert (counts[0], counts[-1]) == (1, at_last)


async def test_a_model_that_sits_idle_while_runs_come_thick_and_fast_is_tried_again():
    speed = {"now": 120}
    agent = pair(standard=lambda _: speed["now"])
    await play(agent, 10, budget=Budget(seconds=3))
    speed["now"] = 1.5

    assert by_standard(await play(agent, 200, budget=Budget(seconds=3))) >= 100
