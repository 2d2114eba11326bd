import itertools
import math
import random

import anyio
import pytest
from tests.core.routing.world import TASK, agent_with, forecast, is_right, model, sometimes_wrong, teach

from gearshift import (
    Backstop,
    Budget,
    Cascade,
    Council,
    Ensemble,
    Message,
    Model,
    Orchestrator,
    Prior,
    Race,
    Single,
    Specialist,
)
from gearshift.backend import Backend, Price, Profile
from gearshift.testing import Call, ScriptedBackend, Turn

pytestmark = pytest.mark.looptime


class Described(Backend):
    def __init__(self, **profile):
        self._profile = Profile(**profile)

    def describe(self, model):
        return self._profile


async def test_a_prior_on_the_model_sets_the_first_forecast():
    prior = Prior(first_token=5, tokens_per_second=20, error_rate=0.4)
    expected = await forecast(agent_with(model("f", prior=prior)), "fast")

    assert expected.seconds == pytest.approx(5 + 200 / 20, rel=0.2)
    assert expected.p_wrong == pytest.approx(0.4)
    assert expected.usd is None


async def test_the_smaller_model_is_not_assumed_faster():
    agent = agent_with(model("f", seconds=6), model("s", seconds=0.4))
    for tier in ("fast", "standard"):
        await teach(agent, tier, 8)

    assert (await agent.explain(TASK, budget=Budget(seconds=1.5))).route == Single("standard")


async def test_time_is_learned_as_a_distribution():
    draw = random.Random(1)
    agent = agent_with(model("f", seconds=lambda _: 2 * draw.lognormvariate(0, 0.5)))
    await teach(agent, "fast", 150)

    for seconds, late in ((2, 0.5), (2 * math.exp(0.5 * 1.28), 0.1)):
        assert (await forecast(agent, "fast", budget=Budget(seconds=seconds))).p_late == pytest.approx(late, abs=0.08)


async def test_a_slowdown_is_noticed_within_a_few_calls_and_one_outlier_is_not_one():
    times = iter([1] * 60 + [30] + [1] * 10 + [10] * 5)
    agent = agent_with(model("f", seconds=lambda _: next(times)))
    await teach(agent, "fast", 61)
    assert (await forecast(agent, "fast")).seconds < 1.3

    await teach(agent, "fast", 15)
    assert (await forecast(agent, "fast")).seconds > 7


async def test_calls_that_time_cuts_short_count_as_slow():
    agent = agent_with(model("f", seconds=60))
    assert (await forecast(agent, "fast", budget=Budget(seconds=3))).p_late < 0.1
    for _ in range(4):
        await agent.run(TASK, route="fast", budget=Budget(seconds=3))

    assert (await forecast(agent, "fast", budget=Budget(seconds=3))).p_late > 0.7


async def test_losing_races_does_not_make_a_slow_model_look_fast():
    agent = agent_with(model("f", seconds=0.1), model("s", seconds=4))
    await teach(agent, "standard", 10)
    await teach(agent, Race("fast", "standard"), 40)

    assert (await forecast(agent, "standard")).seconds == pytest.approx(4, rel=0.2)


async def test_a_long_answer_does_not_make_a_slow_starter_look_quick():
    quick = ScriptedBackend(then=Turn("word " * 10, first_token=1, seconds=9)).model("a")
    wordy = ScriptedBackend(then=Turn("word " * 900, first_token=3, seconds=4)).model("b")
    agent = Orchestrator(fast=quick, standard=wordy)
    for tier in ("fast", "standard") * 5:
        await agent.run(TASK, route=tier)

    assert (await agent.explain(TASK, budget=Budget(first_token=2))).route == Single("fast")
    assert (await agent.explain(TASK, budget=Budget(seconds=6))).route == Single("standard")


async def test_a_heavy_tail_does_not_distort_the_first_token_quantile():
    times = itertools.cycle([0.5] * 10 + [0.8] * 9 + [100])
    agent = agent_with(model("f", seconds=lambda _: next(times)))
    await teach(agent, "fast", 100)
    (endpoint,) = (await agent._engine.pool.load()).own("fast")

    assert agent._engine.config.stats.first_token_quantile(endpoint, 0.9) == pytest.approx(0.8, rel=0.02)


async def test_the_time_of_tools_and_checks_is_counted():
    async def look() -> str:
        """Look."""
        await anyio.sleep(5)
        return "seen"

    async def slow_check(answer):
        await anyio.sleep(3)
        return True

    backend = ScriptedBackend(
        then=lambda r: Turn("right", first_token=1) if r.messages[1:] else Turn(calls=[Call("look")], first_token=1)
    )
    agent = Orchestrator(standard=backend.model(), tools=[look])
    await teach(agent, "standard", 12, check=slow_check)

    assert (await forecast(agent, "standard", check=slow_check)).seconds == pytest.approx(10, rel=0.1)


