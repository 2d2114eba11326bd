"""The points at which a run pins what timing decided, so that a resumed run takes the same path."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import TypeVar

from gearshift.errors import ConfigError
from gearshift.runtime.fork import TrackedFork
from gearshift.runtime.step import StepState
from gearshift.runtime.tool_call import ToolExecution
from gearshift.telemetry.spans import Span
from gearshift.types.approval import Approvals, Pause
from gearshift.types.journal import Journal
from gearshift.types.messages import Message
from gearshift.types.policy import Decision
from gearshift.types.result import Effect
from gearshift.types.routes import Route

T = TypeVar("T")


class PinnedChoice(StrEnum):
    """A choice that depends on the clock or on what has been learned. The values are keys in stored journals."""

    PLANNED = "planned"
    TIME_TO_PLAN = "time to plan"
    PLANNING_TIER = "planning tier"
    STRICT = "strict"
    DRAFT_SUMMARIES = "accounts"
    LAST_ROUND = "last round"
    MISSING_MEMBERS = "missing"


@dataclass(slots=True)
class DraftOrder:
    """How a round of drafts ended in an earlier execution, if it did. Drafts are numbered as they start."""

    heard: Sequence[int] | None = None
    chosen: int | None = None
    pin: Callable[[list[int], int | None], None] | None = None
    """Records `heard` and `chosen` for this execution."""


class Checkpoints:
    """The checkpoints of a run with no journal, which do nothing. A journal's give back what they were first given."""

    def begin(self) -> None:
        """Called when the run's span has opened."""

    def end(self) -> None:
        """Called when the run's span is about to close."""

    def guards_passed(self) -> bool:
        """Whether the task passed its guards in an earlier execution."""
        return False

    def pass_guards(self) -> None:
        """Record that the task has passed its guards."""

    def enter(self, span: Span, subject: Route | bool) -> None:
        """Name a span that has opened for a route, or for a plan that is or is not a revision."""

    def replayed(self, span: Span) -> bool:
        """Whether any reply inside `span` came from an earlier execution."""
        return False

    def pin(self, choice: PinnedChoice, value: T) -> T:
        """The value that this choice had at first. It must be JSON data."""
        return value

    def step(self, state: StepState, inputs: Sequence[StepState], earlier: StepState | None, final: bool) -> bool:
        """Name a step that is ready, and pin whether it is the last, which depends on how far the planner had got."""
        return final

    def rounds(self) -> Sequence[str]:
        """The planner's rounds that have begun, in this execution or an earlier one, in order."""
        return ()

    def round_begins(self, name: str) -> None:
        """Record that a replan step has its turn."""

    def decision(self, fresh: Decision) -> Decision:
        """The route that was first chosen here."""
        return fresh

    def draft_order(self) -> DraftOrder:
        """How the round of drafts that starts here ended before, and the means to record how it ends now."""
        return DraftOrder()

    def replays_turn(self) -> bool:
        """Whether the next reply here will come from an earlier execution."""
        return False

    def turn_tier(self, fresh: str | None) -> str | None:
        """The tier that a policy gave the next turn to, if it moved it."""
        return fresh

    def before_turn(self, messages: list[Message]) -> None:
        """Pin, in place, the results and notices that a model is about to be sent."""

    def hung_up(self, text: str) -> None:
        """Record what was heard of a model call that was cut off on purpose, which stands as its reply."""

    def call_id(self, call: ToolExecution) -> str:
        """The id that this call had at first."""
        return call.id

    def was_put_off(self, call: ToolExecution) -> bool:
        """Whether the approver has answered this call with `Pause`. It is then never asked again."""
        return False

    def put_off(self, call: ToolExecution) -> None:
        """Keep a call that waits for approval, as it is about to be shown."""
        raise ConfigError(
            f"approve returned Pause() for {call.name}, but this run has no journal to wait in. "
            "Give the orchestrator a state folder and the run a run_id. A conversation's turn cannot pause."
        )

    def ruling(self, call: ToolExecution) -> str | Pause | None:
        """For a call that was put off: a refusal, a pause while nobody has answered, or None if it may run."""
        return Pause()

    def nested(self, call: ToolExecution) -> tuple[Journal | None, Approvals]:
        """The journal of the run that a resumable call starts, and the answers for the calls that it paused at."""
        return None, {}

    def bill(self, span: Span) -> None:
        """Record the cost of a nested run's request."""

    def recall(self, call: ToolExecution) -> None:
        """End the call now, if it ended in an earlier execution."""

    async def starting(self, effect: Effect) -> None:
        """Wait until a crash would leave word that the effect may have happened."""

    def ended(self, call: ToolExecution) -> None:
        """Record a tool call's result."""

    def landed(self, call: ToolExecution) -> bool:
        """Whether the model may now hear of a background call's end."""
        return call.over

    def awaits_jobs(self, fresh: bool) -> bool:
        """Whether a model that has answered waits for its background jobs, and so takes another turn."""
        return fresh

    def answer_stands(self) -> None:
        """Record that a model's answer stood, since there was no time to wait for its jobs."""

    def patch(self, fresh: str | None) -> str | None:
        """The changes that the run first set out to commit."""
        return fresh

    async def commit(self, fork: TrackedFork, patch: str | None) -> None:
        """Apply the run's fork to the real files, unless that has been done."""
        await fork.commit()
