"""The checkpoints and hooks of a journalled run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter

from gearshift.errors import ConfigError, WorkspaceError
from gearshift.journal.approvals import ApprovalLog
from gearshift.journal.keys import JournalKeys, digest
from gearshift.journal.log import JournalLog, Kind
from gearshift.journal.model_calls import ModelCallLog
from gearshift.journal.nested import NestedJournal
from gearshift.journal.request import GUARDED, INSTRUCTIONS
from gearshift.journal.tool_calls import ToolCallLog
from gearshift.runtime.checkpoints import Checkpoints, DraftOrder, PinnedChoice
from gearshift.runtime.fork import TrackedFork
from gearshift.runtime.hooks import Hooks, Next
from gearshift.runtime.step import StepState, effects_notice
from gearshift.runtime.tool_call import ToolExecution
from gearshift.strategies.context import RunContext
from gearshift.telemetry.spans import Span
from gearshift.types.approval import Approvals, Pause
from gearshift.types.checks import Verdict
from gearshift.types.journal import Journal
from gearshift.types.messages import Message
from gearshift.types.policy import Decision
from gearshift.types.result import Effect
from gearshift.types.routes import Route

T = TypeVar("T")


class JournalCheckpoints(Checkpoints):
    """Checkpoints that take each fact from the journal if it is there, and note it if not."""

    def __init__(self, ctx: RunContext, log: JournalLog, approvals: ApprovalLog) -> None:
        self._run = ctx.run
        self._log = log
        self._approvals = approvals
        self._keys = JournalKeys(ctx.run.recorder.spans)
        self._model_calls = ModelCallLog(ctx.models, log, self._keys)
        with log.reading():
            self._tool_calls = ToolCallLog(log)
        self._told: set[str] = set()
        self.hooks = Hooks(model_call=self._model_calls.complete, check=self._check)
        ctx.runner.avoid_ids(self._tool_calls.used_ids())
        ctx.run.recorder.observers.append(self._model_calls.bill)

    @property
    def starved(self) -> bool:
        return self._model_calls.starved

    def begin(self) -> None:
        if self._log.facts:
            self._run.notice("resumed", f"Resuming run {self._log.run_id} from its journal.")
            with self._log.reading():
                self._model_calls.carry_bills()

    def end(self) -> None:
        self._tool_calls.add_unreached(self._run.effects)
        if callable(self._run.request.instructions) and self._run.steps:
            self._log.note(INSTRUCTIONS, self._run.instructions)

    def guards_passed(self) -> bool:
        return GUARDED in self._log.facts

    def pass_guards(self) -> None:
        self._log.note(GUARDED, True)

    def enter(self, span: Span, subject: Route | bool) -> None:
        self._keys.label(span, subject)

    def pin(self, choice: PinnedChoice, value: T) -> T:
        return self._same(self._keys.take(choice), value, "tentative")

    def step(self, state: StepState, inputs: Sequence[StepState], earlier: StepState | None, final: bool) -> bool:
        return self._same(f"{self._keys.name_step(state, inputs, earlier)}/final", final, "tentative")

    def rounds(self) -> Sequence[str]:
        kept: Sequence[str] = self._log.facts.get("rounds", ())
        return kept

    def round_begins(self, name: str) -> None:
        if name not in self.rounds():
            self._log.note("rounds", [*self.rounds(), name])

    def decision(self, fresh: Decision) -> Decision:
        data = _decisions().dump_python(replace(fresh, alternatives=()), mode="json")
        if (kept := self._same(self._keys.take("route"), data, "tentative")) is data:
            return fresh
        with self._log.reading():
            decision = _decisions().validate_python(kept)
        try:  # the fresh one may hold a function, which no journal can
            return fresh if self._run.config.route(decision.route) == fresh.route else decision
        except ConfigError:
            return fresh

    def replayed(self, span: Span) -> bool:
        return self._model_calls.any_replayed_in(self._keys.of(span))

    def replays_turn(self) -> bool:
        return self._keys.peek("reply") in self._log.facts

    def turn_tier(self, fresh: str | None) -> str | None:
        key = f"{self._keys.peek('reply')}/tier"
        if self.replays_turn():
            kept: str | None = self._log.facts.get(key)
            return kept
        if fresh or key in self._log.facts:
            self._log.note(key, fresh)
        return fresh

    def before_turn(self, messages: list[Message]) -> None:
        """A model that is really asked hears of any effect that the replay has not come to."""
        if not self._model_calls.restore_prompt(messages):
            here = self._keys.here()
            if here not in self._told and (effects := effects_notice(self._tool_calls.unreached)):
                self._told.add(here)
                messages.append(Message("notice", effects))
            self._model_calls.keep_prompt(messages)

    def hung_up(self, text: str) -> None:
        self._model_calls.hung_up(text)

    def draft_order(self) -> DraftOrder:
        key = self._keys.take("drafts")
        with self._log.reading():
            heard, chosen = self._log.facts.get(key, (None, None))
        return DraftOrder(
            heard, chosen, lambda *end: self._log.note(key, end, "tentative" if end[1] is None else "fact")
        )

    def call_id(self, call: ToolExecution) -> str:
        kept = self._same(self._keys.take("call"), call.id, "fact")
        self._approvals.require_tool(kept, call)
        return kept

    def was_put_off(self, call: ToolExecution) -> bool:
        return self._approvals.has(call.id)

    def put_off(self, call: ToolExecution) -> None:
        self._approvals.put_off(call)

    def ruling(self, call: ToolExecution) -> str | Pause | None:
        return self._approvals.ruling(call)

    def nested(self, call: ToolExecution) -> tuple[Journal | None, Approvals]:
        return NestedJournal(self._log, call.id), self._approvals.inside(call.id)

    def bill(self, span: Span) -> None:
        self._model_calls.bill(span)

    def recall(self, call: ToolExecution) -> None:
        if call.tool and (outcome := self._tool_calls.recall(call)):
            call.settle(outcome.output, outcome.status, is_error=outcome.is_error)
            call.value, call.seconds, call.status = self._tool_calls.value(call, outcome), outcome.seconds, None
            call.attachments = self._tool_calls.attachments(call.id)
            call.end()

    async def starting(self, effect: Effect) -> None:
        await self._tool_calls.starting(effect)

    def ended(self, call: ToolExecution) -> None:
        if error := call.undecided:
            self._model_calls.halt(
                f"{'The agent' if call.called else 'Asking for approval of'} {call.name} raised "
                f"{type(error).__name__}: {str(error).rstrip('.')}. "
                f"Repeat the call to resume run {self._log.run_id!r}, and it will be asked again.",
                error,
            )
        elif call.status and not call.builtin:
            self._tool_calls.ended(call)

    def landed(self, call: ToolExecution) -> bool:
        return self._same(self._keys.take(f"landed {call.id}"), call.over, "tentative") and call.over

    def awaits_jobs(self, fresh: bool) -> bool:
        facts = self._log.facts
        return self._keys.peek("reply") in facts or (fresh and f"{self._keys.peek('reply', -1)}/stands" not in facts)

    def answer_stands(self) -> None:
        self._same(f"{self._keys.peek('reply', -1)}/stands", True, "fact")

    def patch(self, fresh: str | None) -> str | None:
        kept: str | None = self._log.facts.get("commit", fresh)
        return kept

    async def commit(self, fork: TrackedFork, patch: str | None) -> None:
        """Applying the run's fork to the real files is an effect like any other."""
        if not self._tool_calls.workspace_changed:
            if any(effect.call_id in self._tool_calls.stale for effect in fork.effects):
                raise WorkspaceError("the files that the run worked on have changed since it was interrupted.")
            self._log.note("commit", patch)
            await self._log.flush()
            await fork.commit()
            self._log.note("committed", True)
        elif "committed" in self._log.facts or not (patch or fork.effects):
            fork.effects.clear()  # they stand, though this copy goes
            await fork.discard()
        else:
            raise WorkspaceError("the run was interrupted while applying them, so some may be in place already.")

    async def _check(self, call_id: str, judge: Next[str, Verdict]) -> Verdict:
        """The hook on checks, which recalls a verdict. A fork that was rebuilt must pass again before it is applied."""
        key = self._keys.take("check")
        kept = self._log.facts.get(key)
        if kept and not (kept[0] and self._run.fork and not self._tool_calls.workspace_changed):
            return Verdict(*kept)
        verdict = await judge(f"check_{digest(key)[:12]}")
        self._log.note(key, [bool(verdict), verdict.feedback])
        return verdict

    def _same(self, key: str, value: T, kind: Kind) -> T:
        """The fact under `key`, which becomes `value` if there is none."""
        if key in self._log.facts:
            kept: T = self._log.facts[key]
            return kept
        self._log.note(key, value, kind)
        return value


@cache
def _decisions() -> TypeAdapter[Any]:
    return TypeAdapter(Decision)
