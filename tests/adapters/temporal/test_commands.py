import asyncio
import json
import subprocess

import pytest
from tests.adapters.temporal import shop
from tests.adapters.temporal.cluster import GEARSHIFT, ROOT, free_port


async def gearshift(*arguments, cwd=None):
    ended = await asyncio.to_thread(subprocess.run, [*GEARSHIFT, *arguments], capture_output=True, text=True, cwd=cwd)
    assert "Traceback" not in ended.stderr
    return ended


async def test_run_prints_the_workers_answer(serving, address):
    async with serving():
        text, data, bad = await asyncio.gather(
            *(gearshift("run", "tea", "--temporal", address, *more) for more in ([], ["--json"], ["--route", "quick"]))
        )
    assert (text.returncode, text.stdout) == (0, "Sent tea.")
    assert "3 model calls" in text.stderr
    assert [effect["status"] for effect in json.loads(data.stdout)["effects"]] == ["done", "done"]
    assert (bad.returncode, "Unknown tier 'quick'" in bad.stderr) == (2, True)


async def test_batch_does_each_task_once(serving, address, ledger, tmp_path):
    (tmp_path / "tasks.txt").write_text("tea\ncake\n")
    async with serving():
        for _ in range(2):
            ended = await gearshift("batch", "tasks.txt", "--out", "out.jsonl", "--temporal", address, cwd=tmp_path)
            assert ended.returncode == 0, ended.stderr
    rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert sorted(row["output"] for row in rows) == ["Sent cake.", "Sent tea."]
    assert len(shop.effects(ledger)) == 4


def test_the_manuals_example_runs(address, capsys):
    source = (ROOT / "docs/temporal.md").read_text().split("```py\n")[1].split("```")[0]
    exec(source.replace("localhost:7233", address), {"__name__": "__main__"})
    assert capsys.readouterr().out == "usd=20\n"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["run", "tea"], 1, "Cannot reach Temporal at 127.0.0.1"),
        (["run", "tea", "--fast", "x/y"], 2, "the worker's agent decides --fast"),
        (["worker", "json:nothing"], 2, "Cannot load the agent 'json:nothing'"),
        (["worker", "json"], 2, "it is a module. Give module:name"),
        (["worker", "json:dumps"], 2, "serves an Orchestrator, not a function"),
    ],
)
async def test_mistakes_get_one_line(arguments, status, message):
    ended = await gearshift(*arguments, "--temporal", f"127.0.0.1:{free_port()}")
    assert (ended.returncode, ended.stderr.count("\n")) == (status, 1)
    assert message in ended.stderr
