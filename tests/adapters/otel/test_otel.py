"""What an OTLP receiver on loopback gets from the real SDK."""

import json
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from tests.core.telemetry.workloads import random_run
from tests.support import nap, watch

from gearshift import Budget, ConfigError, ModelError, Orchestrator, Race, Trace
from gearshift.testing import Call, ScriptedBackend, Turn
from gearshift_adapters.otel import OpenTelemetry


class Collector:
    def __init__(self):
        bodies = self.bodies = {"/v1/traces": [], "/v1/metrics": []}

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                bodies[self.path].append(self.rfile.read(int(self.headers["Content-Length"])))
                self.send_response(200)
                self.end_headers()

            def log_message(self, *_):
                pass

        self.server = HTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self.server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{self.server.server_port}/v1"
        self.tracers = TracerProvider()
        self.tracers.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{url}/traces")))
        self.meters = MeterProvider([PeriodicExportingMetricReader(OTLPMetricExporter(f"{url}/metrics"))])
        self.exported = threading.Event()

    def exporter(self, **options):
        return OpenTelemetry(tracer_provider=self.tracers, meter_provider=self.meters, **options)

    def agent(self, backend, tools=(nap,), **options):
        exporters = [self.exporter(**options), lambda trace: self.exported.set()]
        model = backend.model("gemini/flash", price=(1, 2))
        return Orchestrator(standard=model, tools=tools, instructions="secret-system", exporters=exporters)

    def spans(self, name=None):
        assert self.exported.wait(10) and self.tracers.force_flush()
        requests = map(ExportTraceServiceRequest.FromString, self.bodies["/v1/traces"])
        scopes = [scope for request in requests for each in request.resource_spans for scope in each.scope_spans]
        return [span for scope in scopes for span in scope.spans if name in (None, span.name)]

    def metrics(self):
        assert self.exported.wait(10) and self.meters.force_flush()
        [resource] = ExportMetricsServiceRequest.FromString(self.bodies["/v1/metrics"][-1]).resource_metrics
        return {metric.name: metric for scope in resource.scope_metrics for metric in scope.metrics}


@pytest.fixture
def collector(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    made = Collector()
    yield made
    made.tracers.shutdown()
    made.meters.shutdown()
    made.server.shutdown()
    made.server.server_close()


def plain(value):
    held = getattr(value, value.WhichOneof("value"))
    return [plain(each) for each in held.values] if value.HasField("array_value") else held


def attributes(holder):
    return {pair.key: plain(pair.value) for pair in holder.attributes}


def tool_loop():
    return ScriptedBackend(Turn(calls=[Call("nap", seconds=0.05)], first_token=0.02), "all done")


async def test_a_turn_names_its_conversation(collector):
    agent = collector.agent(ScriptedBackend("Hello."), name="desk")
    async with agent.conversation() as chat, chat.say("Hi") as turn:
        async for _ in turn:
            pass
    [run] = collector.spans("invoke_agent desk")
    assert attributes(run)["gen_ai.conversation.id"] == turn.result.trace.spans[0].attributes["conversation_id"]


async def test_spans_follow_the_conventions_and_carry_the_times_when_things_happened(collector):
    before = time.time_ns()
    result = await collector.agent(tool_loop(), name="helper").run("go", run_id="r1")
    after = time.time_ns()
    [run], [call] = collector.spans("invoke_agent helper"), collector.spans("execute_tool nap")
    first, second = collector.spans("chat flash")
    times = [time for span in (first, call, second) for time in (span.start_time_unix_nano, span.end_time_unix_nano)]
    times = [before, run.start_time_unix_nano, *times, run.end_time_unix_nano, after]
    assert times == sorted(times)
    assert call.end_time_unix_nano - call.start_time_unix_nano == pytest.approx(
        1e9 * result.timing.by_tool["nap"].busy, abs=2
    )
    recorded = next(span for span in result.trace.spans if span.kind == "model")
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "gcp.gemini",
        "gen_ai.request.model": "flash",
        "gen_ai.response.time_to_first_chunk": recorded.first_token,
        "gen_ai.usage.input_tokens": recorded.usage.input,
        "gen_ai.usage.output_tokens": recorded.usage.output,
        "gen_ai.response.finish_reasons": ["tool_call"],
    }
    assert {key: attributes(first)[key] for key in expected} == expected
    assert (first.kind, call.kind) == (first.SPAN_KIND_CLIENT, call.SPAN_KIND_INTERNAL)
    assert (attributes(call)["gen_ai.tool.name"], attributes(call)["gen_ai.tool.call.id"]) == ("nap", "call_1")
    assert (attributes(run)["gearshift.run_id"], attributes(run)["gearshift.time.tools"]) == ("r1", result.timing.tools)


