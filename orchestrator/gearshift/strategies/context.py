"""What planning and strategies are given to work with."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from gearshift.errors import ACCOUNT_FAULTS, CheckError, WorkspaceError
from gearshift.events import DraftDropped
from gearshift.forecast.forecaster import Forecaster
from gearshift.inference.client import ModelClient
from gearshift.prompts import paragraphs, prompt
from gearshift.runtime.fork import TrackedFork
from gearshift.runtime.gate import EffectGate
from gearshift.runtime.nesting import Caller
from gearshift.runtime.run import Run
from gearshift.runtime.step import Attempt, StepScope, StepState, failure_notice
from gearshift.runtime.tool_call import running_call
from gearshift.telemetry.log import warn
from gearshift.telemetry.spans import Span
from gearshift.tools.runner import ToolRunner
from gearshift.types.backend import Purpose
from gearshift.types.checks import Check, Verdict
from gearshift.types.messages import Message
from gearshift.types.output import TEXT, OutputType
from gearshift.types.routes import Route
from gearshift.types.tool import Toolset


@dataclass(frozen=True, slots=True)
class RunContext:
    """A run, with its means of calling models and tools."""

    run: Run
    models: ModelClient
    runner: ToolRunner

    def step(self, state: StepState, **fields: Any) -> StepContext:
        run = self.run
        return StepContext(
            run=run, models=self.models, runner=self.runner, state=state, fork=run.fork, gate=EffectGate(), **fields
        )


class TurnState(NamedTuple):
    """Where a tool loop stands before a turn."""

    attempt: Attempt
    tier: str
    bad_turns: int
    hurried: bool
    successor: str | None


@dataclass(slots=True, kw_only=True)
class StepContext(StepScope):
    """A step as one strategy must do it. Strategies pass changed copies to the routes inside them."""

    models: ModelClient
    runner: ToolRunner
    messages: Sequence[Message] = ()
    task: str | None = None
    """A planned step's own task, with its references filled in."""
    tools: Toolset | None = None
    """None for the orchestrator's or the specialist's own."""
    builtins: Sequence[Callable[..., Any]] = ()
    """Methods of gearshift's own, which are offered as tools if the step has any others."""
    handoffs: Sequence[str] = ()
    """The specialists that its model may pass the conversation to."""
    output: OutputType = TEXT
    check: Check | None = None
    live: bool = False
    """Its text goes to the user as it is written."""
    final: bool = False
    """Its output is the run's."""
    forecaster: Forecaster | None = None
    """Set by the router, as `due` is."""
    due: float = math.inf
    """When the step must have ended, on the loop's clock."""
    backed: bool = False
    """It is one side of a backstop."""
    previous: Attempt | None = None
    """What the route before this one ended with."""
    choose_tier: Callable[[TurnState], Awaitable[tuple[str, float] | None]] | None = None
    """Asks the policy before a turn. It gives another tier, and how long that takes over a reply."""
    purpose: Purpose = "step"
    max_tokens: int | None = None

    def told(self, text: str) -> StepContext:
        """A copy with one more notice."""
        return replace(self, messages=(*self.messages, Message("notice", text)))

    def after(self, failed: Attempt) -> StepContext:
        """A copy for the next route, which hears what was wrong and what has already been done."""
        effects = [each for each in self.state.effects if each.discarded or not self.fork or self.fork.sees(each)]
        notice = failure_notice("" if failed.status == "limit" else failed.text, failed.reason, effects)
        return replace(self.told(notice), previous=failed)

    def resumable(self) -> Attempt | None:
        """The previous attempt, if its transcript tells all that has been done here and its work still stands."""
        last = self.previous
        return last if last and last is self.state.lead and last.fork is self.fork else None

    def exhausted(self, route: Route, failed: Attempt) -> bool:
        """Whether failover has just used up its tries of every model that `route` could call."""
        if failed.error is None or not (failed.error.retryable or failed.error.fault in ACCOUNT_FAULTS):
            return False
        tried = self.models.endpoints(failed.tier)
        return all(endpoint in tried for tier in route.tiers() for endpoint in self.models.endpoints(tier))

    def toolset(self, tier: str | None = None) -> Toolset:
        if self.tools is not None:
            return self.tools
        config, request = self.run.config, self.run.request
        name = tier if tier in config.specialists else self.state.step.specialist
        usual = config.specialist_tools.get(name or "", config.tools) if request.uses_tools else {}
        if self.handoffs and request.uses_tools:
            transfers = (config.handoffs[each] for each in self.handoffs if each != name)
            usual = {**usual, **{each.name: each for each in transfers}}
        return {**usual, **request.builtin_tools} if request.builtin_tools else usual

    def system(self, tier: str | None = None) -> str:
        config = self.run.config
        specialist = config.specialists.get(tier or "") or config.specialists.get(self.state.step.specialist or "")
        advice = prompt("tools") if self.toolset(tier) else None
        own = specialist.instructions if specialist else None
        return paragraphs(config.instructions, own, self.run.request.guidance, advice, self.output.instructions)

    async def judge(self, value: Any, attempt: Attempt | None = None) -> Verdict:
        """The verdict of the step's check on a value, which passes if there is no check."""
        if self.check is None:
            return Verdict(True)
        run, check = self.run, self.check

        async def judge(call_id: str) -> Verdict:
            return await check.judge(value, self.context(call_id), partial(self._check_raised, check, attempt))

        with run.span("check", check.name) as span, Caller(run, span):
            call_id, hook = f"check_{span.id}", run.hooks.check
            verdict = await (hook(call_id, judge) if hook else judge(call_id))
            span.attributes["passed"] = bool(verdict)
        return verdict if verdict or verdict.feedback else Verdict(False, "It did not pass its check.")

    async def check_answer(self, attempt: Attempt) -> None:
        """End an attempt that has valid output with the check's verdict on it."""
        started = self.run.now()
        verdict = await self.judge(attempt.value, attempt)
        if self.check:
            attempt.verdict, attempt.check_seconds = bool(verdict), self.run.now() - started
        attempt.end("ok" if verdict else "check_failed", "" if verdict else verdict.feedback)

    def _check_raised(self, check: Check, attempt: Attempt | None, error: Exception) -> str:
        """The feedback on an answer that made the check raise.

        Drafts of one model may well share a fault. But when another model or a later try meets the same error, the
        fault is the check's, and more calls cannot help. A `ValueError` or a failed `assert` is a refusal.
        """
        run, state, words = self.run, self.state, f"{type(error).__name__}: {error}"
        if (first := run.check_errors.get((state, words))) is None:
            run.check_errors[state, words] = [each for each in state.attempts if attempt and each.tier == attempt.tier]
            if not isinstance(error, AssertionError):
                warn("check.raised", error, run_id=run.request.run_id, step_id=self.step_id, name=check.name)
        elif attempt not in first and not isinstance(error, ValueError | AssertionError):
            raise CheckError(
                f"Check {check.name!r} keeps raising {words}. Fix it, or have it return False for a bad answer."
            ) from error
        return f"The check raised {run.config.masked(error)}"

    def begin_attempt(self, attempt: Attempt, span: Span) -> None:
        """Record that an attempt has begun."""
        attempt.span = span
        self.state.attempts.append(attempt)
        if self.gate.draft is None:
            self.state.lead = attempt

    def end_attempt(self, attempt: Attempt, span: Span, system: str) -> None:
        """Record how an attempt ended, and withdraw its text if another may follow it."""
        attempt.seconds = self.run.recorder.elapsed() - span.start
        span.attributes["outcome"] = attempt.status
        span.content = {"system": system, "messages": attempt.messages}
        if not attempt.accepted and not attempt.final:
            self.drop(attempt, attempt.reason or "It was cancelled.")

    def drop(self, attempt: Attempt, reason: str) -> None:
        self.run.emit(DraftDropped(self.step_id, attempt.number, reason))


def enclosing_step() -> StepContext | None:
    """The step whose tool the current code is running inside."""
    call = running_call.get()
    return call.step if call and isinstance(call.step, StepContext) else None


async def keep_changes(attempt: Attempt, fork: TrackedFork | None) -> Attempt:
    """Apply an accepted attempt's fork. An attempt whose changes cannot be applied is not accepted after all."""
    if fork and attempt.accepted:
        try:
            await fork.commit()
        except WorkspaceError as error:
            attempt.end("check_failed", f"Its changes could not be applied: {error}")
    if fork and not attempt.accepted:
        await fork.diff()  # in full, while there is time: the run may end with it as its patch
    return attempt
