"""What a second pass over a file of tasks repeats, and what it says it spent."""

import json

import pytest
from tests.core.journal.crashing import World
from tests.support import tool_results

from gearshift import Budget, Limits, Orchestrator
from gearshift.testing import Call, ScriptedBackend, Turn
from gearshift_adapters.batch import open_batch

pytestmark = pytest.mark.looptime


def reply(request):
    if tool_results(request.messages):
        return Turn("Sent.", first_token=100)
    return Turn("word " * 2_000, calls=[Call("send", to="Ann")])


@pytest.fixture
def world():
    return World()


@pytest.fixture
def go(tmp_path, world):
    (tasks := tmp_path / "tasks.txt").write_text("Write.\n")
    model = ScriptedBackend(then=reply).model(price=(1_000, 100))
    agent = Orchestrator(standard=model, tools=[world.send], limits=Limits(hedges=0), state=tmp_path)

    async def go(**options):
        with open_batch(tasks, tmp_path / "out.jsonl", tmp_path) as batch:
            async with agent.map(batch.tasks(), run_id=batch.run_id, **options) as results:
                (row,) = [batch.record(result) async for result in results]
        return row, batch.usd

    return go


@pytest.mark.parametrize(
    ("short", "status"),
    [({"budget": Budget(seconds=50)}, "deadline"), ({"budget": Budget(usd=3)}, "limit"), ({"usd": 3}, "limit")],
)
async def test_a_task_that_ran_out_of_time_or_money_goes_on_where_it_was(go, world, short, status):
    first, spent = await go(**short)
    assert (first["status"], first["next"], world.sent) == (status, "resume", ["Ann"])
    second, more = await go()
    assert (second["status"], second["round"], second["next"], world.sent) == ("ok", 1, None, ["Ann"])
    assert min(spent, more) > 0
    assert spent + more == pytest.approx(second["usd"])


async def test_a_final_failure_starts_afresh(go, world):
    first, _ = await go(check=lambda answer: False, route="standard")
    second, spent = await go()
    assert (first["status"], first["next"]) == ("check_failed", "restart")
    assert (second["status"], second["round"], world.sent) == ("ok", 2, ["Ann", "Ann"])
    assert spent == pytest.approx(second["usd"])


async def test_a_success_can_be_marked_to_be_done_again(go, world, tmp_path):
    row, _ = await go()
    (tmp_path / "out.jsonl").write_text(json.dumps(row | {"next": "restart"}))
    assert ((await go())[0]["round"], world.sent) == (2, ["Ann", "Ann"])


async def test_a_result_that_was_journalled_but_not_written_costs_this_pass_nothing(go, world, tmp_path):
    first, _ = await go()
    (tmp_path / "out.jsonl").write_text("")
    assert (await go(), world.sent) == ((first, 0), ["Ann"])
