"""The approval of a run's tool calls: asked for, shared between drafts, or put off until the run is resumed."""

from __future__ import annotations

import anyio

from gearshift._util import threads
from gearshift._util.text import to_jsonable
from gearshift.runtime.nesting import Caller
from gearshift.runtime.run import Run
from gearshift.runtime.tool_call import ToolExecution
from gearshift.tools.calling import report
from gearshift.types.approval import ApprovalRequest, Pause, PendingCall, refusal_in

_Ruling = str | Pause | None
"""A refusal, a pause, or None for a call that may run."""


class Approver:
    """A run's way to the orchestrator's `approve`."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._questions: dict[ToolExecution, anyio.Lock] = {}
        self._answers: dict[ToolExecution, tuple[_Ruling, ToolExecution]] = {}

    async def decide(self, call: ToolExecution) -> None:
        """Refuse the call, hold it, or leave it pending if it may run."""
        checkpoints = self._run.checkpoints
        if not checkpoints.was_put_off(call):
            if not call.needs_approval:
                return
            if not isinstance(ruling := await self._shared_ruling(call), Pause):
                self._apply(call, ruling)
                return
            checkpoints.put_off(call)
        await call.step.gate.wait_to_pause(self._run, call)
        if call.pending:
            self._apply(call, checkpoints.ruling(call))

    def _apply(self, call: ToolExecution, ruling: _Ruling) -> None:
        if isinstance(ruling, Pause):
            call.hold([PendingCall(call.id, call.name, to_jsonable(call.values), call.step.step_id)])
        elif ruling:
            call.denied = True
            call.refuse(ruling)

    async def _shared_ruling(self, call: ToolExecution) -> _Ruling:
        """The ruling on a call. Drafts that make the same read share one question, unless its asker is stopped."""
        draft = call.step.gate.draft
        if draft is None or draft.chosen.is_set() or call.has_effects:
            return await self._ask(call)
        first = draft.share(("approval", call.tool, call.canonical_arguments), call)
        async with self._questions.setdefault(asked := first or call, anyio.Lock()):
            if asked not in self._answers:
                self._answers[asked] = await self._ask(call), call
            ruling, asker = self._answers[asked]
        call.undecided = asker.undecided
        return ruling

    async def _ask(self, call: ToolExecution) -> _Ruling:
        if (approve := self._run.config.approve) is None:
            return "Refused: this tool needs approval, and there is nobody to give it."
        try:
            with self._run.span("wait", "approval", tool=call.name) as span, Caller(self._run, span):
                request = ApprovalRequest(call.name, call.values, call.step.context(call.id), call.id)
                answer = await threads.call(approve, request)
        except Exception as error:
            call.undecided = error
            return f"Refused: asking for approval raised {report(error, call, 'approve.raised')}"
        return Pause() if answer is Pause or isinstance(answer, Pause) else refusal_in(answer)
