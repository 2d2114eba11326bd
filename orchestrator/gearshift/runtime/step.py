"""The record of a step and its attempts, and what a later attempt is told of them."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from gearshift._util.text import to_jsonable
from gearshift.errors import ModelError
from gearshift.models.call import Completion, as_message
from gearshift.models.endpoints import Endpoint
from gearshift.prompts import clip, paragraphs, prompt
from gearshift.runtime.fork import TrackedFork
from gearshift.runtime.gate import EffectGate
from gearshift.telemetry.spans import Span
from gearshift.types.backend import Purpose
from gearshift.types.context import Context
from gearshift.types.messages import Message, ToolCall
from gearshift.types.result import Effect, StepResult, StepStatus

if TYPE_CHECKING:
    from gearshift.runtime.run import Run
    from gearshift.types.plan import Step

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
    cut: bool = False
    """It is a single turn, and the token limit fell inside its reply."""
    spoken: bool = False
    """Its answer reached the user as it was written."""
    mixed: bool = False
    """A hook or another tier gave one of its replies, so it says nothing of its model."""
    ran_out_of: Literal["time", "turns"] | None = None
    """What stopped it while it was still making progress."""
    stuck: bool = False
    """It looped, kept failing its calls or asked for help."""
    outdone: bool = False
    """It was stuck, or used up its turns and left the work to another tier, which counts against its model."""
    handed_on: bool = False
    """A relay's next tier went on from it."""
    earlier_turns: int = 0
    """The turns of its transcript that it took over."""
    span: Span | None = None
    fork: TrackedFork | None = None
    """The copy of the workspace that it worked in."""
    support: int = 0
    """How many of an ensemble's drafts or a council's members its answer was written from, or agreed on by."""
    turns: int = 0
    output_tokens: int = 0
    seconds: float = 0.0
    tool_seconds: float = 0.0
    check_seconds: float = 0.0
    guessable_seconds: float = 0.0
    """The wait for tools that right guesses, made at once, would have saved."""
    saved_seconds: float | None = None
    """The wait that guesses did save; None if none were asked for."""

    @property
    def accepted(self) -> bool:
        return self.status == "ok"

    def add_reply(self, reply: Completion, calls: tuple[ToolCall, ...]) -> None:
        """Put a turn's reply in the history, with its calls as they were issued, and note who wrote it."""
        self.endpoint = reply._endpoint
        self.mixed |= reply._origin == "hook"
        self.output_tokens += reply.usage.output
        self.messages.append(as_message(reply, calls))

    def end(self, status: StepStatus, reason: str = "") -> Attempt:
        self.status, self.reason = status, reason
        return self


class Item(NamedTuple):
    """One element of a fan-out's list."""

    position: int
    value: Any
    among: int
    """The length of the list."""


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
    asked_by: str | None = None
    """The replan step that added it."""
    lead: Attempt | None = None
    """The latest attempt that could cause effects, so the one whose messages tell what happened."""
    answer: Attempt | None = None
    """The attempt that the step ended with."""
    risk: float = 0.0
    rejection: str | None = None
    """Why the run's final check refused this step's output."""
    call: str | None = None
    """What a tool step called, as a model should hear of it."""
    items: Sequence[StepState] = ()
    """A fan-out's items. Each has the fan-out's `step`, and an id such as "read[3]"."""
    item: Item | None = None
    stands_for: Sequence[StepState] | None = None
    """For a replan step: the last of the steps that it added or, if it added none, those that it needed."""

    @property
    def id(self) -> str:
        return self.result.id

    @property
    def ok(self) -> bool:
        return self.result.status == "ok"

    def sources(self) -> list[StepState]:
        """The steps that its output comes from, which is itself unless it is a replan step."""
        if self.stands_for is None:
            return [self]
        return list(dict.fromkeys(source for each in self.stands_for for source in each.sources()))

    @classmethod
    def of(cls, step: Step) -> StepState:
        return cls(step, StepResult(step.id, "cancelled"))


def with_items(steps: Iterable[StepState]) -> list[StepState]:
    """The steps, with each fan-out followed by its items."""
    return [each for state in steps for each in (state, *state.items)]


@dataclass(slots=True, kw_only=True)
class StepScope:
    """Where a tool call happens: its run and step, its copy of the workspace, and the gate on its effects."""

    run: Run
    state: StepState
    fork: TrackedFork | None
    gate: EffectGate

    @property
    def step_id(self) -> str:
        return self.state.result.id

    def context(self, call_id: str) -> Context[Any]:
        return self.run.context(self.step_id, call_id, self.fork)


def failure_notice(answer: str, reason: str, effects: Sequence[Effect]) -> str:
    """What the next attempt is told of one that failed: its answer, why, and which effects stand."""
    quoted = f"Its answer:\n{clip(answer, _QUOTE_CHARACTERS)}\n" if answer.strip() else ""
    return paragraphs(
        prompt("escalate", answer=quoted, reason=clip(reason, _QUOTE_CHARACTERS)),
        prompt("undone") if any(effect.discarded for effect in effects) else None,
        effects_notice(effects),
    )


def written_effect(effect: Effect) -> str:
    return f"{effect.tool}({clip(json.dumps(to_jsonable(effect.arguments), ensure_ascii=False), 500)})"


def effects_notice(effects: Iterable[Effect]) -> str | None:
    """The effects that stand, as a model should hear of them."""
    lines = [
        f"- {written_effect(effect)}{' failed' if effect.is_error and effect.status == 'done' else ''}: {effect.output}"
        for effect in effects
        if effect.status != "not_started" and not effect.discarded
    ]
    return prompt("effects", effects="\n".join(lines)) if lines else None
