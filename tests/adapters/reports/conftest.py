import json
from concurrent.futures import ThreadPoolExecutor

import looptime
import pytest
from tests.core.telemetry.workloads import World
from typer.testing import CliRunner

from gearshift_adapters.cli.app import build


@pytest.fixture(autouse=True)
def _own_surroundings(monkeypatch, tmp_path):
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def report():
    def report(*arguments, status=0, charset="utf-8"):
        ended = CliRunner(charset).invoke(build(), ["report", *map(str, arguments)], catch_exceptions=False)
        assert ended.exit_code == status, ended.stderr
        return ended

    return report


@pytest.fixture
def record(tmp_path):
    """Runs a workload on a virtual clock of its own, and saves its trace."""

    def run(workload):
        loop = looptime.new_event_loop()
        try:
            return loop.run_until_complete(workload(World()))
        finally:
            loop.close()

    def record(workload, name="trace.json"):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(run, workload).result().trace.save(tmp_path / name)
        return name

    return record


@pytest.fixture
def write(tmp_path):
    """Writes a trace file by hand. Each span is (parent, kind, name, start, end, other fields)."""

    def write(*spans, name="trace.json", **header):
        keys = ("parent", "kind", "name", "start", "end")
        rows = [{"id": n, **dict(zip(keys, span[:5], strict=True)), **span[5]} for n, span in enumerate(spans)]
        document = {"format": "gearshift.trace", "version": 1, "run_id": "r", "started_at": 0, "spans": rows} | header
        (tmp_path / name).write_text(json.dumps(document))
        return name

    return write


@pytest.fixture
def long_trace(write):
    """10,000 spans: short calls one after another, and one slow tool among them."""
    calls, now = [], 0
    for number in range(9_998):
        kind, name, seconds = ("tool", "slow", 9_000) if number == 7_001 else ("model", f"model-{number}", 1)
        calls.append((1, kind, name, now, now := now + seconds, {"step_id": "main"}))
    return write((None, "run", "run", 0, now, {}), (0, "step", "main", 0, now, {"step_id": "main"}), *calls)


@pytest.fixture
def trace_saying(write):
    """A trace with the same text wherever text can be."""

    def trace_saying(text):
        inside = {"step_id": text}
        route = {"attributes": {"reason": text, "outcome": text}}
        return write(
            (None, "run", "run", 0, 9, {"attributes": {"outcome": text}, "content": {"task": text}}),
            (0, "step", text, 0, 9, inside),
            (1, "route", text, 0, 9, inside | route),
            (2, "model", text, 0, 4, inside | {"attributes": {"tier": text}}),
            (2, "tool", text, 4, 9, inside),
            run_id=text,
        )

    return trace_saying
