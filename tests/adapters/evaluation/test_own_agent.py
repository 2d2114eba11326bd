"""The evaluation of a user's own orchestrator."""

import asyncio
import json
import sys
from pathlib import Path

import pytest
from tests.support import tool_results
from typer.testing import CliRunner

from gearshift import Budget, ConfigError, Context, Orchestrator, Pause, Specialist, tool
from gearshift.testing import Call, ScriptedBackend, Turn
from gearshift_adapters.cli.app import build
from gearshift_adapters.coding import Workspace
from gearshift_adapters.evaluation import Row, evaluate

STOCK = {"north": 3, "south": 8}
ROWS = [Row(name, "How many are in stock?", count, extra={"shop": name}) for name, count in STOCK.items()]


def clerk(request):
    if "Use the tools" not in request.system:
        return "I was given no instructions."
    results = tool_results(request.messages)
    return Turn(f"Answer: {results[0].text.split()[0]}" if results else "", calls=[] if results else [Call("count")])


class Shop:
    def __init__(self, reply=clerk, seconds=0.0, **options):
        self.counted, self.stock, self.model = [], dict(STOCK), ScriptedBackend(then=reply)

        async def count(context: Context[str]) -> int:
            self.counted.append(context.deps)
            await asyncio.to_thread(lambda: None)
            await asyncio.sleep(seconds)
            return self.stock[context.deps]

        key = {"api_key": lambda context: f"sk-{context.deps}"}
        tiers = {"fast": self.model.model("small", **key), "standard": self.model.model("large", **key)}
        tools = [tool(count, approval="approve" in options)]
        self.agent = Orchestrator(**tiers, tools=tools, instructions="Use the tools.", **options)

    def evaluate(self, **options):
        return evaluate(ROWS, agent=self.agent, deps=lambda row: row["shop"], **options)


async def test_its_tools_instructions_and_policy_are_used_and_its_state_and_exporters_are_not(tmp_path):
    traces = []
    shop = Shop(policy=lambda context: "fast", state=tmp_path / "state", exporters=[traces.append])
    report = await shop.evaluate()
    assert [(each.contender, each.right, each.trials[0].route) for each in report.scores] == [
        ("agent", 1, "fast"),
        ("fast", 1, "fast"),
        ("standard", 1, "standard"),
    ]
    assert shop.counted == ["north", "south"] * 3
    assert not traces and not (tmp_path / "state").exists()


async def test_it_plans_and_its_specialists_are_recorded_too(tmp_path):
    steps = [{"id": name, "task": "Count.", "specialist": "counter", "needs": []} for name in "ab"]
    model = ScriptedBackend(then=lambda request: {"steps": steps} if request.purpose == "plan" else "Answer: 3")
    agent = Orchestrator(
        standard=model.model(), specialists={"counter": Specialist("Counts", model=model.model("own"))}
    )
    task = "First count the north shop.\nThen:\n1. count the south shop\n2. compare the two\n3. write a summary of both"
    for options in ({"record": tmp_path / "calls"}, {"replay": tmp_path / "calls"}):
        report = await evaluate([Row("a", task, 3)], agent=agent, contenders=["agent"], **options)
        assert report.scores[0].right == 1
        assert [each.model.id for each in model.requests] == ["scripted", "own", "own", "scripted"]


async def test_a_replay_calls_no_model_and_runs_the_tools_in_their_real_time(tmp_path):
    shop, calls = Shop(seconds=0.2), tmp_path / "calls.jsonl"
    await shop.evaluate(contenders=["standard"], record=calls)
    assert [each.api_key for each in shop.model.requests] == ["sk-north", "sk-north", "sk-south"]
    report = await shop.evaluate(
        contenders=["standard"], replay=calls, budgets=[Budget(seconds=0.1), Budget(seconds=60)]
    )
    assert [[trial.outcome for trial in each.trials] for each in report.scores] == [["late"] * 2, ["right"] * 2]
    assert report.scores[1].mean_seconds >= 0.19
    assert (len(shop.model.requests), len(shop.counted)) == (3, 6)


async def test_a_tool_that_waits_on_a_socket_is_not_overtaken_by_the_virtual_clock(tmp_path):
    async def answer(_, writer):
        await asyncio.sleep(0.05)
        writer.write(b"3")
        writer.close()

    async def count() -> str:
        reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
        try:
            return (await reader.read()).decode()
        finally:
            writer.close()

    agent = Orchestrator(standard=ScriptedBackend(then=clerk).model(), tools=[count], instructions="Use the tools.")
    async with await asyncio.start_server(answer, "127.0.0.1") as server:
        options = {"contenders": ["agent"], "budgets": [Budget(seconds=60)], "record": tmp_path / "calls"}
        assert (await evaluate(ROWS[:1], agent=agent, **options)).scores[0].right == 1


async def test_a_tool_that_answers_otherwise_than_it_did_is_not_recorded(tmp_path):
    shop = Shop()
    await shop.evaluate(contenders=["standard"], record=tmp_path / "calls")
    shop.stock["south"] = 7
    (score,) = (await shop.evaluate(contenders=["standard"], replay=tmp_path / "calls")).scores
    assert ([each.outcome for each in score.trials], score.right) == (["right", "not_recorded"], None)


async def test_a_call_that_would_pause_is_refused():
    shop = Shop(approve=lambda request: Pause())
    (score,) = (await shop.evaluate(contenders=["agent"])).scores
    assert (score.right, shop.counted) == (0, [])
    assert "Nobody is there" in shop.model.requests[1].messages[-1].text


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (lambda folder: {"agent": "app:agent"}, "must be an Orchestrator"),
        (lambda folder: {"agent": Shop().agent, "models": {"preset": "auto"}}, "its own models"),
        (lambda folder: {"deps": dict}, "Give the agent too"),
        (lambda folder: {"agent": Shop().agent, "deps": lambda row: row["expected"]}, "KeyError on task 'north'"),
        (lambda folder: {"agent": Shop(workspace=Workspace(folder)).agent}, "has a workspace"),
    ],
)
async def test_mistakes_are_named(options, words, tmp_path):
    with pytest.raises(ConfigError, match=words):
        await evaluate(ROWS, **options(tmp_path))


def test_the_command_loads_the_agent_from_the_working_folder_and_says_that_tools_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("tasks.csv").write_text("task,shop,answer\nHow many?,north,3\nHow many?,south,9\n")
    Path("my_shop.py").write_text(
        "from tests.adapters.evaluation.test_own_agent import Shop\n"
        "agent = Shop().agent\nshop = lambda row: row['shop']"
    )
    arguments = ["eval", "tasks.csv", "--agent", "my_shop:agent", "--deps", "my_shop:shop", "--json"]
    ended = CliRunner().invoke(build(), arguments, catch_exceptions=False)
    scores = json.loads(ended.stdout)["scores"]
    assert [(each["contender"], each["right"]) for each in scores] == [("agent", 0.5), ("fast", 0.5), ("standard", 0.5)]
    assert "tools really run" in ended.stderr
