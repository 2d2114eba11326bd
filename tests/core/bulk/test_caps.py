"""A cap on a job holds exactly, across kills, and does not slow a job that fits it."""

import random

import pytest
from tests.core.bulk.jobs import PRICE, Billing, Journals, collect, timed
from tests.support import nap, tool_results

from gearshift import Budget, ConfigError, Orchestrator, Task
from gearshift.testing import Call, Turn

pytestmark = pytest.mark.looptime


def words(request):
    return Turn("abc " * int(request.messages[0].text), first_token=0.3, seconds=0.3)


async def test_a_cap_of_five_times_the_cost_barely_slows_a_job():
    tasks = ["10"] * 500
    free, unhindered = await timed(collect(Billing(then=words).agent(), tasks))
    cap = 5 * sum(each.cost.usd for each in free)
    capped, seconds = await timed(collect((model := Billing(then=words)).agent(), tasks, usd=cap))
    assert {each.status for each in capped} == {"ok"}
    assert len(model.requests) == 500
    assert seconds <= 1.3 * unhindered


async def test_a_reply_cut_by_its_reservation_is_asked_for_again():
    model = Billing(then=words)
    results = await collect(model.agent(), ["5"] * 10 + ["900"], usd=0.03, concurrency=1)
    limits = [each.max_tokens for each in model.requests[10:]]
    assert limits[0] < 900 <= limits[-1]
    assert (results[-1].status, results[-1].output.split()) == ("ok", ["abc"] * 900)
    assert sum(each.cost.usd for each in results) == pytest.approx(model.usd)


async def test_the_effects_of_a_cut_reply_run_only_from_the_whole_one():
    sent = []

    async def send(text: str) -> None:
        """An effect."""
        sent.append(text)

    def reply(request):
        if request.messages[0].text == "short" or len(request.messages) > 1:
            return "Done."
        return Turn("abc " * 300, calls=[Call("send", text="hi")])

    results = await collect(Billing(then=reply).agent(tools=[send]), ["short"] * 9 + ["long"], usd=0.03, concurrency=1)
    assert (results[-1].status, results[-1].cost.calls > 2, sent) == ("ok", True, ["hi"])


async def test_long_replies_under_a_small_cap_waste_none_of_it_on_guesses():
    results = await collect(Billing(then=words).agent(), ["1000"] * 100, usd=0.105)
    assert sum(each.status == "ok" for each in results) == 10


async def test_each_tasks_own_cap_holds_beside_the_jobs():
    results = await collect(Billing(then=words).agent(), ["50", "500"] * 20, usd=0.2, budget=Budget(usd=0.002))
    assert sorted(each.status for each in results) == ["limit"] * 20 + ["ok"] * 20
    assert max(each.cost.usd for each in results) <= 0.002


async def test_job_usd_counts_every_pass_and_can_be_raised(tmp_path):
    model, tasks = Billing(then=words), ["100"] * 30
    for cap, done in ((0.0105, range(8, 11)), (0.0105, range(8, 11)), (0.05, [30])):
        async with model.agent(state=tmp_path) as agent:
            results = await collect(agent, tasks, run_id="job", job_usd=cap)
        assert model.usd <= cap
        assert sum(each.status == "ok" for each in results) in done


async def test_usd_still_caps_one_pass_of_a_job():
    model, journal = Billing(then=words), Journals()
    await collect(model.agent(), ["100"] * 30, run_id="job", journal=journal, job_usd=1, usd=0.005)
    assert 0.003 < model.usd <= 0.005


async def test_one_job_cannot_spend_from_two_maps_at_once(tmp_path):
    agent = Billing(then=words).agent(state=tmp_path)
    async with agent.map(["1"], run_id="job", job_usd=1):
        with pytest.raises(ConfigError, match="Job 'job' is running"):
            await collect(agent, ["2"], run_id="job", job_usd=1)


@pytest.mark.parametrize("options", [{"job_usd": 1}, {"job_usd": 1, "run_id": "job"}, {"job_usd": -1}])
async def test_job_usd_is_refused_where_it_could_not_be_kept(options):
    with pytest.raises(ConfigError, match="job_usd"):
        Billing().agent().map(["1"], **options)


@pytest.mark.parametrize("seed", range(8))
async def test_no_cap_is_passed_with_long_tailed_replies_and_kills(seed):
    chance = random.Random(seed)
    lengths = [min(3_000, int(8 * chance.paretovariate(0.9))) for _ in range(40)]
    tasks = [Task(str(number), str(length)) for number, length in enumerate(lengths)]
    cap = chance.choice([0.3, 1, 3]) * sum(lengths) * 10e-6
    per_pass = chance.choice([None, cap / 2])

    def essay(length):
        return "abcdefghijklmno " * (length // 4) + "end"

    def reply(request):
        return Turn(essay(int(request.messages[0].text)), first_token=chance.random())

    model, journal = Billing(then=reply), Journals(latency=chance.choice([0, 0.05]))
    options = {
        "run_id": "job",
        "journal": journal,
        "job_usd": cap,
        "usd": per_pass,
        "concurrency": chance.randint(1, 20),
    }
    for _ in range(3):
        before = model.usd
        await journal.kill(collect(model.agent(), tasks, **options), after=chance.uniform(0.1, 3))
        assert model.usd - before <= (per_pass or cap)
    results = await collect(model.agent(), tasks, **options)
    assert 0 < model.usd <= cap
    for result in results:
        assert (result.status, result.output) in (("limit", None), ("ok", essay(lengths[int(result.task_id)])))


@pytest.mark.parametrize(("count", "price"), [(30, PRICE), (120, PRICE), (30, (0, 0))])
async def test_no_task_spends_its_deadline_waiting_for_the_jobs_money(count, price):
    model = Billing(then=Turn("word " * 40, first_token=1, seconds=20))
    agent = Orchestrator(standard=model.model(price=price))
    results, seconds = await timed(collect(agent, ["go"] * count, budget=Budget(seconds=30), usd=count * 0.0025))
    assert [each.status for each in results] == ["ok"] * count
    assert seconds < (81 if price == PRICE else 21)


async def test_tasks_with_a_deadline_wait_for_the_first_reply_and_not_for_its_tools():
    model = Billing(then=lambda request: "Done." if tool_results(request.messages) else Call("nap", seconds=20))
    _, seconds = await timed(collect(model.agent(tools=[nap]), ["go"] * 30, budget=Budget(seconds=60), usd=0.1))
    assert seconds < 21
