"""What a strategy is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import anyio

from gearshift.errors import WorkspaceError
from gearshift.events import DraftDropped
from gearshift.prompts import paragraphs, prompt
from gearshift.runtime.fork import TrackedFork
from gearshift.runtime.step import Attempt, StepState, failure_notice
from gearshift.types.backend import Purpose
from gearshift.types.checks import Check, Verdict
from gearshift.types.messages import Message
from gearshift.types.output import TEXT, OutputType
from gearshift.types.tool import Toolset

if TYPE_CHECKING:
    from gearshift.runtime.run import Run
    from gearshift.strategies.drafts import Draft


@dataclass(slots=True, kw_only=True)
class StepContext:
    """A step as one strategy must do it. Strategies pass changed copies to the routes inside them."""

    run: Run
    state: StepState
    messages: Sequence[Message] = ()
    tools: Toolset | None = None
    """None for the orchestrator's or the specialist's own."""
    output: OutputType = TEXT
    check: Check | None = None
    fork: TrackedFork | None = None
    live: bool = False
    """Its text goes to the user as it is written."""
    draft: Draft | None = None
    """The draft that it is part of, which must be chosen before any effect."""
    plan_valid: anyio.Event | None = None
    """Effects wait for this."""
    purpose: Purpose = "step"
    max_tokens: int | None = None

    @property
    def step_id(self) -> str:
        return self.state.step.id

    def told(self, text: str) -> StepContext:
        """A copy with one more notice."""
        return replace(self, messages=(*self.messages, Message("notice", text)))

    def after(self, failed: Attempt) -> StepContext:
        """A copy for the next route, which hears what was wrong and what has already been done."""
        effects = [each for each in self.state.effects if each.discarded or not self.fork or self.fork.sees(each)]
        return self.told(failure_notice("" if failed.status == "limit" else failed.text, failed.reason, effects))

    def talk(self) -> list[Message]:
        """Its messages without tool calls and results, for a call that is offered no tools."""
        return [Message(m.role, m.text, m.images) for m in self.messages if m.role != "tool" and (m.text or m.images)]

    def toolset(self, tier: str | None = None) -> Toolset:
        config = self.run.config
        name = tier if tier in config.specialists else self.state.step.specialist
        usual = config.specialist_tools.get(name or "", config.tools)
        return self.tools if self.tools is not None else self.run.request.host.tools(usual)

    def system(self, tier: str | None = None) -> str:
        config = self.run.config
        specialist = config.specialists.get(tier or "") or config.specialists.get(self.state.step.specialist or "")
        advice = prompt("tools") if self.toolset(tier) else None
        own = specialist.instructions if specialist else None
        return paragraphs(
            config.instructions, own, self.run.request.host.instructions, advice, self.output.instructions
        )

    async def judge(self, value: Any) -> Verdict:
        if self.check is None:
            return Verdict(True)
        run, check = self.run, self.check

        def judge(call_id: str) -> Awaitable[Verdict]:
            return check.judge(value, run.context(self.fork, self.step_id, call_id))

        with run.span("check", check.name) as span:
            verdict = await (run.replay.verdict(judge, self.fork) if run.replay else judge(f"check_{span.id}"))
            span.attributes["passed"] = bool(verdict)
        return verdict if verdict or verdict.feedback else Verdict(False, "It did not pass its check.")

    async def await_plan(self) -> None:
        if self.plan_valid and not self.plan_valid.is_set():
            with self.run.span("wait", "plan"):
                await self.plan_valid.wait()

    def drop(self, attempt: Attempt, reason: str) -> None:
        self.run.emit(DraftDropped(self.step_id, attempt.number, reason))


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
