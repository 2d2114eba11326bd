import json
import threading
from pathlib import Path

import pytest
from tests.core.telemetry.workloads import random_run
from tests.support import agent_of, nap

from gearshift import ConfigError, ModelError, StorageError, Trace
from gearshift.testing import Call, ScriptedBackend, Turn

SAMPLE = Path(__file__).with_name("trace-v1.json")


@pytest.mark.looptime
@pytest.mark.parametrize("seed", range(10))
async def test_a_saved_trace_loads_whole(seed, tmp_path):
    trace = (await random_run(seed)).trace
    trace.save(tmp_path / "new" / "trace.json")
    loaded = Trace.load(tmp_path / "new" / "trace.json")
    assert (loaded, loaded.timing, loaded.what_if(tools=2)) == (trace, trace.timing, trace.what_if(tools=2))


def test_version_2_opens_with_its_nested_runs():
    trace = Trace.load(Path(__file__).with_name("trace-v2.json"))

    callers = [trace.spans[span.parent].name for span in trace.spans[1:] if span.kind == "run"]
    assert (callers, trace.cost.calls, trace.timing.work.calls) == (["guard", "research", "research"], 8, 11)


def test_version_1_opens():
    trace = Trace.load(SAMPLE)
    assert trace.timing.wall == pytest.approx(13.67, abs=0.01)
    assert list(trace.timing.by_step) == ["a", "b", "c", "d"]
    assert trace.what_if(inference=6) < trace.timing.wall


async def test_prompts_and_outputs_are_stored_only_when_asked_for(tmp_path):
    async def look(query: str):
        return "secret-result"

    backend = ScriptedBackend(Call("look", query="secret-argument"), "secret-answer")
    result = await agent_of(backend, tools=[look], instructions="secret-system").run("secret-task")
    result.trace.save(tmp_path / "bare.json")
    result.trace.save(tmp_path / "full.json", content=True)
    assert "secret" not in (tmp_path / "bare.json").read_text()
    assert "secret" not in json.dumps(result.model_dump(mode="json")["trace"])
    stored = str([span.content for span in Trace.load(tmp_path / "full.json").spans])
    assert all(f"secret-{part}" in stored for part in ("task", "system", "argument", "result", "answer"))


@pytest.mark.looptime
async def test_failed_and_cancelled_runs_have_traces(tmp_path):
    with pytest.raises(ModelError) as failure:
        await agent_of(ScriptedBackend(ModelError("no", fault="auth"))).run("go")
    async with agent_of(ScriptedBackend(Turn("a b", seconds=60))).stream("go", route="standard") as run:
        await anext(run), await anext(run)
    for result, status in [(failure.value.result, "error"), (run.result, "cancelled")]:
        result.trace.save(tmp_path / "trace.json")
        assert [span.status for span in Trace.load(tmp_path / "trace.json").spans if span.kind == "model"] == [status]


def edited(**changes):
    return json.dumps(json.loads(SAMPLE.read_text()) | changes)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (lambda: SAMPLE.read_text()[:900], "truncated"),
        (lambda: "", "empty"),
        (lambda: "name,age\n", "not a gearshift trace"),
        (lambda: '{"traceEvents": []}', "not a gearshift trace"),
        (lambda: edited(version=3), "newer"),
        (lambda: edited(spans=[]), "damaged"),
        (lambda: edited(spans=[{"id": 0}]), "damaged"),
        (lambda: SAMPLE.read_text().replace('"parent": 0', '"parent": 99'), "not inside its parent"),
    ],
)
def test_a_bad_file_gets_a_message_that_names_the_cause(text, cause, tmp_path):
    (tmp_path / "t.json").write_text(text())
    with pytest.raises(StorageError, match=cause):
        Trace.load(tmp_path / "t.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_trace_that_an_editor_saved_again_still_opens(encoding, tmp_path):
    text = json.dumps(json.loads(SAMPLE.read_text()), indent=2)
    (tmp_path / "t.json").write_text(text, encoding=encoding, newline="\r\n")
    assert Trace.load(tmp_path / "t.json") == Trace.load(SAMPLE)


async def test_a_stuck_or_failing_exporter_does_not_touch_runs():
    release, exported = threading.Event(), []
    exporters = [lambda trace: release.wait(30), lambda trace: 1 / 0, exported.append]
    async with agent_of(ScriptedBackend(then="fine"), tools=[nap], exporters=exporters) as agent:
        results = [await agent.run("go") for _ in range(3)]
        assert not exported
        release.set()
    assert exported == [result.trace for result in results]


def test_an_async_exporter_is_refused():
    with pytest.raises(ConfigError, match="exporter"):
        agent_of(ScriptedBackend(), exporters=[nap])