@pytest.mark.parametrize("entry", ["run", "run_sync", "stream"])
async def test_a_run_nests_under_the_applications_span(collector, entry):
    agent = collector.agent(tool_loop())
    with collector.tracers.get_tracer("app").start_as_current_span("request"):
        if entry == "run_sync":
            agent.run_sync("go")
        else:
            await (agent.run("go") if entry == "run" else watch(agent, "go"))
    spans = {span.span_id: span for span in collector.spans()}
    [span], names = collector.spans("execute_tool nap"), []
    while span := spans.get(span.parent_span_id):
        names.append(span.name.split()[0])
    assert names == ["attempt", "route", "step", "invoke_agent", "request"]
    assert len({span.trace_id for span in spans.values()}) == 1


async def test_metrics_add_up_to_the_result(collector):
    result = await collector.agent(tool_loop()).run("go")
    metrics = collector.metrics()

    def sums(name, key):
        return {attributes(point)[key]: point.sum for point in metrics[name].histogram.data_points}

    cost, work = result.cost, result.timing.by_model["gemini/flash"]
    tokens = sums("gen_ai.client.token.usage", "gen_ai.token.type")
    assert tokens == {"input": cost.input_tokens, "output": cost.output_tokens}
    for name, seconds in [("duration", work.busy), ("time_to_first_chunk", work.first_token)]:
        assert sums(f"gen_ai.client.operation.{name}", "gen_ai.request.model") == {"flash": pytest.approx(seconds)}
    assert sums("gearshift.run.time", "gearshift.part")["tools"] == result.timing.tools
    assert metrics["gearshift.cost"].sum.data_points[0].as_double == pytest.approx(cost.usd)


@pytest.mark.parametrize("content", [False, True])
async def test_content_is_sent_only_when_asked_for(collector, content):
    async def look(query: str):
        raise ValueError("secret-result \ud800")

    backend = ScriptedBackend(Call("look", query="secret-argument"), "secret-answer")
    await collector.agent(backend, [look], content=content).run("secret-task")
    [run] = collector.spans("invoke_agent gearshift")
    received = b"".join(collector.bodies["/v1/traces"])
    for part in ("task", "system", "argument", "result", "answer"):
        assert (f"secret-{part}".encode() in received) == content
    if content:
        [message] = json.loads(attributes(run)["gen_ai.output.messages"])
        assert message["parts"] == [{"type": "text", "content": "secret-answer"}]


def errors(collector):
    failed = [span for span in collector.spans() if span.status.code == span.status.STATUS_CODE_ERROR]
    return {span.name: attributes(span)["error.type"] for span in failed}


async def test_a_failed_run_is_reported_with_its_causes(collector):
    async def broken():
        raise KeyError

    with pytest.raises(ModelError):
        await collector.agent(ScriptedBackend(Call("broken"), then=ModelError("no", fault="auth")), [broken]).run("go")
    assert errors(collector).items() >= {"execute_tool broken": "KeyError", "chat flash": "auth"}.items()
    assert "invoke_agent gearshift" in errors(collector)


async def test_a_missed_deadline_is_an_error_but_the_calls_that_it_cancels_are_not(collector):
    agent = collector.agent(ScriptedBackend(then=Turn("a b", seconds=60)))
    await agent.run("go", route=Race("fast", "fast"), budget=Budget(seconds=0.1))
    assert errors(collector) == {"invoke_agent gearshift": "deadline"}


@pytest.mark.looptime
@pytest.mark.parametrize("seed", range(3))
async def test_every_span_of_a_saved_trace_can_be_sent_without_complaint(collector, seed, tmp_path, caplog):
    (await random_run(seed)).trace.save(tmp_path / "trace.json", content=True)
    caplog.clear()
    trace = Trace.load(tmp_path / "trace.json")
    collector.exporter(content=True)(trace)
    collector.exported.set()
    assert len(collector.spans()) == len(trace.spans)
    assert not caplog.records


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry", None)
    with pytest.raises(ConfigError, match=r"pip install .*gearshift\[otel\]"):
        OpenTelemetry()


async def test_a_nested_run_is_sent_once_though_each_agent_has_an_exporter(collector):
    inner = collector.agent(ScriptedBackend("Lima."), name="researcher")
    outer = collector.agent(ScriptedBackend(Call("find", task="Where?"), "Lima."), [inner.as_tool("find", "Finds.")])
    async with inner, outer:
        result = await outer.run("Where?")

    [cost] = collector.metrics()["gearshift.cost"].sum.data_points
    assert (len(collector.spans("chat flash")), cost.as_double) == (3, pytest.approx(result.cost.usd))
