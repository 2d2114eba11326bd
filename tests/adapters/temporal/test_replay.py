"""Recorded histories, which need no server."""

from datetime import timedelta

import pytest
from temporalio import workflow
from temporalio.client import WorkflowHistory
from temporalio.converter import DataConverter
from temporalio.worker import Replayer
from tests.adapters.temporal.record import FOLDER

from gearshift_adapters.temporal.outcome import unpack_outcome
from gearshift_adapters.temporal.payloads import ActivityResult, Submission
from gearshift_adapters.temporal.request import RemoteRequest
from gearshift_adapters.temporal.workflow import NAME, RunWorkflow


def history(name):
    return WorkflowHistory.from_json(name, (FOLDER / f"{name}.json").read_text())


@pytest.mark.parametrize("name", ["v1-finished", "v1-failed", "v1-cancelled", "v1-retried", "v2-paused"])
async def test_a_recorded_history_replays(name):
    await Replayer(workflows=[RunWorkflow], build_id="test").replay_workflow(history(name))


@workflow.defn(name=NAME, sandboxed=False)
class Changed:
    @workflow.run
    async def run(self, submission: Submission) -> None:
        await workflow.sleep(timedelta(seconds=1))


async def test_a_changed_workflow_would_be_caught():
    with pytest.raises(workflow.NondeterminismError):
        await Replayer(workflows=[Changed], build_id="test").replay_workflow(history("v1-finished"))


async def test_format_1_is_still_read():
    first, *_, last = history("v1-retried").events
    decode = DataConverter.default.decode
    [submission] = await decode(first.workflow_execution_started_event_attributes.input.payloads, [Submission])
    [ending] = await decode(last.workflow_execution_completed_event_attributes.result.payloads, [ActivityResult])
    result = unpack_outcome(ending.outcome, str)
    assert RemoteRequest.unpacked(submission.request).task.text == "retried"
    assert (result.output, [effect.status for effect in result.effects]) == ("Sent retried.", ["done", "unknown"])
