"""A run's log tells how it really ended, and what went wrong on the way is a warning."""

from contextlib import suppress

import pytest
import structlog
from tests.core.bulk.jobs import Journals
from tests.support import about, agent_of, nap

from gearshift import Budget, ModelError, Orchestrator, StorageError
from gearshift.testing import Call, ScriptedBackend, Turn

pytestmark = pytest.mark.looptime
DOWN = ModelError("500 from the provider", fault="server")


@pytest.fixture
def lines():
    capture = structlog.testing.LogCapture()
    structlog.configure(processors=[capture])
    yield capture.entries
    structlog.reset_defaults()


async def test_the_last_line_gives_the_cost_and_the_time_split(lines):
    model = ScriptedBackend(Call("nap", seconds=2), Turn("Done.", first_token=1))
    result = await Orchestrator(standard=model.model(price=(2, 10)), tools=[nap]).run("go")
    expected = {"event": "run.finished", "status": "ok", "reason": None, "usd": result.cost.usd}
    expected |= {"seconds": about(3), "tools": about(2), "inference": about(1)}
    assert {name: lines[-1][name] for name in expected} == expected
    assert result.cost.usd > 0 and {each["log_level"] for each in lines} == {"info"}


@pytest.mark.parametrize(
    ("reply", "options", "status", "reason"),
    [
        (Turn("Late.", first_token=9), {"budget": Budget(seconds=1)}, "deadline", "deadline"),
        ("Wrong.", {"check": lambda answer: False}, "check_failed", "check"),
        (DOWN, {}, "partial", "500 from the provider"),
    ],
)
async def test_a_run_that_is_not_ok_ends_on_a_warning_and_its_trace_agrees(lines, reply, options, status, reason):
    traces = []
    async with agent_of(ScriptedBackend(then=reply), exporters=[traces.append]) as agent:
        with suppress(ModelError):
            await agent.run("go", **options)
    last, whole = lines[-1], traces[0].spans[0]
    assert (last["event"], last["log_level"], last["status"]) == ("run.finished", "warning", status)
    assert reason in last["reason"]
    assert (whole.status, whole.attributes["outcome"], whole.attributes["reason"]) == ("error", status, last["reason"])


async def test_a_failed_request_and_a_failover_are_warnings_in_a_run_that_ends_well(lines):
    await agent_of(ScriptedBackend(then=DOWN), fast=ScriptedBackend("Done.")).run("go", route="standard")
    warned = {each.get("kind", each["event"]): each for each in lines if each["log_level"] == "warning"}
    assert warned["model.finished"]["fault"] == "server" and "500" in warned["failover"]["reason"]
    assert (lines[-1]["status"], lines[-1]["log_level"]) == ("ok", "info")


async def test_a_run_whose_result_cannot_be_stored_ends_on_a_warning(lines):
    class Full(Journals):
        async def append(self, run_id, key, entry):
            if "result" in key:
                raise OSError("The disk is full")

    with pytest.raises(StorageError):
        await agent_of(ScriptedBackend("Done.")).run("go", run_id="r", journal=Full())
    assert (lines[-1]["log_level"], "disk is full" in lines[-1]["reason"]) == ("warning", True)
