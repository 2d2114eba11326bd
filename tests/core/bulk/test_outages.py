"""A job stops when nothing can work, pauses for an outage, and blames neither for one task's trouble."""

import asyncio

import anyio
import pytest
from tests.core.bulk.jobs import Billing, Journals, collect, timed
from tests.core.journal.crashing import World
from tests.support import about, nap, tool_results

from gearshift import Budget, CheckError, ModelError, Orchestrator, Task, tool
from gearshift.testing import Call, ScriptedBackend, Turn

pytestmark = pytest.mark.looptime
OK = Turn("Done.", first_token=1)


def down_between(start, end, otherwise=lambda request: OK, fault="server"):
    began = anyio.current_time()

    def reply(request):
        down = start <= anyio.current_time() - began < end
        return ModelError("It is down", fault=fault) if down else otherwise(request)

    return reply


@pytest.mark.parametrize(("fault", "status"), [("auth", 401), ("billing", 402), ("bad_request", 404)])
async def test_what_no_wait_will_mend_stops_the_job_and_a_later_pass_loses_nothing(fault, status):
    refusal = Turn(error=ModelError("The key is revoked", fault=fault, status=status), first_token=0.2)
    model, journal, seen = ScriptedBackend(then=refusal, hedged=True), Journals(), []
    with pytest.raises(ModelError, match=r"has stopped.*The key is revoked") as stop:
        async with Orchestrator(standard=model.model()).map(["go"] * 100, run_id="j", journal=journal) as results:
            async for result in results:
                seen.append(result.error)
    assert stop.value.fault == fault
    assert 3 <= len(model.requests) == seen.count("ModelError") <= 5
    later = await collect(Billing(then=OK).agent(), ["go"] * 100, run_id="j", journal=journal)
    assert [each.status for each in later] == ["ok"] * 100


async def test_a_key_revoked_midway_costs_only_the_tasks_under_way():
    model = Billing(then=down_between(2.5, 1e9, fault="auth"))
    with pytest.raises(ModelError, match="has stopped"):
        await collect(model.agent(), ["go"] * 2_000, concurrency=8)
    assert len(model.requests) <= 3 * 8 + 8 + 2


@pytest.mark.parametrize(("concurrency", "budget"), [(1, None), (8, Budget(seconds=5)), (None, None)])
async def test_an_outage_pauses_the_job_and_fails_no_task(concurrency, budget):
    model, told = Billing(then=down_between(0.5, 600)), []
    async with model.agent().map(["go"] * 100, concurrency=concurrency, budget=budget) as results:
        results.on_notice = told.append
        ended = [(each.task_id, each.status) async for each in results]
    assert sorted(ended) == sorted((str(number), "ok") for number in range(100))
    assert [text.split()[0] for text in told] == ["Paused", "The"]
    assert len(model.requests) < 100 + 3 * (50 + (concurrency or 36))


@pytest.mark.parametrize("journalled", [True, False])
async def test_an_outage_repeats_no_effect(journalled):
    world = World()
    reply = down_between(
        0.5, 60, lambda ask: OK if tool_results(ask.messages) else Call("send", to=ask.messages[0].text)
    )
    options = {"run_id": "j", "journal": Journals()} if journalled else {}
    results = await collect(Billing(then=reply).agent(tools=[world.send]), list("abcdefgh"), concurrency=4, **options)
    assert sorted(world.sent) == list("abcdefgh")
    assert sum(each.status == "ok" for each in results) == (8 if journalled else 4)


async def test_a_task_that_waited_out_an_outage_counts_what_it_spent_before():
    reply = down_between(0.5, 60, lambda ask: OK if tool_results(ask.messages) else Call("nap", seconds=1))
    model = Billing(then=reply)
    results = await collect(model.agent(tools=[tool(nap, read_only=True)]), ["go"] * 4)
    assert sum(each.cost.calls for each in results) == len(model.requests)


async def test_an_outage_that_does_not_end_stops_the_job_after_an_hour():
    model, started = Billing(then=down_between(0, 1e9)), anyio.current_time()
    with pytest.raises(ModelError, match=r"for 60 minutes.*It is down"):
        await collect(model.agent(), ["go"] * 2_000, concurrency=4)
    assert 3_600 < anyio.current_time() - started < 3_700
    assert len(model.requests) < 800


