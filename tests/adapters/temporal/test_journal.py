"""The journal against the real workflow, and the sizes that Temporal limits."""

import base64
import random
from contextlib import asynccontextmanager

import pytest
import temporalio.worker
from tests.adapters.temporal import shop
from tests.provider import Answer, Call

from gearshift import Orchestrator, StorageError
from gearshift_adapters.temporal import outcome, workflow
from gearshift_adapters.temporal.journal import WorkflowJournal
from gearshift_adapters.temporal.payloads import EntryPart, Submission


def noise(size):
    return base64.b64encode(random.Random(size).randbytes(size * 3 // 4)).decode()


@asynccontextmanager
async def unattended(temporal, name):
    """A workflow whose activity nobody takes, so that a test can be its attempts."""
    submission = Submission(run_id=name, request="", heartbeat_seconds=5, earlier=[])
    async with temporalio.worker.Worker(temporal, task_queue=name, workflows=[workflow.RunWorkflow], build_id="test"):
        yield await temporal.start_workflow(workflow.RunWorkflow.run, submission, id=name, task_queue=name)


async def test_a_later_attempt_reads_every_whole_entry_and_fences_the_earlier(temporal, run_id):
    lost, large = [], noise(3_000_000)
    async with unattended(temporal, run_id) as handle:
        first, second = (WorkflowJournal(temporal, handle, attempt, [], lost.append) for attempt in (1, 2))
        assert await first.open(run_id) == {}
        await first.append(run_id, "b", large)
        await first.append(run_id, "a", "1")
        await handle.execute_update("record", EntryPart(attempt=1, key="cut", index=0, count=2, data="AAAA"))
        assert list((await second.open(run_id)).items()) == [("b", large), ("a", "1")]
        with pytest.raises(StorageError, match="Attempt 2 has taken the run over"):
            await first.append(run_id, "late", "2")
        await second.append(run_id, "cut", "3")
        assert await WorkflowJournal(temporal, handle, 3, [], lost.append).open(run_id) == {
            "b": large,
            "a": "1",
            "cut": "3",
        }
    assert len(lost) == 1


async def test_a_newer_format_or_a_forgotten_start_is_refused(temporal, run_id):
    async with unattended(temporal, run_id) as handle:
        await handle.execute_update("record", EntryPart(version=3, attempt=1))
        with pytest.raises(StorageError, match=r"format 3.*Upgrade gearshift"):
            await WorkflowJournal(temporal, handle, 2, [], print).open(run_id)
        with pytest.raises(StorageError, match="no longer keeps the start"):
            await WorkflowJournal(temporal, handle, 1, ["00000000-0000-4000-8000-000000000000"], print).open(run_id)


async def test_a_full_journal_is_refused_and_the_run_goes_on_when_resubmitted(
    serving, client, ledger, run_id, monkeypatch
):
    async with serving():
        with monkeypatch.context() as patch, pytest.raises(StorageError, match="same run_id") as raised:
            patch.setattr(workflow, "JOURNAL_PARTS", 5)
            await client.run("tea", run_id=run_id)
        assert raised.value.result.effects[0].status == "done"
        assert (await client.run("tea", run_id=run_id)).output == "Sent tea."
    assert shop.effects(ledger) == [("charge", "tea"), ("ship", "tea")]


@pytest.fixture
def archive(provider):
    """An agent whose messages come to more than a payload holds."""
    pages = [noise(900_000 + 4 * n) for n in range(3)]
    provider.play(*(Answer([page], calls=[Call("note")]) for page in pages[:2]), Answer([pages[2]]))

    def note() -> str:
        return "noted"

    return Orchestrator(standard=shop.model(provider.url), tools=[note]), pages


async def test_a_large_result_arrives_whole_and_needs_no_worker_later(serving, client, archive, run_id):
    agent, pages = archive
    async with serving(agent):
        result = await client.run("write", run_id=run_id)
    assert [message.text for message in result.messages if message.role == "assistant"] == pages
    assert await client.run("write", run_id=run_id) == result


async def test_a_result_past_the_limit_is_an_error_that_keeps_the_answer(serving, client, archive, monkeypatch):
    agent, pages = archive
    monkeypatch.setattr(outcome, "OUTCOME_BYTES", 2_000_000)
    async with serving(agent):
        with pytest.raises(StorageError, match="over 2 MB compressed") as raised:
            await client.run("write")
    assert (raised.value.result.output, len(raised.value.result.effects)) == (pages[2], 2)