async def test_a_queue_is_counted():
    agent = agent_with(model("f", seconds=2, concurrency=1))
    await teach(agent, "fast", 10)
    async with anyio.create_task_group() as tasks:
        for _ in range(5):
            tasks.start_soon(lambda: agent.run(TASK, route="fast"))
        await anyio.sleep(0.5)

        assert (await forecast(agent, "fast")).seconds == pytest.approx(11, rel=0.15)


async def test_drafts_on_one_processor_slow_each_other():
    three, prior = Race("fast", "fast", "fast"), Prior(first_token=1, tokens_per_second=20)
    apart, shared = [
        await forecast(agent_with(Model("f", backend=backend, prior=prior)), three, check=is_right)
        for backend in (Described(), Described(host="cpu", concurrency=3))
    ]

    assert shared.seconds > 2.5 * apart.seconds


async def test_models_that_take_turns_on_one_processor_are_not_raced():
    def look(path: str) -> str:
        return path

    backend = Described(host="cpu", concurrency=1)
    fast = Model("f", backend=backend, prior=Prior(first_token=2, tokens_per_second=30, error_rate=0.7))
    standard = Model("s", backend=backend, prior=Prior(first_token=10, tokens_per_second=6, error_rate=0.4))
    agent = Orchestrator(fast=fast, standard=standard, tools=[look])
    alone, raced = [await forecast(agent, route, check=is_right) for route in ("fast", Race("fast", "fast"))]

    assert raced.seconds > 1.5 * alone.seconds
    for mistake_seconds in (100, 300, 3_000):
        decision = await agent.explain(TASK, check=is_right, budget=Budget(mistake_seconds=mistake_seconds))
        assert "race" not in str(decision.route)


async def test_drafts_that_share_one_place_run_in_turn_so_racing_them_gains_nothing():
    backend = Described(host="cpu", concurrency=1)
    agent = agent_with(Model("f", backend=backend), Model("s", backend=backend))

    for tiers in (["standard"] * 3, ["fast", "fast"], ["standard", "fast"], ["fast", "standard"]):
        raced, in_turn = [await forecast(agent, kind(*tiers), check=is_right) for kind in (Race, Cascade)]
        assert in_turn.seconds < raced.seconds < 1.25 * in_turn.seconds
        assert raced.risk == pytest.approx(in_turn.risk, abs=0.015)


async def test_repeats_of_one_ask_say_less_of_its_words_than_as_many_asks():
    risks = []
    for hard in (["prove lemma a"] * 20, [f"prove lemma {letter}" for letter in "abcdefghijklmnopqrst"]):
        agent = agent_with(model("f", lambda task: "wrong" if "prove" in task else "right"))
        await teach(agent, "fast", [task for n, each in enumerate(hard) for task in (each, f"add up {n}")])
        risks.append((await forecast(agent, "fast", "prove lemma z")).p_wrong)

    assert risks[0] < risks[1] - 0.05


async def test_a_warm_cache_is_counted_before_moving_down_and_moving_up_is_always_allowed():
    def cached(name, usd, error_rate):
        backend = Described(prices={"standard": Price(usd, usd, cached=usd / 10)})
        return Model(name, backend=backend, prior=Prior(first_token=0.5, tokens_per_second=150, error_rate=error_rate))

    def history(written_by, words):
        return [Message("user", "word " * words), Message("assistant", "Done.", model=written_by)]

    agent, budget = agent_with(cached("f", 1, 0.1), cached("s", 3, 0.1)), Budget(seconds=60)
    assert (await agent.explain("And 3+4?", history=history(None, 64_000), budget=budget)).route == Single("fast")
    assert (await agent.explain("And 3+4?", history=history("s", 64_000), budget=budget)).route == Single("standard")

    agent = agent_with(cached("f", 1, 0.3), cached("s", 3, 0.05))
    assert (await agent.explain("Prove it.", history=history("f", 64_000), budget=budget)).route == Single("standard")


async def test_drafts_that_fail_together_earn_less_credit_than_independent_ones():
    tasks, three = [f"Task {number}" for number in range(120)], Cascade("fast", "fast", "fast")
    risks = []
    for answer in (sometimes_wrong(1 / 3), lambda task: "right" if int(task[5:]) % 3 else "wrong"):
        agent = agent_with(model("f", answer))
        await teach(agent, three, tasks, check=is_right)
        risks.append((await forecast(agent, three, "Task 500", check=is_right)).risk)

    assert risks[0] < 0.15
    assert risks[1] == pytest.approx(1 / 3, abs=0.08)


async def test_feedback_exposes_a_check_that_passes_wrong_answers():
    async def lenient(answer):
        return True

    agent, route = agent_with(model("f", sometimes_wrong(0.4))), Cascade("fast", "standard")
    before = await agent.run(TASK, route=route, check=lenient)
    await teach(agent, route, 150, check=lenient)
    after = await agent.run(TASK, route=route, check=lenient)

    assert before.risk < 0.08
    assert after.risk == pytest.approx(0.4, abs=0.12)
    assert after.steps[0].decision.forecast.risk == pytest.approx(0.4, abs=0.12)


