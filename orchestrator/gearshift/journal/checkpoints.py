"""What the stages of a journalled run talk to. Each fact is taken from the journal if it is there, and noted if not."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import TypeAdapter

from gearshift.errors import ConfigError, WorkspaceError
from gearshift.journal.keys import JournalKeys, digest
from gearshift.journal.log import JournalLog, Kind
from gearshift.journal.model_calls import ModelCallLog
from gearshift.journal.tool_calls import ToolCallLog
from gearshift.runtime.fork import TrackedFork
from gearshift.runtime.step import StepState, effects_notice
from gearshift.telemetry.spans import Span
from gearshift.types.checks import Verdict
from gearshift.types.messages import Message
from gearshift.types.policy import Decision

if TYPE_CHECKING:
    from gearshift.runtime.run import Run

T = TypeVar("T")


class JournalCheckpoints:
    def __init__(self, run: Run, log: JournalLog) -> None:
        self.log = log
        self.keys = JournalKeys(run.recorder.spans)
        self.model_calls = ModelCallLog(run, log, self.keys)
        with log.reading():
            self.tool_calls = ToolCallLog(log)
            run.skip_call_ids(self.tool_calls.last_call_number())
        self._run = run
        self._told: set[str] = set()

    def begin(self) -> None:
        """Call it inside the run's span."""
        if self.log.facts:
            self._run.notice("resumed", f"Resuming run {self.log.run_id} from its journal.")
            with self.log.reading():
                self.model_calls.carry_bills()

    def same(self, name: str, value: T, kind: Kind = "tentative") -> T:
        """What `value` was when the run last came this way. It must be JSON data."""
        return self._same(self.keys.take(name), value, kind)

    def step(self, state: StepState, inputs: Sequence[StepState], earlier: StepState | None, final: bool) -> bool:
        """Name a step that is ready. Returns whether it is final, which depends on how far the planner had got."""
        return self._same(f"{self.keys.name_step(state, inputs, earlier)}/final", final, "tentative")

    def decision(self, fresh: Decision) -> Decision:
        data = _decisions().dump_python(replace(fresh, alternatives=()), mode="json")
        if (kept := self.same("route", data)) is data:
            return fresh
        with self.log.reading():
            decision = _decisions().validate_python(kept)
        try:  # the fresh one may hold a function, which no journal can
            return fresh if self._run.config.route(decision.route) == fresh.route else decision
        except ConfigError:
            return fresh

    def replayed(self, span: Span) -> bool:
        """Whether any reply inside `span` came from the journal."""
        return self.model_calls.any_replayed_in(self.keys.of(span))

    def before_turn(self, messages: list[Message]) -> None:
        """A model that is really asked hears of any effect that the replay has not come to."""
        if self.model_calls.align(messages):
            if (here := self.keys.here()) not in self._told and (effects := effects_notice(self.tool_calls.unreached)):
                self._told.add(here)
                messages.append(Message("notice", effects))
            self.model_calls.keep_prompt(messages)

    async def verdict(self, judge: Callable[[str], Awaitable[Verdict]], fork: TrackedFork | None) -> Verdict:
        """`judge` is given a name for its call. A fork that was rebuilt must pass again before it is applied."""
        key = self.keys.take("check")
        kept = self.log.facts.get(key)
        if kept and not (kept[0] and fork and not self.tool_calls.workspace_changed):
            return Verdict(*kept)
        verdict = await judge(f"check_{digest(key)[:12]}")
        self.log.note(key, [bool(verdict), verdict.feedback])
        return verdict

    def patch(self, fresh: str | None) -> str | None:
        kept: str | None = self.log.facts.get("commit", fresh)
        return kept

    async def commit(self, fork: TrackedFork, patch: str | None) -> None:
        """Applying the run's fork to the real files is an effect like any other."""
        if not self.tool_calls.workspace_changed:
            if any(effect.call_id in self.tool_calls.stale for effect in fork.effects):
                raise WorkspaceError("the files that the run worked on have changed since it was interrupted.")
            self.log.note("commit", patch)
            await self.log.flush()
            await fork.commit()
            self.log.note("committed", True)
        elif "committed" in self.log.facts or not (patch or fork.effects):
            fork.effects.clear()  # they stand, though this copy goes
            await fork.discard()
        else:
            raise WorkspaceError("the run was interrupted while applying them, so some may be in place already.")

    def _same(self, key: str, value: T, kind: Kind) -> T:
        if key in self.log.facts:
            kept: T = self.log.facts[key]
            return kept
        self.log.note(key, value, kind)
        return value


@cache
def _decisions() -> TypeAdapter[Any]:
    return TypeAdapter(Decision)
