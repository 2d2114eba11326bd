"""What the stages of a journalled run talk to. Each fact is taken from the journal if it is there, and noted if not."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import TypeAdapter

from gearshift.errors import ConfigError, WorkspaceError
from gearshift.journal.keys import Places, digest
from gearshift.journal.log import Kind, Logbook
from gearshift.journal.model_calls import Replies
from gearshift.journal.tool_calls import Ledger
from gearshift.runtime.fork import Fork
from gearshift.runtime.step import StepState, recount
from gearshift.telemetry.spans import Span
from gearshift.types.checks import Verdict
from gearshift.types.messages import Message
from gearshift.types.policy import Decision

if TYPE_CHECKING:
    from gearshift.runtime.run import Run

T = TypeVar("T")


class Replay:
    def __init__(self, run: Run, book: Logbook) -> None:
        self.book = book
        self.places = Places(run.recorder.spans)
        self.replies = Replies(run, book, self.places)
        with book.reading():
            self.ledger = Ledger(book)
            run.skip_call_ids(self.ledger.last_call_number())
        self._run = run
        self._told: set[str] = set()

    def begin(self) -> None:
        """Call it inside the run's span."""
        if self.book.facts:
            self._run.notice("resumed", f"Resuming run {self.book.run_id} from its journal.")
            with self.book.reading():
                self.replies.carry_bills()

    def same(self, name: str, value: T, kind: Kind = "tentative") -> T:
        """What `value` was when the run last came this way. It must be JSON data."""
        return self._same(self.places.take(name), value, kind)

    def step(self, state: StepState, inputs: Sequence[StepState], earlier: StepState | None, final: bool) -> bool:
        """Name a step that is ready. Returns whether it is final, which depends on how far the planner had got."""
        return self._same(f"{self.places.name_step(state, inputs, earlier)}/final", final, "tentative")

    def decision(self, fresh: Decision) -> Decision:
        data = _decisions().dump_python(replace(fresh, alternatives=()), mode="json")
        if (kept := self.same("route", data)) is data:
            return fresh
        with self.book.reading():
            decision = _decisions().validate_python(kept)
        try:  # the fresh one may hold a function, which no journal can
            return fresh if self._run.setup.route(decision.route) == fresh.route else decision
        except ConfigError:
            return fresh

    def replayed(self, span: Span) -> bool:
        """Whether any reply inside `span` came from the journal."""
        return self.replies.any_replayed_in(self.places.of(span))

    def before_turn(self, messages: list[Message]) -> None:
        """A model that is really asked hears of any effect that the replay has not come to."""
        if self.replies.align(messages):
            if (here := self.places.here()) not in self._told and (effects := recount(self.ledger.unreached)):
                self._told.add(here)
                messages.append(Message("notice", effects))
            self.replies.keep_prompt(messages)

    async def verdict(self, judge: Callable[[str], Awaitable[Verdict]], fork: Fork | None) -> Verdict:
        """`judge` is given a name for its call. A fork that was rebuilt must pass again before it is applied."""
        key = self.places.take("check")
        kept = self.book.facts.get(key)
        if kept and not (kept[0] and fork and not self.ledger.workspace_changed):
            return Verdict(*kept)
        verdict = await judge(f"check_{digest(key)[:12]}")
        self.book.note(key, [bool(verdict), verdict.feedback])
        return verdict

    def patch(self, fresh: str | None) -> str | None:
        kept: str | None = self.book.facts.get("commit", fresh)
        return kept

    async def commit(self, fork: Fork, patch: str | None) -> None:
        """Applying the run's fork to the real files is an effect like any other."""
        if not self.ledger.workspace_changed:
            if any(effect.call_id in self.ledger.stale for effect in fork.effects):
                raise WorkspaceError("the files that the run worked on have changed since it was interrupted.")
            self.book.note("commit", patch)
            await self.book.flush()
            await fork.commit()
            self.book.note("committed", True)
        elif "committed" in self.book.facts or not (patch or fork.effects):
            fork.effects.clear()  # they stand, though this copy goes
            await fork.discard()
        else:
            raise WorkspaceError("the run was interrupted while applying them, so some may be in place already.")

    def _same(self, key: str, value: T, kind: Kind) -> T:
        if key in self.book.facts:
            kept: T = self.book.facts[key]
            return kept
        self.book.note(key, value, kind)
        return value


@cache
def _decisions() -> TypeAdapter[Any]:
    return TypeAdapter(Decision)
