import pytest
from tests.core.routing.world import TASK, agent_with, forecast, is_right, model, sometimes_wrong, teach
from tests.support import nap

from gearshift import Budget, Cascade, Ensemble, Limits, Message, Orchestrator, Plan, Prior, Race, Relay, Single, Step
from gearshift_policies import Adaptive, Fixed

pytestmark = pytest.mark.looptime


def considered(decision):
    return [each.route for each in (decision, *decision.alternatives)]


async def test_the_choice_has_the_least_loss_and_the_rest_say_why_not():
    agent = agent_with(model("f", price=(1, 2)), model("s", price=(5, 20)))
    decision = await agent.explain(TASK, check=is_right)
    losses = [
        each.forecast.seconds + 300 * each.forecast.risk + 200 * each.forecast.usd
        for each in (decision, *decision.alternatives)
        if "loss" in each.reason
    ]

    assert len(losses) > 3 and losses == sorted(losses)
    assert {route.kind for route in considered(decision)} == {"single", "cascade", "race"}
    assert all(each.reason for each in decision.alternatives)


async def test_with_a_check_a_saving_buys_no_more_risk_than_the_standard_model_has_with_its_retries():
    fast, standard = model("f", price=(1, 1), prior=Prior(error_rate=0.33)), model("s", price=(150, 150))
    decision = await agent_with(fast, standard, limits=Limits(drafts=1)).explain(TASK, check=is_right)
    others = {each.route: each for each in decision.alternatives}
    cheaper = others[Cascade("fast", "standard", "standard")]

    assert decision.route == Cascade("standard", "standard")
    assert cheaper.reason == "may be worse than the standard model"
    assert decision.forecast.risk < cheaper.forecast.risk < others[Single("standard")].forecast.risk + 0.01


@pytest.mark.parametrize(
    ("budget", "opener"),
    [(Budget(risk=0.2), "fast"), (Budget(risk=0.09), "standard"), (Budget(mistake_seconds=1_000), "standard")],
)
async def test_a_new_checked_job_starts_on_the_standard_model_if_the_budget_asks_for_safety(budget, opener):
    decision = await agent_with(tools=[nap]).explain(TASK, check=is_right, budget=budget)

    assert decision.route == Relay(opener, "standard", "standard")


async def test_limits_bound_the_search():
    narrow = await agent_with(limits=Limits(drafts=2)).explain(TASK, check=is_right)
    plain = await agent_with(limits=Limits(routes=("single",))).explain(TASK, check=is_right, budget=Budget(risk=0))

    assert Race("fast", "fast") in considered(narrow)
    assert Race("fast", "fast", "fast") not in considered(narrow)
    assert set(considered(plain)) == {Single("fast"), Single("standard")}


async def test_tiers_that_borrow_one_model_count_once():
    assert considered(await Orchestrator(fast=model("only")).explain(TASK)) == [Single("standard")]


async def test_a_risk_that_cannot_be_met_is_said_so():
    assert "no route meets the risk" in (await agent_with().explain(TASK, budget=Budget(risk=0.001))).reason


async def test_money_rules_routes_out():
    agent = agent_with(model("f", price=(1, 1)), model("s", price=(100, 100)))
    decision = await agent.explain(TASK, budget=Budget(usd=0.001))

    assert decision.route == Single("fast")
    assert decision.alternatives[0].reason == "costs too much"


async def test_without_a_cap_nothing_costs_over_eight_standard_calls():
    agent = agent_with(model("f", price=(90, 90), prior=Prior(error_rate=0.01)), model("s", price=(1, 1)))

    assert (await agent.explain(TASK)).route == Single("standard")
    assert (await agent.explain(TASK, budget=Budget(usd=1))).route == Single("fast")


async def test_no_signal_means_standard_even_when_it_is_very_slow():
    agent = agent_with(standard=model("s", prior=Prior(tokens_per_second=2)))

    assert (await agent.explain("请证明任意大于二的偶数都可以写成两个素数之和")).route == Single("standard")


async def test_a_model_too_small_for_the_history_is_ruled_out():
    history = [Message("user", "word " * 24_000), Message("assistant", "So far so good.")]
    decision = await agent_with(model("f", window=8_000)).explain("go on", history=history, budget=Budget(seconds=1))

    assert considered(decision) == [Single("standard")]


async def taught_by_topic(easy, hard, **options):
    agent = agent_with(model("f", lambda task: "right" if task in easy else "wrong", seconds=0.5), **options)
    for tier in ("fast", "standard"):
        await teach(agent, tier, [task for pair in zip(easy, hard, strict=True) for task in pair])
    return agent


SUMS = [f"thanks, what is {number}+{number % 7}?" for number in range(60)]
MIGRATIONS = [
    f"Migrate table t{n} to the new schema, dropping the old columns once every row is copied." for n in range(60)
]


async def test_a_short_approval_inherits_the_risk_of_what_it_approves():
    agent = await taught_by_topic(SUMS, MIGRATIONS)
    history = [Message("user", "Tidy the database."), Message("assistant", f"I propose this. {MIGRATIONS[0]}")]

    approval = await forecast(agent, "fast", "yes do it", history=history)
    assert approval.p_wrong > 2 * (await forecast(agent, "fast", "yes do it")).p_wrong
    assert (await agent.explain("yes do it", history=history)).route == Single("standard")
    assert (await forecast(agent, "fast", "thanks, what is 3+4?", history=history)).p_wrong < 0.1


