"""What a strategy is given, and what it gives back."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import anyio

from gearshift.checks import Check, Verdict
from gearshift.errors import ModelError, WorkspaceError
from gearshift.events import DraftDropped
from gearshift.inference.backend import Purpose
from gearshift.inference.roster import Endpoint
from gearshift.messages import Message
from gearshift.output import TEXT, OutputType, to_jsonable
from gearshift.prompts import clip, paragraphs, prompt
from gearshift.result import Effect, StepResult, StepStatus
from gearshift.tools.tool import Toolset
from gearshift.workspace import Fork

if TYPE_CHECKING:
    from gearshift.planning.plan import Step
    from gearshift.run import Run
    from gearshift.strategies.drafts import Draft

_QUOTE_CHARACTERS = 4_000


@dataclass(slots=True, eq=False, kw_only=True)
class Attempt:
    """One model's try at a step. It stays "cancelled" unless it reaches an end."""

    number: int
    tier: str
    purpose: Purpose = "step"
    messages: list[Message] = field(default_factory=list)
    status: StepStatus = "cancelled"
    reason: str = ""
    text: str = ""
    valid: bool = False
    """It wrote a whole answer of the right type, now in `value`."""
    value: Any = None
    verdict: bool | None = None
    """What the check said, if one ran."""
    endpoint: Endpoint | None = None
    error: ModelError | None = None
    final: bool = False
    """No other route may follow it: the user has heard it, or the money is gone."""
    spoken: bool = False
    """Its answer reached the user as it was written."""
    fork: Fork | None = None
    """The copy of the workspace that it worked in."""
    turns: int = 0
    output_tokens: int = 0
    seconds: float = 0.0
    tool_seconds: float = 0.0
    check_seconds: float = 0.0

    @property
    def accepted(self) -> bool:
        return self.status == "ok"

    def end(self, status: StepStatus, reason: str = "") -> Attempt:
        self.status, self.reason = status, reason
        return self


@dataclass(slots=True, eq=False)
class StepState:
    """A step of this run, and all that has been done for it."""

    step: Step
    result: StepResult
    attempts: list[Attempt] = field(default_factory=list)
    effects: list[Effect] = field(default_factory=list)
    planned: float = 0.0
    """When it was added to the plan, on the trace's clock."""
    needs: Sequence[str] = ()
    """The steps whose outputs it took."""
    lead: Attempt | None = None
    """The latest attempt that could cause effects, so the one whose messages tell what happened."""
    answer: Attempt | None = None
    """The attempt that the step ended with."""
    spoke: bool = False
    """Some of its text has gone to the user."""
    risk: float = 0.0
    rejection: str | None = None
    """Why the run's final check refused this step's output."""

    @classmethod
    def of(cls, step: Step) -> StepState:
        return cls(step, StepResult(step.id, "cancelled"))


@dataclass(slots=True, kw_only=True)
class Job:
    """A step as one strategy must do it. Strategies pass changed copies to the routes inside them."""

    run: Run
    state: StepState
    messages: Sequence[Message] = ()
    tools: Toolset | None = None
    """None for the orchestrator's or the specialist's own."""
    output: OutputType = TEXT
    check: Check | None = None
    fork: Fork | None = None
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

    def told(self, text: str) -> Job:
        """A copy with one more notice."""
        return replace(self, messages=(*self.messages, Message("notice", text)))

    def after(self, failed: Attempt) -> Job:
        """A copy for the next route, which hears what was wrong and what has already been done."""
        effects = [each for each in self.state.effects if each.discarded or not self.fork or self.fork.sees(each)]
        return self.told(briefing("" if failed.status == "limit" else failed.text, failed.reason, effects))

    def talk(self) -> list[Message]:
        """Its messages without tool calls and results, for a call that is offered no tools."""
        return [Message(m.role, m.text, m.images) for m in self.messages if m.role != "tool" and (m.text or m.images)]

    def toolset(self, tier: str | None = None) -> Toolset:
        setup = self.run.setup
        name = tier if tier in setup.specialists else self.state.step.specialist
        usual = setup.specialist_tools.get(name or "", setup.tools)
        return self.tools if self.tools is not None else self.run.ask.host.tools(usual)

    def system(self, tier: str | None = None) -> str:
        setup = self.run.setup
        specialist = setup.specialists.get(tier or "") or setup.specialists.get(self.state.step.specialist or "")
        advice = prompt("tools") if self.toolset(tier) else None
        own = specialist.instructions if specialist else None
        return paragraphs(setup.instructions, own, self.run.ask.host.instructions, advice, self.output.instructions)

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


async def keep_changes(attempt: Attempt, fork: Fork | None) -> Attempt:
    """Apply an accepted attempt's fork. An attempt whose changes cannot be applied is not accepted after all."""
    if fork and attempt.accepted:
        try:
            await fork.commit()
        except WorkspaceError as error:
            attempt.end("check_failed", f"Its changes could not be applied: {error}")
    if fork and not attempt.accepted:
        await fork.diff()  # in full, while there is time: the run may end with it as its patch
    return attempt


def briefing(answer: str, reason: str, effects: Sequence[Effect]) -> str:
    quoted = f"Its answer:\n{clip(answer, _QUOTE_CHARACTERS)}\n" if answer.strip() else ""
    return paragraphs(
        prompt("escalate", answer=quoted, reason=clip(reason, _QUOTE_CHARACTERS)),
        prompt("undone") if any(effect.discarded for effect in effects) else None,
        recount(effects),
    )


def recount(effects: Iterable[Effect]) -> str | None:
    """The effects that stand, as a model should hear of them."""
    lines = [
        f"- {effect.tool}({clip(json.dumps(to_jsonable(effect.arguments), ensure_ascii=False), 500)})"
        f"{' failed' if effect.is_error and effect.status == 'done' else ''}: {effect.output}"
        for effect in effects
        if effect.status != "not_started" and not effect.discarded
    ]
    return prompt("effects", effects="\n".join(lines)) if lines else None
