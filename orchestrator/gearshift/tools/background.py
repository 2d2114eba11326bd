"""Calls that go on running while the model takes further turns."""

from __future__ import annotations

import anyio

from gearshift._util.validation import unknown
from gearshift.errors import ToolError
from gearshift.runtime.tool_call import ToolExecution
from gearshift.types.content import Content


class BackgroundCalls:
    """An attempt's background jobs. Each is kept until the model has been given its result."""

    def __init__(self) -> None:
        self.jobs: dict[str, ToolExecution] = {}

    def landed(self) -> list[ToolExecution]:
        return [self.jobs.pop(name) for name, call in list(self.jobs.items()) if call.has_landed()]

    def stop_in_fork(self) -> None:
        for call in self.jobs.values():
            if call.in_fork:
                call.abandon()

    async def wait_for_any(self) -> None:
        async def watch(call: ToolExecution) -> None:
            await call.wait()
            tasks.cancel_scope.cancel()

        async with anyio.create_task_group() as tasks:
            for call in self.jobs.values():
                tasks.start_soon(watch, call)

    async def wait_for_job(self, job: str) -> Content:
        """Wait for a background job to end, and get its result."""
        call = self._find(job)
        await call.wait()
        self.jobs.pop(job, None)
        if call.is_error:
            raise ToolError(call.output)
        return Content(call.output, call.attachments)

    async def cancel_job(self, job: str) -> str:
        """Stop a background job."""
        call = self._find(job)
        call.abandon()
        await call.wait()
        self.jobs.pop(job, None)
        return call.output

    def _find(self, job: str) -> ToolExecution:
        if job not in self.jobs:
            raise ToolError(unknown("job", job, self.jobs))
        return self.jobs[job]