async def test_the_ask_is_scored_and_not_the_instructions():
    plain = await taught_by_topic(SUMS[:20], MIGRATIONS[:20])
    wordy = await taught_by_topic(SUMS[:20], MIGRATIONS[:20], instructions=" ".join(MIGRATIONS))

    assert (await forecast(wordy, "fast", "hi")).p_wrong == (await forecast(plain, "fast", "hi")).p_wrong


async def test_words_are_learned_in_scripts_without_spaces():
    agent = await taught_by_topic(
        [f"请把句子翻译成英文{n}" for n in range(40)], [f"请证明这个数学定理{n}" for n in range(40)]
    )

    assert (await forecast(agent, "fast", "请把句子翻译成法文")).p_wrong < 0.35
    assert (await forecast(agent, "fast", "请证明这个几何定理")).p_wrong > 0.65


async def test_wrong_priors_are_unlearned_from_checks_alone():
    agent = agent_with(model("f", "wrong", seconds=2), model("s", seconds=2))
    for _ in range(20):
        await agent.run(TASK, check=is_right)

    assert set((await agent.explain(TASK, check=is_right)).route.tiers()) == {"standard"}


async def test_an_avoided_tier_is_tried_now_and_then_but_only_under_a_check():
    async def calls_to_fast(**options):
        fast = model("f", prior=Prior(error_rate=0.95, first_token=20), price=(1, 1))
        agent = agent_with(fast, model("s", price=(1, 1)))
        for _ in range(70):
            assert (await agent.run(TASK, **options)).status == "ok"
        return len(fast.backend.requests)

    assert 1 <= await calls_to_fast(check=is_right) <= 20
    assert await calls_to_fast() == 0


async def test_another_try_is_made_only_when_it_is_worth_its_time():
    async def calls(mistake_seconds):
        only = model("s", "wrong", seconds=4)
        agent = Orchestrator(standard=only, planner=model("p", "wrong", seconds=4), limits=Limits(routes=("single",)))
        return (await agent.run(TASK, check=is_right, budget=Budget(mistake_seconds=mistake_seconds))).cost.calls

    assert (await calls(5), await calls(300)) == (1, 2)


async def test_a_step_is_not_given_up_because_the_safest_route_is_too_slow():
    slow = model("s", prior=Prior(tokens_per_second=2.5), seconds=80)
    agent = agent_with(
        model("f", "wrong"), slow, policy=lambda c: Adaptive().route(c) if c.tried else Race("fast", "fast")
    )
    result = await agent.run(TASK, check=is_right, budget=Budget(risk=0.001), plan=False)

    assert (result.status, result.steps[0].model) == ("ok", "s")


async def test_invalid_output_escalates_without_a_check_and_is_learned_as_an_error():
    agent = agent_with(model("f", "four", seconds=0.1, prior=Prior(error_rate=0.1)), model("s", "4"))
    results = [await agent.run(TASK, output=int, budget=Budget(seconds=60), plan=False) for _ in range(4)]

    assert [result.output for result in results] == [4] * 4
    assert (results[0].cost.calls, results[-1].cost.calls) == (3, 1)
    assert (await forecast(agent, "fast")).p_wrong == pytest.approx(0.1)


async def test_a_rare_invalid_output_is_not_taken_for_the_rule():
    answers = iter(["four"] * 2 + ["4"] * 30)
    agent = agent_with(model("f", lambda _: next(answers)))
    for _ in range(31):
        await agent.run(TASK, output=int, route="fast")

    assert 0.25 < (await forecast(agent, "fast", output=int)).p_wrong < 0.3


async def test_an_ensemble_is_a_candidate_once_its_record_is_known():
    agent = agent_with(standard=model("s", sometimes_wrong(0.3)))
    assert Ensemble() not in considered(await agent.explain(TASK))
    await teach(agent, "ensemble", 12)

    assert Ensemble() in considered(await agent.explain(TASK))


async def test_a_plan_shares_its_risk_and_time_and_decides_again_as_steps_finish():
    contexts = []

    def watching(context):
        contexts.append(context)
        return Adaptive().route(context)

    plan = Plan(steps=[Step(id="a", task="Sum.", difficulty=0), Step(id="b", task="Prove ${a}.", difficulty=1)])
    result = await agent_with(policy=watching).run(TASK, plan=plan, budget=Budget(seconds=60, risk=0.36))
    first, second = contexts

    assert first.risk == pytest.approx(0.2)
    assert first.seconds_left < 58
    assert 0.25 < second.risk < 0.36
    assert Ensemble() in considered(result.steps[1].decision)
    assert first.forecast("standard").p_wrong < 0.1 < second.forecast("standard").p_wrong


async def test_the_same_runs_give_the_same_decisions():
    async def decisions():
        agent = agent_with(model("f", sometimes_wrong(0.4)), model("s", sometimes_wrong(0.1), seconds=3))
        results = [await agent.run(f"Task {n}", check=is_right, budget=Budget(seconds=5)) for n in range(40)]
        return [(result.steps[0].decision.route, round(result.risk, 3)) for result in results]

    assert await decisions() == await decisions()


@pytest.mark.parametrize(
    ("policy", "route", "status"),
    [
        ("fixed", Single("standard"), "ok"),
        (Fixed("fast"), Single("fast"), "check_failed"),
        ("cascade", Cascade("fast", "standard"), "ok"),
    ],
)
async def test_the_simple_policies(policy, route, status):
    result = await agent_with(model("f", "wrong"), policy=policy).run(TASK, check=is_right)

    assert (result.steps[0].decision.route, result.status) == (route, status)
