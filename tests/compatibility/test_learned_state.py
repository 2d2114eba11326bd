"""What the first release learned is read whole."""

import json
import shutil
import sqlite3
import zlib
from contextlib import closing
from pathlib import Path

import pytest
from tests.compatibility.taught_router import agent_in, forecasts

from gearshift import Cascade, Orchestrator
from gearshift.testing import ScriptedBackend

pytestmark = pytest.mark.looptime

HERE = Path(__file__).parent


@pytest.fixture
def state(tmp_path):
    shutil.copy(HERE / "learning-v1.sqlite", tmp_path / "learning.sqlite")
    return tmp_path


def execute(state, statement):
    with closing(sqlite3.connect(state / "learning.sqlite", isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def snapshot(state):
    return json.loads(zlib.decompress(execute(state, "SELECT knowledge FROM snapshot")[0][0]))


def assert_holds(new, old, path=""):
    if isinstance(old, dict):
        for name, value in old.items():
            assert name in new, f"{path}.{name} is lost"
            assert_holds(new[name], value, f"{path}.{name}")
    else:
        assert new == old, path


async def test_it_gives_the_same_forecasts_but_for_their_doubt(state):
    """The length of a tool loop is in much doubt until it is learned again, which moves those forecasts most."""
    expected, found = json.loads((HERE / "forecasts-v1.json").read_text()), await forecasts(state)

    for name, (seconds, usd, *chances) in expected.items():
        if name.startswith(("fast", "standard")) and name.endswith("None s"):
            assert found[name] == pytest.approx([seconds, usd, *chances], rel=0.01), name
        elif "1 tools" in name:
            assert found[name][:2] == pytest.approx([seconds, usd], rel=0.25), name
            assert found[name][2:] == pytest.approx(chances, abs=0.05), name
        else:
            assert found[name][:2] == pytest.approx([seconds, usd], rel=0.02), name
            assert found[name][2:] == pytest.approx(chances, abs=0.015), name


async def test_every_field_survives_being_read_and_written_again(state):
    before, padding = snapshot(state), json.dumps({"type": "effort", "key": "padding", "value": 1})
    execute(state, "DELETE FROM observations")
    execute(state, "INSERT INTO observations (observation) VALUES " + ",".join([f"('{padding}')"] * 500))
    async with Orchestrator(standard=ScriptedBackend("Hi.").model("another"), state=state) as agent:
        await agent.run("Hello.", route="standard")
    after = snapshot(state)

    assert "padding" in after["efforts"]
    assert_holds(after, before)


async def test_a_run_that_awaited_feedback_still_takes_it(state):
    class Listening:
        def route(self, context):
            return "fast"

        def observe(self, outcome):
            heard.append((outcome.decision.route, outcome.correct))

    heard = []
    agent_in(state, policy=Listening()).feedback("open", correct=False)

    assert heard == [(Cascade("fast", "standard"), False)]
