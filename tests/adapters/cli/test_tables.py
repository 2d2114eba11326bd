"""`batch` and `eval` on a table as people have them, with typed and checked answers."""

import asyncio
import csv
import json
import os
import random
import shutil
from collections import Counter
from pathlib import Path

import pytest
from anyio.from_thread import start_blocking_portal
from tests.provider import Answer, Call, Failure, Provider, Tokens

from gearshift import ConfigError
from gearshift_adapters.task_files import read_tasks

EXAMPLES = Path(__file__).parents[3] / "examples"
TRIAGE = ["--template", "Classify {subject}: {body}", "--output", "triage:Ticket", "--check", "triage:is_sound"]
ROWS = int(os.environ.get("TABLE_ROWS", "200"))
TEAMS = {"refund": "billing", "crash": "technical", "=quote": "sales"}


def task_of(exchange):
    return next(each["content"] for each in exchange.body["messages"] if each["role"] == "user")


def classify(exchange):
    word = task_of(exchange).split()[1].rstrip(":")
    ticket = {"team": TEAMS.get(word, "sales"), "urgent": word == "crash", "evidence": word if word in TEAMS else "?"}
    return Answer([json.dumps(ticket)], tokens=Tokens(100, 20))


@pytest.fixture
def provider():
    """In a thread of its own, so that a command which runs in this process can reach it."""
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(Provider(respond=classify)) as provider:
        yield provider


@pytest.fixture
def server(provider):
    shutil.copy(EXAMPLES / "triage.py", ".")
    Path("c.toml").write_text(f'[standard]\nid = "openai/m"\nbase_url = "{provider.url}/v1"\nprice = [1, 5]\n')
    return ["--config", "c.toml"]


def table(name):
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


async def test_a_table_is_classified_across_two_kills_with_each_row_done_once(start, provider, server):
    words = random.Random(1).choices(list(TEAMS), k=ROWS)
    rows = "".join(f'{word},"Ticket {number},\nsee above",C{number}\n' for number, word in enumerate(words, 1))
    Path("in.csv").write_text(f"subject,body,customer\n{rows}")
    command = ["batch", "in.csv", "--out", "out.csv", *server, *TRIAGE, "--job-usd", "1", "--concurrency", "16"]
    kept = []
    for requests in (ROWS // 4, ROWS * 3 // 5):
        process = await start(*command)
        while len(provider.exchanges) < requests and process.returncode is None:
            await asyncio.sleep(0.02)
        process.kill()
        await process.wait()
        kept.append(({row["task"] for row in table("out.csv") if row["fingerprint"]}, len(provider.exchanges)))
    _, err = await (process := await start(*command)).communicate()

    results = sorted(table("out.csv"), key=lambda row: int(row["id"]))
    assert process.returncode == 0
    assert [(row["customer"], row["team"], row["round"]) for row in results] == [
        (f"C{number}", TEAMS[word], "1") for number, word in enumerate(words, 1)
    ]
    asked = list(map(task_of, provider.exchanges))
    for done, requests in kept:
        assert done and not done.intersection(asked[requests:])
    assert len(asked) <= ROWS + 2 * 40  # only what was under way at a kill is asked again
    assert f"{ROWS:,}: {ROWS:,} ok" in err.decode()


def test_fields_and_other_columns_become_text_in_columns_of_their_own(invoke, server):
    Path("in.csv").write_text("Subject;Body;status;team\n=quote;{x};open;@old\nhello;there;;\n")
    command = ["batch", "in.csv", "--out", "out.csv", *server, *TRIAGE, "--route", "standard"]
    assert invoke(*command).status == 1
    first, second = sorted(table("out.csv"), key=lambda row: row["id"])
    expected = {"task": "Classify =quote: {x}", "status": "ok", "input.status": "open", "team": "'@old"}
    assert first.items() >= (expected | {"output.team": "sales", "urgent": "false", "evidence": "'=quote"}).items()
    assert (json.loads(first["output"])["team"], second["status"]) == ("sales", "check_failed")
    report = invoke("report", "out.csv").out
    assert "1 ok" in report and "$0.0004" in report and "2: check_failed: The evidence must be copied" in report


def test_tools_get_the_other_columns_and_an_edited_cell_redoes_only_its_row(invoke, provider, server):
    Path("table_tools.py").write_text(
        "from gearshift import Context\ndef who(context: Context) -> str:\n    return context.deps['customer']\n"
    )
    provider._respond = lambda exchange: (
        last["content"] if (last := exchange.body["messages"][-1])["role"] == "tool" else Answer(calls=[Call("who")])
    )
    command = ["batch", "in.csv", "--out", "out.jsonl", *server, "--column", "text", "--tools", "table_tools:who"]
    for text in ("text,customer\nOne,Ann\nTwo,Bob\n", "text,customer\nOne,Ann\nTwo,Cy\n"):
        Path("in.csv").write_text(text)
        invoke(*command)
    results = sorted(map(json.loads, Path("out.jsonl").read_text().splitlines()), key=lambda row: row["id"])
    assert [(row["output"], row["customer"], row["round"]) for row in results] == [("Ann", "Ann", 1), ("Cy", "Cy", 2)]


def test_a_revoked_key_stops_the_batch_at_once_and_the_next_pass_is_capped_with_the_last(invoke, provider, server):
    Path("in.csv").write_text("subject,body\n" + "".join(f"refund,{'number ' * 40}{n}\n" for n in range(40)))
    command = ["batch", "in.csv", "--out", "out.csv", *server, *TRIAGE]
    provider._respond = lambda exchange: Failure(401, "Incorrect API key")
    stopped = invoke(*command)
    assert (stopped.status, "has stopped" in stopped.err, "Incorrect API key" in stopped.err) == (1, True, True)
    assert len(provider.exchanges) <= 5
    provider._respond = classify
    invoke(*command, "--total-usd", "0.004")
    invoke(*command, "--job-usd", "0.006")
    assert 20 < Counter(row["status"] for row in table("out.csv"))["ok"] <= 0.006 / 0.0002


def test_eval_scores_the_expected_fields_of_a_typed_answer(invoke, server):
    expected = '"{""team"": ""billing""}"'
    Path("in.csv").write_text(f"subject,body,expected\nrefund,Please,{expected}\ncrash,Again,{expected}\n")
    ended = invoke("eval", "in.csv", *server, *TRIAGE, "--compare", "standard", "--json")
    assert [trial["outcome"] for trial in json.loads(ended.out)["scores"][0]["trials"]] == ["right", "wrong"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", "Tickets of May\n\n Subject ,BODY\nHi,{there}\n"),
        ("t.txt", "subject\tbody\nHi\t{there}\n"),
        ("t.jsonl", '{"body": "{there}", "subject": "Hi", "task": "unused"}\n'),
    ],
)
def test_a_template_reads_any_format(name, text):
    Path(name).write_text(text)
    assert [row.task for row in read_tasks(name, template="{{{subject}}} {Body}")] == ["{Hi} {there}"]


