"""The time split, cost, spans and logs."""

import logging
import subprocess
import sys

import pytest
import structlog
from tests.support import about, agent_of, nap

from gearshift import Budget, ModelError, Orchestrator, Plan, Step
from gearshift.backend import Usage
from gearshift.testing import Call, ScriptedBackend, Turn

virtual = pytest.mark.looptime


class Metered(ScriptedBackend):
    async def stream(self, request, reply):
        await super().stream(request, reply)
        reply.usage = Usage(input=1_000, output=100)


@virtual
async def test_the_five_parts_are_disjoint_and_sum_to_the_wall_time():
    model = ScriptedBackend(Turn("x", first_token=3), ModelError("busy", retry_after=4), Turn("y", first_token=5))
    steps = [
        Step(id="a", task="x"),
        Step(id="b", tool=nap, args={"seconds": 1}),
        Step(id="c", tool=nap, args={"seconds": 2}, needs=["a"]),
    ]
    timing = (await agent_of(model).run("go", plan=Plan(steps), route="standard")).timing
    parts = [timing.inference, timing.tools, timing.overlap, timing.waiting, timing.overhead]
    assert parts == about([7, 2, 1, 4, 0])
    assert sum(parts) == pytest.approx(timing.wall)
    assert "inference 7.00 s (50%)" in str(timing)


@virtual
async def test_every_call_has_a_span_under_its_step():
    model = ScriptedBackend(Turn(calls=[Call("nap", seconds=2)], first_token=1), "done")
    spans = (await agent_of(model, tools=[nap]).run("go", route="standard", check=bool)).trace.spans
    assert [span.kind for span in spans] == ["run", "step", "route", "attempt", "model", "tool", "model", "check"]
    assert {(span.parent, span.step_id) for span in spans[4:]} == {(spans[3].id, "main")}
    assert (spans[4].first_token, spans[5].seconds) == (about(1), about(2))


async def test_cost_sums_every_call():
    agent = Orchestrator(standard=Metered(Call("nap", seconds=0), "done").model(price=(2, 10)), tools=[nap])
    cost = (await agent.run("go", route="standard")).cost
    assert cost.usd == pytest.approx(0.006)
    assert (cost.calls, cost.input_tokens, cost.output_tokens, cost.estimated) == (2, 2_000, 200, False)


@virtual
async def test_a_cancelled_call_is_costed_by_estimate():
    agent = Orchestrator(standard=ScriptedBackend(Turn("word " * 100, seconds=10)).model(price=(2, 10)))
    cost = (await agent.run("go", route="standard", budget=Budget(seconds=5))).cost
    assert cost.usd > 0
    assert cost.estimated
    assert 40 < cost.output_tokens < 80


async def test_an_unknown_price_is_not_zero():
    assert (await agent_of(ScriptedBackend("hi")).run("go", route="standard")).cost.usd is None


async def logged_run():
    agent = agent_of(ScriptedBackend(Call("nap", seconds=0), "private answer"), tools=[nap])
    await agent.run("private task", route="standard", run_id="r1", plan=Plan([Step(id="a", task="x")]))


async def test_structlog_events_are_bound_to_run_and_step_and_hold_no_content():
    capture = structlog.testing.LogCapture()
    structlog.configure(processors=[capture])
    try:
        await logged_run()
    finally:
        structlog.reset_defaults()
    steps = {entry["event"]: entry["step_id"] for entry in capture.entries}
    assert (
        steps.items() >= {"step.routed": "a", "model.finished": "a", "tool.finished": "a", "run.finished": None}.items()
    )
    assert {entry["run_id"] for entry in capture.entries} == {"r1"}
    assert "private" not in repr(capture.entries)


async def test_without_structlog_set_up_events_go_to_standard_logging(caplog):
    with caplog.at_level(logging.INFO, "gearshift"):
        await logged_run()
    assert "event='tool.finished' run_id='r1' step_id='a'" in caplog.text


def test_the_library_prints_nothing_and_leaves_logging_alone():
    program = """
import logging, structlog
from gearshift import ModelError, Orchestrator
from gearshift.testing import ScriptedBackend
model = ScriptedBackend(ModelError("busy", retry_after=0), "hi").model()
assert Orchestrator(standard=model).run_sync("go", route="standard").output == "hi"
assert not structlog.is_configured()
assert (logging.root.handlers, logging.root.level) == ([], logging.WARNING)
"""
    done = subprocess.run([sys.executable, "-W", "error", "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
