import asyncio
import random
import sys
from collections import Counter
from datetime import timedelta
from pathlib import Path

import pytest
from tests.core.journal.child import LETTERS
from tests.support import agent_of

from gearshift import ConfigError
from gearshift.testing import ScriptedBackend
from gearshift_adapters.state.journal import SqliteJournal

RUNS = [f"run{number}" for number in range(20)]


@pytest.fixture
async def start(tmp_path):
    children = []

    async def start(runs, *more):
        command = sys.executable, "-B", Path(__file__).with_name("child.py"), tmp_path, ",".join(runs), *more
        children.append(await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE))
        return children[-1]

    yield start
    for child in children:
        if child.returncode is None:
            child.kill()
        await child.communicate()


async def finish(child):
    out, _ = await child.communicate()
    assert child.returncode == 0
    return out.decode().splitlines()


def sent(folder):
    return Counter((folder / "sent").read_text().split())


async def test_runs_killed_at_random_moments_repeat_no_effect(start, tmp_path):
    chance = random.Random(0)
    for _ in range(4):
        child = await start(RUNS)
        await child.stdout.readline()
        await asyncio.sleep(chance.uniform(0, 0.02))
        child.kill()
        await child.communicate()
    assert (await finish(await start(RUNS)))[-len(RUNS) :] == ["ok"] * len(RUNS)
    assert set(sent(tmp_path).values()) == {1}

    agent = agent_of(ScriptedBackend(), state=tmp_path)
    effects = [effect for name in RUNS for effect in (await agent.run(name, run_id=name)).effects]
    assert len(effects) == LETTERS * len(RUNS)
    done, unknown = ({each.arguments["to"] for each in effects if each.status == end} for end in ("done", "unknown"))
    assert unknown
    assert done <= sent(tmp_path).keys() <= done | unknown


async def test_a_live_holder_is_refused_and_a_dead_one_is_not(start, tmp_path):
    child = await start(["stuck"])
    await child.stdout.readline()
    agent, journal = agent_of(ScriptedBackend("Taken over."), state=tmp_path), SqliteJournal(tmp_path)
    with pytest.raises(ConfigError, match="in progress"):
        await agent.run("stuck", run_id="stuck")
    assert journal.prune(timedelta(0), unfinished=True) == 0
    assert [run.status for run in journal.runs()] == ["running"]

    child.kill()
    await child.communicate()
    assert [run.status for run in journal.runs()] == ["unfinished"]
    result = await agent.run("stuck", run_id="stuck")
    assert (result.output, [each.status for each in result.effects]) == ("Taken over.", ["unknown"])


async def test_a_full_disk_is_a_clear_error_and_loses_nothing(start, tmp_path):
    """A limit on the size of files stands in for the disk."""
    lines = await finish(await start(RUNS, str(128 * 1024)))
    assert any("Free some disk space" in line for line in lines)
    assert len(sent(tmp_path)) > 0
    assert {run.status for run in SqliteJournal(tmp_path).runs()} - {"ok"} == {"unfinished"}
    assert (await finish(await start(RUNS)))[-len(RUNS) :] == ["ok"] * len(RUNS)
    assert list(sent(tmp_path).values()) == [1] * LETTERS * len(RUNS)


async def test_processes_share_a_journal(start, tmp_path):
    for child in [await start(RUNS[:10]), await start(RUNS[10:])]:
        assert (await finish(child))[-10:] == ["ok"] * 10
    assert len(SqliteJournal(tmp_path).runs()) == len(RUNS)
