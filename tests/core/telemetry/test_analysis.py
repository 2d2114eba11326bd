import itertools

import anyio
import pytest
from tests.core.telemetry import workloads
from tests.core.telemetry.workloads import WORKLOADS, World, random_run
from tests.support import about, agent_of, nap

from gearshift import Budget, ConfigError, Ensemble, tool
from gearshift.testing import Call, ScriptedBackend, Turn

pytestmark = pytest.mark.looptime


def parts(timing):
    return timing.inference + timing.tools + timing.overlap + timing.waiting + timing.overhead


@pytest.mark.parametrize("seed", range(80))
async def test_the_five_parts_and_the_critical_path_each_sum_to_the_wall_time(seed):
    result = await random_run(seed, budget=Budget(seconds=4 if seed % 4 == 0 else None))
    timing, path = result.timing, result.trace.critical_path
    assert parts(timing) == pytest.approx(timing.wall)
    assert all(parts(step) == pytest.approx(step.wall) for step in timing.by_step.values())
    assert sum(segment.seconds for segment in path) == pytest.approx(timing.wall)
    assert all(earlier.end == later.start for earlier, later in itertools.pairwise(path))
    # On the virtual clock gearshift itself takes no time, so calls and waits must account for all of it.
    assert timing.overhead == pytest.approx(0, abs=0.02)
    assert sum(segment.seconds for segment in path if segment.span is None) == pytest.approx(0, abs=0.02)
    assert result.trace.what_if() == pytest.approx(timing.wall)
    assert result.trace.what_if(inference=3, tools=3) >= timing.wall / 3 - 1e-6


@pytest.mark.parametrize("speeds", [{"inference": 6}, {"tools": 2}, {"inference": 0.5, "tools": 4}], ids=str)
@pytest.mark.parametrize("workload", WORKLOADS)
async def test_what_if_matches_really_running_at_that_speed(workload, speeds):
    trace = (await workload(World())).trace
    rerun = await workload(World(**speeds))
    assert trace.what_if(**speeds) == pytest.approx(rerun.timing.wall, rel=0.05)


async def test_a_wait_that_a_cancellation_ended_follows_what_caused_the_cancellation():
    trace, rerun = (await workloads.abandoned_read(World())).trace, await workloads.abandoned_read(World(inference=6))
    assert trace.what_if(inference=6) == about(rerun.timing.wall)


def unexplained(trace):
    return sum(segment.seconds for segment in trace.critical_path if segment.span is None)


@pytest.mark.parametrize("workload", WORKLOADS)
async def test_calls_and_waits_explain_the_whole_critical_path(workload):
    assert unexplained((await workload(World())).trace) == about(0)


async def test_time_spent_on_work_that_is_then_cut_off_is_not_overhead():
    drafts = ScriptedBackend(Turn("a", seconds=1), Turn("b c d", seconds=60), then="fine")
    cut = await agent_of(drafts).run("go", route=Ensemble(drafts=2, draft_seconds=5))
    agent = agent_of(ScriptedBackend(Call("nap", seconds=60), then="fine"), tools=[tool(nap, background=True)])
    stopped = await agent.run("go", route="standard", budget=Budget(seconds=20))
    assert (cut.timing.wall, unexplained(cut.trace), unexplained(stopped.trace)) == (about(5), about(0), about(0))


@pytest.mark.looptime(False)
@pytest.mark.parametrize("workload", [workloads.early_reads, workloads.race, workloads.streamed_plan])
async def test_the_critical_path_sums_to_the_wall_time_on_the_real_clock(workload):
    trace = (await workload(World(100, 100))).trace
    assert sum(segment.seconds for segment in trace.critical_path) == pytest.approx(trace.timing.wall, abs=1e-9)


async def test_only_a_request_that_lost_to_another_is_hedging_waste():
    replies = Turn("late", first_token=500), Call("nap", seconds=1), Turn("a b", seconds=500)
    backend = ScriptedBackend(*replies, hedged=True)
    result = await agent_of(backend, tools=[nap]).run("go", route="standard", budget=Budget(seconds=8, first_token=4))
    assert {cause: waste.calls for cause, waste in result.timing.wasted.items()} == {"hedge": 1, "cancelled": 1}


async def test_a_slow_listener_does_not_stall_the_run():
    backend = ScriptedBackend(Call("nap", seconds=1), Turn("word " * 2_000, seconds=0))
    async with agent_of(backend, tools=[nap]).stream("go", route="standard") as run:
        await anext(run)
        await anyio.sleep(100)
        assert run.result.timing.wall == about(1)
        assert len([event async for event in run]) > 2_000


async def test_one_model_or_one_tool_can_be_sped_up():
    trace = (await workloads.escalation(World())).trace
    assert trace.what_if(inference=5, model="standard") == about(10 - 4)
    assert trace.what_if(inference=2, model="fast") == about(10 - 0.5)
    chains = (await workloads.two_chains(World(inference=3))).trace
    assert chains.what_if(tools=2, tool="read") == about(chains.timing.wall - 2)
    with pytest.raises(ConfigError, match="Unknown tool 'raed'"):
        chains.what_if(tools=2, tool="raed")
    with pytest.raises(ConfigError, match="inference"):
        chains.what_if(inference=0)


async def test_the_critical_path_follows_the_longer_chain():
    path = (await workloads.two_chains(World(inference=3))).trace.critical_path
    assert [(s.span.name, s.span.step_id) for s in path if s.span and s.seconds > 0.1] == [
        ("read", "fetch"),
        ("act", "store"),
        ("standard", "answer"),
    ]


async def test_busy_time_is_kept_apart_from_wall_time():
    timing = (await workloads.parallel_calls(World())).timing
    act, model = timing.by_tool["act"], timing.by_model["standard"]
    assert (act.calls, act.busy, act.wall) == (5, about(10), about(6))
    assert (model.busy, model.first_token, model.generation) == (about(9), about(2.25), about(6.75))
    assert timing.parallelism == about(19 / 15)


@pytest.mark.parametrize(
    ("workload", "cause", "seconds"),
    [(workloads.race, "race", 2 + 7), (workloads.escalation, "rejected", 3), (workloads.retry, "retry", 1)],
)
async def test_thrown_away_work_is_totalled_by_cause(workload, cause, seconds):
    result = await workload(World())
    assert {name: waste.seconds for name, waste in result.timing.wasted.items()} == {cause: about(seconds)}
    assert result.timing.wasted[cause].usd < result.cost.usd


async def test_drafts_that_feed_the_refiner_and_background_jobs_are_not_waste():
    world = World()
    assert not (await world.run(world.loop([Call("build", seconds=9)]))).timing.wasted
    assert (await workloads.ensemble(World())).timing.wasted["rejected"].seconds == about(2 + 1)
