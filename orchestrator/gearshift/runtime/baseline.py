"""A check's trial on the untouched workspace, which runs beside the first model call."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

import anyio

from gearshift.forecast.learning.state import EffortObservation
from gearshift.runtime.fork import TrackedFork
from gearshift.runtime.nesting import Caller
from gearshift.runtime.run import Run
from gearshift.types.context import Context
from gearshift.types.messages import Message

Trial = Callable[[str, Context[Any]], Awaitable[str]]
"""A check's `baseline`. Given the task, it returns news for the models, or raises if the check can never pass."""

_FIRST_TURN_SECONDS, _LATER_TURN_SECONDS, _SHARE_OF_TIME = 1.0, 3.0, 0.1


class Baseline:
    """One trial. Turns after the first wait a moment for it, since a check that cannot run says so at once."""

    def __init__(self, run: Run, name: str) -> None:
        self._run = run
        self._name = name
        self._began = run.now()
        self._most = _SHARE_OF_TIME * run.seconds_left()
        self._usual = run.config.stats.learned.effort(f"check {name}", 0.0)
        self._ended = anyio.Event()
        self._turns = 0
        self._news: Message | None = None

    async def make(self, trial: Trial, fork: TrackedFork) -> None:
        run = self._run
        with run.span("check", self._name, baseline=True, background=True) as span, Caller(run, span):
            self._news = Message("notice", await trial(run.request.task.text, run.context("", "baseline", fork)))
        run.config.stats.observe(EffortObservation(key=f"check {self._name}", value=span.seconds))
        self._ended.set()
        await fork.discard()

    async def brief(self, messages: list[Message]) -> None:
        """Before a turn: add the news, if it has come and this history lacks it."""
        own = messages[len(self._run.request.history) :]
        patience = _LATER_TURN_SECONDS if any(each.role == "assistant" for each in own) else _FIRST_TURN_SECONDS
        self._turns += 1
        if self._turns > 1 and self._usual < patience:
            with anyio.move_on_at(self._began + min(patience, self._most)):
                await self._ended.wait()
        if news := self._news:
            heading = news.text.partition("\n")[0]  # the rest may differ after a resume
            if not any(each.role == "notice" and each.text.startswith(heading) for each in own):
                messages.append(news)


async def with_baseline(run: Run, work: Callable[[], Awaitable[None]]) -> None:
    """Do `work`, and beside it the baseline of the run's check, if that has one."""
    check = run.request.check
    if not (check and run.fork and (trial := getattr(check.function, "baseline", None))):
        await work()
        return
    baseline, fork = Baseline(run, check.name), await run.fork.branch()
    run.briefings.append(baseline.brief)
    try:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(baseline.make, trial, fork)
            await work()
            tasks.cancel_scope.cancel()
    finally:
        run.briefings.clear()
        await fork.discard()