async def test_a_model_that_only_sees_what_another_failed_is_not_blamed_for_the_hard_tasks():
    def fails(*remainders):
        return lambda task: "wrong" if int(task[5:]) % 10 in remainders else "right"

    agent = agent_with(model("f", fails(0, 1, 2)), model("s", fails(0)))
    await teach(agent, Cascade("fast", "standard"), [f"Task {number}" for number in range(200)], check=is_right)

    assert (await forecast(agent, "standard", "Task 500")).p_wrong < 0.2


async def test_the_risk_of_a_result_follows_what_the_check_said():
    agent = agent_with(model("f", "wrong"))
    unchecked = await agent.run(TASK, route="standard")
    passed = await agent.run(TASK, route="standard", check=is_right)
    rejected = await agent.run(TASK, route="fast", check=is_right)

    assert passed.risk < unchecked.risk < 0.5 < rejected.risk


@pytest.mark.parametrize("check", [None, is_right])
@pytest.mark.parametrize("seconds", [None, 0, 4])
@pytest.mark.parametrize(
    "route",
    [
        "sql",
        Race("fast", "sql", "standard", agree=2),
        Council("sql", "fast", merger="planner"),
        Ensemble(drafts=1, rounds=3, distill="top-k"),
        Ensemble(drafter="fast", quorum=2, draft_tokens=50, draft_seconds=0),
        Cascade(Race("fast", Cascade("sql", "fast")), Ensemble(), Council(Race("sql", "sql", agree=2), "planner")),
    ],
    ids=str,
)
async def test_any_route_has_a_sound_forecast(route, seconds, check):
    priced = {name: model(name, price=(1, 2)) for name in "fs"}
    agent = agent_with(*priced.values(), specialists={"sql": Specialist("Writes SQL")})
    expected = await forecast(agent, route, check=check, budget=Budget(seconds=seconds))

    assert 0 <= expected.seconds <= (100 if seconds is None else seconds * 1.02)
    assert 0 < expected.usd < 0.1
    assert min(expected.p_wrong, expected.p_late) >= 0
    assert 0 < expected.p_wrong + expected.p_late <= 1 + 1e-6


async def test_without_a_check_a_cascade_earns_nothing():
    agent = agent_with()

    assert (await forecast(agent, Cascade("fast", "standard"))).risk == pytest.approx(0.25, abs=0.02)


@pytest.mark.parametrize("nest", [Race, Cascade, lambda race: Backstop(Single("planner"), race)])
async def test_a_right_draft_that_loses_an_unchecked_race_earns_nothing(nest):
    quick, slow = (Prior(first_token=seconds, tokens_per_second=1e4, error_rate=0.5) for seconds in (0.01, 1e5))
    agent = agent_with(model("f", prior=quick), planner=model("p", prior=slow))
    raced = await forecast(agent, nest(Race("fast", "fast", "fast")), budget=Budget(seconds=5))

    assert raced.p_wrong == pytest.approx(0.5, abs=0.03)


async def test_words_learned_from_ascii_asks_count_in_other_asks():
    agent = agent_with(model("f", lambda task: "wrong" if "snake_case" in task else "right"))
    await teach(agent, "fast", [f"{kind}? {number}" for number in range(30) for kind in ("snake_case", "plain_words")])
    hard, easy = [await forecast(agent, "fast", f"{kind}? \u00e9") for kind in ("snake_case", "plain_words")]

    assert hard.p_wrong > easy.p_wrong + 0.2


@pytest.mark.parametrize(("tries", "stronger"), [(4, "standard"), (100, "fast")])
async def test_it_takes_more_than_bad_luck_to_make_the_standard_model_look_the_weaker(tries, stronger):
    def wrong_once_in(count):
        answers = itertools.cycle(["wrong", *["right"] * (count - 1)])
        return lambda task: next(answers)

    agent = agent_with(model("f", wrong_once_in(6)), model("s", wrong_once_in(2)))
    for tier, runs in (("fast", 30), ("standard", tries)):
        for _ in range(runs):
            await agent.run(TASK, route=tier, check=is_right)
    errors = {tier: (await forecast(agent, tier, check=is_right)).p_wrong for tier in ("fast", "standard")}

    assert min(errors, key=errors.get) == stronger


async def test_names_of_a_str_subclass_are_not_mistaken_for_one_another():
    """A policy that draws its routes with numpy has such names, and each is freed before the next is made."""

    class Name(str):
        pass

    def policy(context):
        for name in ["ensemble", "fast"] * 20:
            assert context.forecast(Name(name)) == context.forecast(name)
        return "standard"

    assert (await agent_with(policy=policy).run(TASK)).status == "ok"
