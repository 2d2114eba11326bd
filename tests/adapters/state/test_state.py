import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from tests.core.routing.world import TASK, agent_with, forecast, is_right, model, sometimes_wrong, teach

from gearshift import ConfigError, Single, StorageError

pytestmark = pytest.mark.looptime

PROCESS = """
import sys
from gearshift import Orchestrator
from gearshift.testing import ScriptedBackend

backend = ScriptedBackend(then="wrong")
agent = Orchestrator(fast=backend.model("f"), standard=backend.model("s"), state=sys.argv[1])
for number in range(int(sys.argv[2])):
    agent.run_sync("A task", route="fast").feedback(correct=False)
print(agent.run_sync("A task", route="fast").run_id, "numpy" in sys.modules)
"""


class Listening:
    def __init__(self):
        self.feedback = []

    def route(self, context):
        self.evidence = context.evidence("fast")
        return "fast"

    def observe(self, outcome):
        if outcome.correct is not None:
            self.feedback.append((outcome.decision.route, outcome.correct))


@pytest.mark.parametrize("runs", [5, 200], ids=["observations", "snapshot"])
async def test_a_later_orchestrator_forecasts_as_the_earlier_one_did(tmp_path, runs):
    async with agent_with(model("f", sometimes_wrong(0.5)), state=tmp_path) as agent:
        await teach(agent, "fast", runs, check=is_right)
        learned = await forecast(agent, "fast")

    assert await forecast(agent_with(state=tmp_path), "fast") == learned != await forecast(agent_with(), "fast")


async def test_processes_share_a_folder_save_at_exit_and_take_each_others_feedback(tmp_path):
    command = [sys.executable, "-c", PROCESS, str(tmp_path), "150"]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    printed = [process.communicate()[0].split() for process in processes]
    policy = Listening()
    agent = agent_with(state=tmp_path, policy=policy)
    for run_id, _ in printed * 2:
        agent.feedback(run_id, correct=False)
    await agent.explain(TASK)

    assert policy.evidence == 302
    assert policy.feedback == [(Single("fast"), False)] * 2
    assert [imported_numpy for _, imported_numpy in printed] == ["False", "False"]


async def test_runs_on_several_loops_and_feedback_from_threads_lose_nothing(tmp_path):
    policy = Listening()
    agent = agent_with(model("f", seconds=0), state=tmp_path, policy=policy)
    results = [await agent.run(TASK) for _ in range(30)]
    with ThreadPoolExecutor(4) as pool:
        jobs = [pool.submit(result.feedback, correct=True) for result in results * 2]
        for _ in range(30):
            await agent.run(TASK, check=is_right)
            jobs.append(pool.submit(agent.run_sync, TASK, check=is_right))
        for job in jobs:
            job.result()
    await agent.explain(TASK)

    assert policy.evidence == 90


async def test_no_prompt_answer_or_key_is_stored(tmp_path):
    fast = model("f", "marmalade", api_key="sk-zanzibar", base_url="http://user:quokka@127.0.0.1:1")
    async with agent_with(fast, state=tmp_path) as agent:
        await teach(agent, "fast", ["Describe the xylophone"], check=is_right)
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())

    assert b"is_right" in stored
    assert not [word for word in (b"xylophone", b"marmalade", b"zanzibar", b"quokka") if word in stored]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (None, "not a database"),
        ("PRAGMA user_version = 3", "Upgrade gearshift"),
        ("PRAGMA application_id = 7", "not written by gearshift"),
        ("UPDATE observations SET observation = '{}'", "damaged"),
        ("REPLACE INTO snapshot VALUES (1, x'00')", "damaged"),
    ],
)
async def test_an_unreadable_or_newer_file_is_reported_and_left_alone(tmp_path, damage, message):
    async with agent_with(state=tmp_path) as agent:
        await teach(agent, "fast", 1)
    file = tmp_path / "learning.sqlite"
    if damage:
        with closing(sqlite3.connect(file, isolation_level=None)) as connection:
            connection.execute(damage)
    else:
        file.write_text("my notes " * 100)
    before = file.read_bytes()

    with pytest.raises(StorageError, match=message):
        await agent_with(state=tmp_path).run(TASK)
    assert file.read_bytes() == before


async def test_format_1_is_read(tmp_path):
    shutil.copy(Path(__file__).with_name("learning-1.sqlite"), tmp_path / "learning.sqlite")
    policy = Listening()
    async with agent_with(state=tmp_path, policy=policy) as agent:
        agent.feedback("awaiting", correct=False)
        expected = (await agent.explain(TASK)).forecast

    assert policy.feedback == [(Single("fast"), False)]
    assert expected.seconds == pytest.approx(7, rel=0.1)
    assert expected.p_wrong > 0.8


async def test_bad_feedback_and_a_bad_folder_are_refused(tmp_path):
    agent = agent_with(state=tmp_path)
    result = await agent.run(TASK)
    with pytest.raises(ConfigError, match="unknown"):
        agent.feedback("never-ran", correct=True)
    with pytest.raises(ConfigError, match="True or False"):
        result.feedback(correct="no")
    with pytest.raises(ConfigError, match="path of a folder"):
        agent_with(state=True)
    with pytest.raises(StorageError, match="another state folder"):
        await agent_with(state=tmp_path / "learning.sqlite").run(TASK)
