"""Guards: checks of the task, which run beside its first call while its events and effects are held back."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING, NoReturn

import anyio

from gearshift.errors import CheckError
from gearshift.events import Event, Notice
from gearshift.runtime.config import AgentConfig
from gearshift.runtime.gate import Signal
from gearshift.runtime.nesting import Caller, outwards
from gearshift.runtime.request import RunRequest
from gearshift.types.checks import Check

if TYPE_CHECKING:
    from gearshift.runtime.run import Run


class Guards:
    """The guards of one run. They stand in for the run's listener, which hears nothing until they have all passed.

    A run that could have effects also waits for the `outer` guards of the runs that it was started in.
    """

    def __init__(
        self, checks: Sequence[Check], outer: Sequence[Guards], listener: Callable[[Event], None] | None
    ) -> None:
        self.signal = Signal("guard", anyio.Event())
        self.refusal: str | None = None
        self._checks = checks
        self._outer = outer
        self._listener = listener
        self._held: list[Event] = []
        self._over: Future[None] = Future()  # a nested run may be on another thread's loop
        self._over.set_running_or_notify_cancel()  # so that no waiter can cancel it

    @classmethod
    def of(
        cls, request: RunRequest, config: AgentConfig, caller: Caller | None, listener: Callable[[Event], None] | None
    ) -> Guards | None:
        """The guards that a run must wait for, if any.

        A guard neither judges nor holds back the runs inside itself, however deep, since that would never end.
        """
        callers = list(outwards(caller))
        guarding = any(each.is_guard and each.run.config.same_agent(config) for each in callers)
        checks = [each for each in (None if guarding else config.guard, request.guard) if each]
        if request.task.role == "notice":  # a greeting is no task
            checks = []
        outer = [guards for each in callers if (guards := each.run.guards) and not (guards.passed or each.is_guard)]
        if outer and request.only_reads(config):
            outer = []
        return cls(checks, outer, listener) if checks or outer else None

    @property
    def passed(self) -> bool:
        return self.signal.event.is_set()

    def __call__(self, event: Event) -> None:
        if not self.passed:
            self._held.append(event)
        elif self._listener:
            self._listener(event)

    async def beside(self, run: Run, work: Callable[[], Awaitable[None]]) -> None:
        """Do `work` while the task is judged. A refusal cancels it."""
        if run.checkpoints.guards_passed():
            self._checks = ()
        try:
            async with anyio.create_task_group() as tasks:
                if self._checks or self._outer:
                    tasks.start_soon(self._judge_all, run, tasks.cancel_scope)
                else:
                    self._release()
                await work()
        finally:
            if not self.passed:
                self._over.set_result(None)
        if self.refusal and self._listener:
            self._listener(Notice("refused", self.refusal))

    async def _judge_all(self, run: Run, whole: anyio.CancelScope) -> None:
        async with anyio.create_task_group() as tasks:
            for number, check in enumerate(self._checks):
                tasks.start_soon(self._judge, run, check, f"guard_{number}", whole)
            for outer in self._outer:
                tasks.start_soon(self._follow, outer, whole)
        if self.refusal is None:
            if self._checks:
                run.checkpoints.pass_guards()
            self._release()

    async def _judge(self, run: Run, check: Check, call_id: str, whole: anyio.CancelScope) -> None:
        with run.span("check", check.name, guard=True, background=True) as span, Caller(run, span):
            verdict = await check.judge(run.request.task.text, run.context("", call_id), partial(_broken, run, check))
            span.attributes["passed"] = bool(verdict)
        if not verdict and self.refusal is None:
            self.refusal = f"The guard refused the task. {verdict.feedback}".strip()
            whole.cancel()

    async def _follow(self, outer: Guards, whole: anyio.CancelScope) -> None:
        await asyncio.wrap_future(outer._over)
        if outer.refusal:
            self.refusal = outer.refusal
            whole.cancel()
        elif not outer.passed:
            raise CheckError("The run that started this one ended before its guard had answered.")

    def _release(self) -> None:
        self.signal.event.set()
        self._over.set_result(None)
        for event in self._held:
            self(event)
        self._held.clear()


def _broken(run: Run, check: Check, error: Exception) -> NoReturn:
    """Raise for a guard that raised. It has decided nothing, so the run neither goes on nor is stored as refused."""
    raise CheckError(f"Guard {check.name!r} raised {run.config.masked(error)}") from error
