import csv
import json
from pathlib import Path

import pytest
from tests.provider import Failure, Provider

from gearshift import Orchestrator, ToolError
from gearshift.testing import Call, ScriptedBackend
from gearshift_adapters.batch import open_batch

SAMPLES = Path(__file__).parent


def shout(exchange):
    task = exchange.body["messages"][-1]["content"]
    return Failure(400) if task.startswith("fail") else task.upper()


@pytest.fixture
async def provider():
    async with Provider(respond=shout) as provider:
        yield provider


@pytest.fixture
def batch(gearshift, provider):
    async def batch(text, out="out.jsonl", *options):
        Path("tasks.csv").write_text(text, encoding="utf-8")
        provider.exchanges.clear()
        server = ["--base-url", f"{provider.url}/v1", "--standard", "m"]
        ended = await gearshift("batch", "tasks.csv", "--out", out, *server, *options)
        ended.asked = sorted(exchange.body["messages"][-1]["content"] for exchange in provider.exchanges)
        return ended

    return batch


def rows(name):
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        found = list(csv.DictReader(file) if name.endswith(".csv") else map(json.loads, file))
    assert len(found) == len({row["id"] for row in found})
    return {row["id"]: row for row in found}


@pytest.mark.parametrize("out", ["out.jsonl", "out.csv"])
async def test_a_second_pass_does_only_what_failed_changed_was_torn_or_is_new(batch, out):
    first = await batch('id,task\nsame,"two\nlines é"\nchanged,old\nbad,fail\n', out)
    assert (first.status, "2 ok, 1 error" in first.err, "bad: error" in first.err) == (1, True, True)
    with Path(out).open("a") as file:
        file.write('"torn","half a\nrow' if out.endswith(".csv") else '{"id": "torn", "ta')

    second = await batch('id,task\nsame,"two\nlines é"\nchanged,new\nbad,fail\ntorn,extra\n', out)
    assert second.asked == ["extra", "fail", "new"]
    assert "1 already done" in second.err
    outputs = {name: row["output"] or None for name, row in rows(out).items()}
    assert outputs == {"same": "TWO\nLINES É", "changed": "NEW", "bad": None, "torn": "EXTRA"}


async def test_deleting_the_results_starts_afresh(batch):
    assert (await batch("task\nhello\n")).status == 0
    Path("out.jsonl").unlink()
    assert (await batch("task\nhello\n")).asked == ["hello"]


async def test_text_never_becomes_a_formula_and_a_spreadsheets_copy_still_resumes(batch):
    tasks = "id,task\n=id,=cmd()\n'quoted,@sum(1)\nn,-5\n"
    await batch(tasks, "out.csv")
    found = rows("out.csv")
    assert (found["'=id"]["output"], found["''quoted"]["task"], found["n"]["output"]) == ("'=CMD()", "'@sum(1)", "-5")
    with Path("out.csv").open("w", encoding="utf-16", newline="") as file:
        writer = csv.DictWriter(file, list(found["n"]), delimiter=";")
        writer.writeheader()
        file.write("  \r\n")
        writer.writerows(found.values())
    again = await batch(tasks, "out.csv")
    assert (again.status, again.asked, rows("out.csv")) == (0, [], found)


@pytest.mark.parametrize("sample", ["results-v1.jsonl", "results-v1.csv"])
async def test_version_1_of_the_results_opens(batch, sample):
    Path(sample).write_bytes((SAMPLES / sample).read_bytes())
    assert (await batch("id,task\na,hello\nb,again\n", sample)).asked == ["again"]


@pytest.mark.parametrize(
    ("out", "holds", "tasks", "cause"),
    [
        ("out.jsonl", None, "id,task\na,one\na,two\n", "line 3"),
        ("out.jsonl", "my notes", "task\none\n", "not a batch's result"),
        ("out.jsonl", '{"id": 1, "name": "x"}\n', "task\none\n", "not a batch's result"),
        ("out.jsonl", '{"id": "a", "fingerprint": "v2-0"}\n', "task\none\n", "newer"),
        ("out.csv", "name,age\nAnn,3\n", "task\none\n", "columns are exactly id,task,"),
        ("tasks.csv", "task\none\n", "task\none\n", "is the task file"),
    ],
)
async def test_bad_input_is_refused_before_anything_is_spent_or_overwritten(batch, out, holds, tasks, cause):
    if holds:
        Path(out).write_text(holds)
    ended = await batch(tasks, out)
    assert (ended.status, ended.asked, cause in ended.err) == (2, [], True)
    assert (Path(out).read_text() if Path(out).exists() else None) == holds


async def test_a_batch_keeps_no_recent_traces(batch):
    assert (await batch("task\nhello\n", "out.jsonl", "--state", "state")).status == 0
    assert not Path("state/traces").exists()


async def test_tasks_from_a_pipe_are_refused_with_the_cause(gearshift, models):
    ended = await gearshift("batch", "/dev/stdin", "--out", "out.jsonl", *models, stdin=b"hello\n")
    assert (ended.status, "is not a file" in ended.err, Path("out.jsonl").exists()) == (2, True, False)


async def test_other_instructions_ask_for_a_choice(batch):
    async def with_instructions(text, *options):
        Path("c.toml").write_text(f'instructions = "{text}"')
        return await batch("task\none\n", "out.csv", "--config", "c.toml", "--no-plan", "--route", "standard", *options)

    assert (await with_instructions("Be brief.")).asked == ["one"]
    refused = await with_instructions("Use French.")
    assert (refused.status, refused.asked, "the instructions changed" in refused.err) == (2, [], True)
    kept = await with_instructions("Use French.", "--keep")
    assert (kept.status, kept.asked) == (0, [])
    assert (await with_instructions("Use Danish.", "--afresh")).asked == ["one"]
    assert rows("out.old.csv")["1"]["output"] == rows("out.csv")["1"]["output"] == "ONE"


async def test_a_row_says_when_an_effects_outcome_is_unknown(tmp_path):
    def send(to: str):
        raise ToolError("The line dropped.", uncertain=True)

    Path("t.txt").write_text("Write to Al")
    agent = Orchestrator(standard=ScriptedBackend(Call("send", to="Al"), "Sent.").model(), tools=[send])
    with open_batch(Path("t.txt"), Path("out.csv"), tmp_path) as work:
        async with agent.map(work.tasks()) as results:
            work.record(await anext(results))
    assert rows("out.csv")["1"]["reason"].startswith('The outcome of send({"to": "Al"}) is unknown')
