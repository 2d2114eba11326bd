import asyncio
import json
import shutil
import sqlite3
import sys
import zlib
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest
from tests.core.journal.crashing import World
from tests.provider import Provider
from tests.support import agent_of
from typer.testing import CliRunner

from gearshift import ConfigError, Model, ModelError, Orchestrator, StorageError
from gearshift.testing import ScriptedBackend, Turn
from gearshift_adapters.cli.app import build
from gearshift_adapters.state.journal import SqliteJournal


@pytest.fixture
def sample(tmp_path):
    """Holds "finished", and "halfway", a planned run that stopped after sending to Ann and while sending to Bo."""
    return Path(shutil.copy(Path(__file__).with_name("journal-1.sqlite"), tmp_path / "journal.sqlite"))


def change(path, statement, *values):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(statement, values)


def gearshift(*arguments):
    return CliRunner().invoke(build(), list(map(str, arguments)), catch_exceptions=False)


async def test_the_first_format_is_read(sample, tmp_path):
    world = World()
    agent = agent_of(ScriptedBackend("Ann has hers."), tools=[world.send], state=tmp_path)
    assert (await agent.run("What is 6 times 7?", output=int, run_id="finished")).output == 42
    result = await agent.run("Write to Ann and Bo.", plan=True, run_id="halfway")
    assert (result.output, world.sent) == ("Ann has hers.", [])
    assert [(each.arguments["to"], each.status) for each in result.effects] == [("Ann", "done"), ("Bo", "unknown")]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: change(path, "PRAGMA user_version = 2"), "has format 2"),
        (lambda path: change(path, "UPDATE entries SET entry = ?", zlib.compress(b'{"format":3}')), "has format 3"),
        (lambda path: change(path, "UPDATE entries SET entry = x'00' WHERE key != 'run'"), "damaged"),
        (
            lambda path: change(path, "UPDATE entries SET entry = ? WHERE key != 'run'", zlib.compress(b"[1]")),
            "damaged",
        ),
        (lambda path: change(path, "DELETE FROM entries WHERE key = 'run'"), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:5_000]), "malformed"),
        (lambda path: path.write_text("Notes of my own. " * 50), "not a database"),
    ],
)
async def test_a_newer_or_damaged_journal_is_reported_and_left_alone(sample, tmp_path, spoil, message):
    spoil(sample)
    before, agent = sample.read_bytes(), agent_of(ScriptedBackend(), state=tmp_path)
    for _ in range(2):
        with pytest.raises(StorageError, match=message):
            await agent.run("Write to Ann and Bo.", run_id="halfway")
    assert sample.read_bytes() == before


async def test_only_a_run_with_an_id_is_journalled(tmp_path):
    agent = agent_of(ScriptedBackend(then="Hello."), state=tmp_path)
    await agent.run("Hi.")
    await agent.run("Hi.", run_id="r", journal=None)
    assert SqliteJournal(tmp_path).runs() == []
    assert not list(tmp_path.glob("journal*"))


async def test_the_journal_is_private_and_holds_no_key(tmp_path):
    async with Provider("Hello.") as provider:
        model = Model("openai/large", base_url=f"{provider.url}/v1", api_key="sk-very-secret")
        async with Orchestrator(standard=model, state=tmp_path) as agent:
            await agent.run("Hi.", run_id="r", deps={"token": "sk-very-secret"})
    entries = await (journal := SqliteJournal(tmp_path)).open("r")
    await journal.close("r")
    assert "result" in entries
    assert "secret" not in json.dumps(entries)
    assert {path.stat().st_mode & 0o777 for path in tmp_path.glob("journal*")} == {0o600}


async def test_one_id_cannot_run_twice_at_once(tmp_path):
    agents = [agent_of(ScriptedBackend(Turn("Hello.", first_token=0.01)), state=tmp_path) for _ in range(2)]
    first, second = await asyncio.gather(*(each.run("Hi.", run_id="r") for each in agents), return_exceptions=True)
    assert first.output == "Hello."
    assert isinstance(second, ConfigError)
    assert (await agents[1].run("Hi.", run_id="r")).trace.started_at == first.trace.started_at


async def test_many_runs_share_each_commit(tmp_path, monkeypatch):
    statements, connect = [], sqlite3.connect

    def traced(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_trace_callback(statements.append)
        return connection

    monkeypatch.setattr(sqlite3, "connect", traced)
    agent = agent_of(ScriptedBackend(then="Hello."), state=tmp_path)
    await asyncio.gather(*(agent.run("Hi.", run_id=str(number)) for number in range(200)))
    assert len(SqliteJournal(tmp_path).runs()) == 200
    assert 0 < statements.count("COMMIT") < 200


async def test_runs_are_listed_and_pruned(sample, tmp_path):
    with pytest.raises(ModelError):
        await agent_of(ScriptedBackend(ModelError("No.", fault="auth")), state=tmp_path).run("\x1b[2J", run_id="new")
    change(sample, "UPDATE entries SET written = 1 WHERE run_id != ?", b"new")
    lines = gearshift("runs", "--state", tmp_path).stdout.splitlines()
    assert [line.split()[2:4] for line in lines] == [
        ["unfinished", "new"],
        ["unfinished", "halfway"],
        ["ok", "finished"],
    ]
    assert lines[0].endswith("\\x1b[2J")
    assert gearshift("runs", "--state", tmp_path, "--prune", 1).stdout == "Pruned 1 run.\n"
    assert SqliteJournal(tmp_path).prune(timedelta(days=1), unfinished=True) == 1
    assert json.loads(gearshift("runs", "--state", tmp_path, "--json").stdout)["run_id"] == "new"


@pytest.mark.parametrize("days", ["-1", "nan", "inf"])
def test_a_wrong_age_prunes_nothing(sample, tmp_path, days):
    assert gearshift("runs", "--state", tmp_path, "--prune", days).exit_code == 2
    assert len(SqliteJournal(tmp_path).runs()) == 2


async def test_the_command_line_returns_a_finished_run(tmp_path):
    async with Provider("Hello.") as provider:
        command = sys.executable, "-m", "gearshift_adapters.cli", "run", "Hi.", "--run-id", "r", "--state", tmp_path
        for _ in range(2):
            child = await asyncio.create_subprocess_exec(
                *command, "--standard", "large", "--base-url", f"{provider.url}/v1", stdout=asyncio.subprocess.PIPE
            )
            assert ((await child.communicate())[0], child.returncode) == (b"Hello.", 0)
        assert len(provider.exchanges) == 1