@pytest.mark.parametrize(
    ("text", "template", "cause"),
    [
        ("subject,body\na,b\n", "{subjet}", "Unknown column 'subjet'. Did you mean 'subject'"),
        ("subject,body\na,b\n", 'Give {"a": 1} for {body}', "For a brace, write two"),
        ("subject,body\na,b\n", "Classify it", "must name its columns"),
        ("subject,body\na,b\nc,\n", "{body}", "line 3: there is no text under 'body'"),
        ("body,body\na,b\n", "{body}", "named twice"),
        ("subject,body\na,b,c\n", "{subject} {body}", "more cells than the header"),
        ("subject,body\na,b\n", None, "give --column or --template"),
    ],
)
def test_a_table_that_does_not_fit_is_refused_with_the_cause(text, template, cause):
    Path("t.csv").write_text(text)
    with pytest.raises(ConfigError, match=cause):
        list(read_tasks("t.csv", template=template))


def test_rows_that_changed_while_unfinished_start_afresh_in_the_same_pass(invoke, provider, server):
    Path("in.csv").write_text("subject,body\nrefund,a\ncrash,b\n")
    command = ["batch", "in.csv", "--out", "out.csv", *server]
    provider._respond = lambda exchange: Failure(400)
    invoke(*command, *TRIAGE[:2])
    provider._respond = classify
    assert invoke(*command, *TRIAGE, "--total-usd", "1").status == 0
    assert sorted((row["team"], row["round"]) for row in table("out.csv")) == [("billing", "2"), ("technical", "2")]


def test_a_renamed_column_overwrites_no_other(invoke, server):
    Path("in.csv").write_text("subject,body,status,input.status\nrefund,a,first,second\n")
    invoke("batch", "in.csv", "--out", "out.csv", *server, *TRIAGE)
    assert table("out.csv")[0].items() >= {"input.input.status": "first", "input.status": "second"}.items()
