"""Runs that wait for approval in an open workflow."""

import asyncio

import pytest
from temporalio.client import WorkflowExecutionStatus
from tests.adapters.temporal import cluster, shop
from tests.provider import Failure
from tests.support import agent_of

from gearshift import ConfigError, ModelError, Task, Verdict
from gearshift.testing import Call, ScriptedBackend


@pytest.fixture
def pausing(serving, provider, ledger):
    return lambda *names: serving(shop.shop(provider.url, ledger, pauses=names))


async def test_a_run_waits_in_an_open_workflow_and_goes_on_under_other_workers(
    client, pausing, provider, ledger, temporal, run_id
):
    async with pausing("charge", "ship"):
        paused = await client.run("tea", run_id=run_id)
    found = await temporal.get_workflow_handle(f"gearshift/{run_id}").describe()
    assert (paused.status, found.status) == ("paused", WorkflowExecutionStatus.RUNNING)
    assert [(call.call_id, call.name, call.arguments) for call in paused.pending] == [
        ("call_1", "charge", {"order": "tea"})
    ]

    async with pausing("charge", "ship"):
        with pytest.raises(ConfigError, match="no call 'call_7'"):
            await client.resume(run_id, {"call_7": True})
        assert (await client.run("tea", run_id=run_id)).pending == paused.pending
        both = await asyncio.gather(*(client.resume(run_id, {"call_1": True}) for _ in "ab"), return_exceptions=True)
        (again,) = (each for each in both if not isinstance(each, ConfigError))
        result = await client.resume(run_id, {again.pending[0].call_id: Verdict(False, "Out of stock.")})

    assert (result.status, result.messages[-2].text) == ("ok", "Refused: Out of stock.")
    assert (shop.effects(ledger), len(provider.exchanges), result.cost.calls) == ([("charge", "tea")], 3, 3)
    assert (await client.resume(run_id, {"call_1": True})).output == "Sent tea."
    with pytest.raises(ConfigError, match="was approved before"):
        await client.resume(run_id, {"call_1": False})
    with pytest.raises(ConfigError, match="There is no run 'never'"):
        await client.resume("never")


async def test_a_task_of_a_map_that_fails_after_its_approval_is_resumed(client, pausing, provider, ledger, run_id):
    async with pausing("ship"):
        async with client.map([Task("a", "tea")], run_id=run_id) as results:
            paused = await anext(results)
        provider.play(Failure(400, "Not today"))
        with pytest.raises(ModelError):
            await client.resume(paused.run_id, {"call_2": True})
        result = await client.resume(paused.run_id, {"call_2": True})

    assert (result.output, shop.effects(ledger)) == ("Sent tea.", [("charge", "tea"), ("ship", "tea")])


async def test_an_agent_that_is_a_tool_pauses_its_guarded_caller(client, serving, provider, ledger, run_id):
    models, judged = ScriptedBackend(Call("shop", task="tea"), "Done."), []

    def desk():
        inner = shop.shop(provider.url, ledger, pauses=["ship"]).as_tool("shop", "Sells.")
        return agent_of(models, tools=[inner], guard=lambda task: not judged.append(task))

    async with serving(desk()):
        paused = await client.run("Some tea.", run_id=run_id)
    async with serving(desk()):
        result = await client.resume(run_id, {paused.pending[0].call_id: True})

    assert (result.output, shop.effects(ledger)) == ("Done.", [("charge", "tea"), ("ship", "tea")])
    assert (judged, len(provider.exchanges), result.cost.calls) == (["Some tea."], 3, 5)


async def test_the_command_line_answers(client, address, pausing, ledger, run_id):
    async with pausing("ship"):
        await client.run("tea", run_id=run_id)
        command = (*cluster.GEARSHIFT, "resume", run_id, "--approve", "call_2", "--temporal", address)
        process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
        out, _ = await process.communicate()

    assert (process.returncode, out, len(shop.effects(ledger))) == (0, b"Sent tea.", 2)
