"""Pausing and resuming from the shell."""

import json
from pathlib import Path

import pytest
from tests.provider import Answer, Call

from gearshift import testing

TOOLS = '''
from pathlib import Path
from gearshift import tool

@tool(approval=True)
def refund(note: str, usd: int = 30) -> str:
    """Give money back."""
    with Path("refunds").open("a") as file:
        file.write(f"{usd}\\n")
    return "refunded"
'''


@pytest.fixture
def options(models):
    Path("shop.py").write_text(TOOLS)
    return [*models, "--tools", "shop:refund"]


async def test_a_run_pauses_is_listed_and_is_resumed(gearshift, invoke, provider, options):
    provider.play(Answer(calls=[Call("refund", {"note": "a\x1b[2J\u202e  b"}), Call("refund", {"note": "c"})]), "Done.")
    shown = r'call_1: refund(note="a\u001b[2J\u202e  b", usd=30)'

    paused = await gearshift("run", "Refund.", *options, "--route", "fast", "--pause")
    run = json.loads(invoke("runs", "--json").out)
    assert (paused.status, paused.out, run["status"], len(run["pending"])) == (3, "", "paused", 2)
    assert shown in paused.err and run["run_id"] in paused.err and shown in invoke("runs", "--unfinished").out
    assert invoke("runs", "--prune", "0").out == "Pruned 0 runs.\n"

    answers = ["--approve", "call_1", "--refuse", "call_2", "--reason", "Once is enough."]
    ended = await gearshift("resume", run["run_id"], *options, *answers)
    assert (ended.status, ended.out, Path("refunds").read_text()) == (0, "Done.", "30\n")
    assert provider.last.body["messages"][-1]["content"].startswith("Refused: Once is enough.")
    assert (provider.last.body["model"], len(provider.exchanges)) == ("small", 2)
    assert "call_1" not in invoke("runs").out


def test_a_batch_leaves_its_paused_tasks_to_be_resumed(invoke, monkeypatch):
    models = testing.ScriptedBackend(testing.Call("refund", note="a"), "Done.")
    monkeypatch.setattr("gearshift_adapters.models.presets.load", lambda name: {"standard": models.model()})
    Path("tasks.txt").write_text("Refund.\n")
    Path("refunds_in_bulk.py").write_text(TOOLS)
    tools = ("--tools", "refunds_in_bulk:refund")
    batch = ("batch", "tasks.txt", "--out", "out.jsonl", *tools, "--pause")

    invoke(*batch)
    assert json.loads(Path("out.jsonl").read_text())["status"] == "paused"
    (waiting,) = (run for run in map(json.loads, invoke("runs", "--json").out.splitlines()) if run["pending"])
    invoke("resume", waiting["run_id"], *tools, "--approve", "call_1")

    assert invoke(*batch).status == 0
    assert (json.loads(Path("out.jsonl").read_text())["output"], len(models.requests)) == ("Done.", 2)


def test_a_task_of_a_checked_batch_is_answered_and_goes_on_with_the_batch(invoke, monkeypatch):
    models = testing.ScriptedBackend(testing.Call("refund", note="a"), "Done.")
    monkeypatch.setattr("gearshift_adapters.models.presets.load", lambda name: {"standard": models.model()})
    Path("tasks.txt").write_text("Refund.\n")
    Path("checked_refunds.py").write_text(f"{TOOLS}\ndef done(answer):\n    return answer == 'Done.'")
    code = ("--tools", "checked_refunds:refund", "--check", "checked_refunds:done")
    batch = ("batch", "tasks.txt", "--out", "out.jsonl", *code, "--pause")

    invoke(*batch)
    (waiting,) = (run for run in map(json.loads, invoke("runs", "--json").out.splitlines()) if run["pending"])
    assert invoke("resume", waiting["run_id"], "--approve", "call_1", "--later").status == 0
    assert not Path("refunds").exists()

    assert invoke(*batch).status == 0
    assert (Path("refunds").read_text(), len(models.requests)) == ("30\n", 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["resume", "r", "--later"], "Give --approve or --refuse"),
        (["resume", "r", "--approve", "a", "--later"], "no call 'a' that waits"),
        (["resume", "r"], "There is no run 'r'"),
        (["resume", "r", "--approve", "a", "--refuse", "a"], "both --approve and --refuse"),
        (["resume", "r", "--reason", "No."], "--reason goes with --refuse"),
        (["run", "Hi", "--pause", "--temporal", "127.0.0.1:1"], "Leave --pause out"),
    ],
)
def test_bad_input_is_named(invoke, arguments, message):
    ended = invoke(*arguments, "--base-url", "http://127.0.0.1:1/v1", "--fast", "small")

    assert (ended.status, message in ended.err) == (2, True)
