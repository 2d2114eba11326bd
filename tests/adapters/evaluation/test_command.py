import asyncio
import json
import os
import signal
import sys
from pathlib import Path

import pytest
from tests.provider import Answer, Provider
from typer.testing import CliRunner

from gearshift import ConfigError
from gearshift_adapters.cli.app import build
from gearshift_adapters.evaluation import Point, plot_deadlines

SAMPLE = str(Path(__file__).parent / "fixtures" / "recording-v1.jsonl")


@pytest.fixture(autouse=True)
def _own_surroundings(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("tasks.csv").write_text("task,answer\n" + "".join(f"Double {n}.,{2 * n}\n" for n in range(1, 5)))


def invoke(*arguments):
    return CliRunner().invoke(build(), ["eval", "tasks.csv", "--state", "state", *arguments], catch_exceptions=False)


def test_a_table_and_a_plot():
    result = invoke("--replay", SAMPLE, "--compare", "fast,standard", "--seconds", "3,none", "--plot", "plot.png")
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert result.exit_code == 0
    assert lines[2].startswith("3 s standard 0.0% 0.0-49.0% 4 0 3.00 s $")
    assert lines[3].startswith("none fast 50.0% 15.0-85.0% 0 0 1.00 s $")
    assert "16 of 16 runs" in result.stderr
    assert Path("plot.png").read_bytes().startswith(b"\x89PNG")
    assert not Path("state").exists()


def test_a_scorer_in_the_working_folder():
    Path("my_scoring.py").write_text("def three(answer):\n    return '3' in answer\n")
    result = invoke("--replay", SAMPLE, "--compare", "fast", "--scorer", "my_scoring:three", "--json")
    assert json.loads(result.stdout)["scores"][0]["right"] == 0.25


def test_a_missing_call_fails_the_command():
    result = invoke("--replay", SAMPLE, "--compare", "ensemble")
    assert (result.exit_code, "4 not recorded" in result.stdout) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--plot", "plot.txt"], ".png"),
        (["--plot", "missing/plot.png"], "a folder that exists"),
        (["--state", "tasks.csv"], "Name a folder"),
        (["--seconds", "soon"], "3,10,none"),
        (["--seconds", "-1"], "--seconds"),
        (["--check", "nowhere:f"], "Cannot load --check"),
    ],
)
def test_bad_options(arguments, message):
    result = invoke("--replay", SAMPLE, *arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_a_missing_extra_is_named_before_any_run(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    result = invoke("--replay", SAMPLE, "--plot", "plot.png")
    assert (result.exit_code, result.stdout) == (2, "")
    assert "pip install '/path/to/gearshift[plot]'" in result.stderr


def test_names_in_a_plot_stay_text():
    plot_deadlines({r"_my $\nope$ <b>": [Point(3, 0.5), Point(None, 0.9, (0.8, 1))]}, "plot.svg")
    assert r"_my $\nope$ &lt;b&gt;" in Path("plot.svg").read_text()
    with pytest.raises(ConfigError):
        plot_deadlines({}, "plot")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
async def test_a_stopped_recording_is_resumed_then_replayed_offline(stop):
    stalled = asyncio.Event()

    def respond(exchange):
        if exchange.number == 3:
            stalled.set()
            return Answer("Never", first_token=60)
        return "It is 2."

    async def start(*arguments, **environment):
        command = sys.executable, "-m", "gearshift_adapters.cli", "eval", "tasks.csv", "--state", "state", "--json"
        return await asyncio.create_subprocess_exec(
            *command, "--compare", "standard", *arguments, stdout=asyncio.subprocess.PIPE, env=os.environ | environment
        )

    async with Provider(respond=respond, key="sk-secret") as provider:
        record = "--base-url", f"{provider.url}/v1", "--standard", "large", "--record", "calls.jsonl"
        first = await start(*record, GEARSHIFT_API_KEY="sk-secret")
        await stalled.wait()
        first.send_signal(stop)
        assert await first.wait() in (130, -signal.SIGKILL)
        recorded, _ = await (await start(*record, GEARSHIFT_API_KEY="sk-secret")).communicate()
        assert len(provider.exchanges) == 5

    replayed = json.loads((await (await start("--replay", "calls.jsonl")).communicate())[0])
    assert replayed["scores"] == json.loads(recorded)["scores"]
    assert replayed["scores"][0]["right"] == 0.25
    assert "sk-secret" not in Path("calls.jsonl").read_text()