@pytest.mark.parametrize("concurrency", [1, 16])
async def test_tasks_that_always_fail_are_reported_and_the_rest_are_done(concurrency):
    model = Billing(then=lambda request: ModelError("Oops") if request.messages[0].text == "bad" else OK)
    tasks = ["go", "bad", "go", *["bad"] * 4, *["go"] * 40, "bad"]
    results, seconds = await timed(collect(model.agent(), tasks, concurrency=concurrency))
    assert {int(each.task_id) for each in results if each.error} == {1, 3, 4, 5, 6, 47}
    assert (len(results), seconds < 120) == (48, True)


async def test_a_failure_is_not_kept_from_an_input_that_waits_for_it():
    async def tasks():
        yield "first"
        await asyncio.Event().wait()

    async with Billing(then=ModelError("Oops")).agent().map(tasks()) as results:
        assert (await anext(results)).error == "ModelError"


async def test_one_users_bad_key_stops_nobody_elses_tasks():
    model = ScriptedBackend(then=lambda ask: ModelError("Bad key", fault="auth") if ask.api_key == "revoked" else OK)
    agent = Orchestrator(standard=model.model(api_key=lambda context: context.deps))
    tasks = [Task(str(number), "go", "revoked" if number < 20 else "good") for number in range(40)]
    assert [each.status for each in await collect(agent, tasks)] == ["partial"] * 20 + ["ok"] * 20


async def test_retry_failed_starts_only_failures_afresh_and_later_passes_see_the_latest():
    model = Billing("good", "bad", "bad", "good")
    options = {"run_id": "j", "journal": Journals(), "check": lambda answer: answer == "good", "route": "standard"}

    async def statuses(**more):
        results = await collect(model.agent(), ["a", "b"], concurrency=1, **options, **more)
        return [each.status for each in results], len(model.requests)

    assert await statuses(retry_failed=True) == await statuses() == (["ok", "check_failed"], 2)
    assert await statuses(retry_failed=True) == (["ok", "check_failed"], 3)
    assert await statuses(retry_failed=True) == await statuses() == (["ok", "ok"], 4)


async def test_the_report_sums_up_the_job():
    def reply(request):
        task = request.messages[0].text
        if task == "refuse":
            return ModelError("No", fault="refused")
        return OK if tool_results(request.messages) else Call("nap", seconds=int(task))

    async with Billing(then=reply).agent(tools=[nap]).map(["2", "refuse", "6"]) as results:
        spent = sum([each.cost.usd async for each in results])
    report = results.report
    assert (report.outcomes, report.usd) == ({"ok": 2, "error": 1}, pytest.approx(spent))
    assert (report.inference, report.tools) == (about(2), about(8))
    assert ([each.id for each in report.slowest], [each.id for each in report.failed]) == (["2", "0", "1"], ["1"])
    assert "tools 8.0 s (80%)" in str(report)


@pytest.mark.parametrize("trouble", [Turn("Half of", finish=None), Turn("Late.", first_token=1e6)])
async def test_cut_or_silent_replies_are_an_outage_too(trouble):
    began = anyio.current_time()
    model = Billing(then=lambda request: trouble if 2.5 < anyio.current_time() - began < 200 else OK)
    results = await collect(model.agent(), ["go"] * 60, budget=Budget(seconds=30), concurrency=4)
    assert [each.status for each in results] == ["ok"] * 60


@pytest.mark.parametrize("trouble", [Turn("Half of", finish=None), Turn("Late.", first_token=1e6)])
async def test_the_last_tasks_are_not_paid_for_again_when_cut_or_silent(trouble):
    model = Billing(then=lambda request: OK if request.messages[0].text == "go" else trouble)
    results, seconds = await timed(collect(model.agent(), ["go"] * 4 + ["hard"] * 4, budget=Budget(seconds=30)))
    assert (sum(each.status == "ok" for each in results), len(results), seconds < 31) == (4, 8, True)


@pytest.mark.parametrize("known", [{}, {"0": True}])
async def test_a_check_that_can_judge_no_task_stops_the_job(known):
    model = Billing(then=lambda request: request.messages[0].text)
    job = collect(model.agent(), map(str, range(40)), check=lambda answer: known[answer], concurrency=2)
    if known:
        assert len(await job) == 40
    else:
        with pytest.raises(CheckError, match=r"has stopped.*KeyError"):
            await job
        assert len({request.messages[0].text for request in model.requests}) <= 22
