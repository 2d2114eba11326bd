"""Results and journals of both formats open, and a run of the first format can go on to pause."""

import json
from pathlib import Path

import pytest
from tests.compatibility.interrupted_runs import Scene
from tests.compatibility.paused_runs import RUNS
from tests.core.journal.crashing import Memory
from tests.core.journal.test_pausing import Shop, yes

from gearshift import ConfigError, Orchestrator, Pause, Result, tool

pytestmark = pytest.mark.looptime

HERE = Path(__file__).parent
SAVED = json.loads((HERE / "journals-v2.json").read_text())


@pytest.mark.parametrize("name", RUNS)
async def test_a_paused_run_resumes(name):
    shop, paused = Shop(), Result[str].model_validate_json(SAVED[name]["result"])
    shop.journal.entries = dict(SAVED[name]["entries"])
    result = await shop.resume(yes(paused))

    assert (paused.status, result.output, shop.refunds, shop.asked) == ("paused", "refunded 7", [(7, 30)], [])
    assert len(shop.backend.requests) == (name != "tool step")


def test_a_result_of_the_first_version_loads_as_the_second():
    text = (HERE / "result-v1.json").read_text()
    result = Result[str].model_validate_json(text)

    assert (json.loads(text)["version"], result.version) == (1, 2)
    assert (result.output, result.pending, result.cost.calls, result.effects[0].status) == ("Sent.", [], 2, "done")


async def test_a_journal_of_the_first_format_is_brought_up_to_date_by_the_call_that_started_it():
    scene, journal = Scene("single"), Memory()
    journal.entries = dict(json.loads((HERE / "journals-v1.json").read_text())["single"]["entries"])
    agent = Orchestrator(
        standard=scene.backend.model("standard"),
        tools=[tool(scene.world.send, approval=True)],
        approve=lambda request: Pause(),
    )
    with pytest.raises(ConfigError, match="did not keep its task"):
        await agent.resume("r", journal=journal)

    paused = await agent.run("Do it.", run_id="r", journal=journal, route="standard")
    result = await agent.resume("r", yes(paused), journal=journal)

    assert (paused.status, result.status, scene.world.sent) == ("paused", "ok", ["main/standard/1"])
    assert [json.loads(entry)["format"] for key, entry in journal.entries.items() if key.startswith("run")] == [1, 2]
