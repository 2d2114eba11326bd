"""What was learned is read whole, in every version of its format."""

import json
import shutil
import sqlite3
import zlib
from contextlib import closing
from pathlib import Path

import pytest
from tests.compatibility.taught_router import agent_in, forecasts

from gearshift import Cascade, Orchestrator, Relay
from gearshift.testing import ScriptedBackend

pytestmark = pytest.mark.looptime

HERE = Path(__file__).parent


@pytest.fixture
def version():
    return 1


@pytest.fixture
def state(tmp_path, version):
    shutil.copy(HERE / f"learning-v{version}.sqlite", tmp_path / "learning.sqlite")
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


@pytest.mark.parametrize("version", [2])
async def test_it_gives_the_same_forecasts(state):
    expected, found = json.loads((HERE / "forecasts-v2.json").read_text()), await forecasts(state)

    assert found == {name: pytest.approx(figures, rel=0.02, abs=1e-5) for name, figures in expected.items()}


async def test_the_version_is_raised_by_writing_and_not_by_reading(state):
    async with agent_in(state) as agent:
        await agent.explain("Hello.")
    assert execute(state, "PRAGMA user_version") == [(1,)]
    async with agent:
        await agent.run("Hello.")
    assert execute(state, "PRAGMA user_version") == [(2,)]


@pytest.mark.parametrize("version", [1, 2])
async def test_every_field_survives_being_read_and_written_again(state):
    before, padding = snapshot(state), json.dumps({"type": "effort", "key": "padding", "value": 1})
    execute(state, "DELETE FROM observations")
    execute(state, "INSERT INTO observations (observation) VALUES " + ",".join([f"('{padding}')"] * 500))
    async with Orchestrator(standard=ScriptedBackend("Hi.").model("another"), state=state) as agent:
        await agent.run("Hello.", route="standard")
    after = snapshot(state)

    assert "padding" in after["efforts"]
    assert_holds(after, before)


@pytest.mark.parametrize(
    ("version", "run_id", "route"), [(1, "open", Cascade("fast", "standard")), (2, "relay", Relay("fast", "standard"))]
)
async def test_a_run_that_awaited_feedback_still_takes_it(state, run_id, route):
    class Listening:
        def route(self, context):
            return "fast"

        def observe(self, outcome):
            heard.append((outcome.decision.route, outcome.correct))

    heard = []
    agent_in(state, policy=Listening()).feedback(run_id, correct=False)

    assert heard == [(route, False)]
