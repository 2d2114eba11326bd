"""A draft: one of several routes that run side by side, and the calls that it waits to be allowed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING

import anyio

from gearshift.prompts import paragraphs
from gearshift.runtime.fork import TrackedFork
from gearshift.telemetry.spans import Span

if TYPE_CHECKING:
    from gearshift.runtime.step import Attempt
    from gearshift.runtime.tool_call import ToolExecution


class Proposal:
    """The calls with effects that a draft wants to make. Two are equal if their functions and arguments are."""

    def __init__(self, calls: Sequence[ToolExecution]) -> None:
        self.calls = calls
        self._key = [(call.name, call.tool and call.tool.function, call.canonical_arguments) for call in calls]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Proposal) and self._key == other._key

    def written(self, name: Callable[[ToolExecution], str] = lambda call: call.name) -> str:
        return ", ".join(f"{name(call)}({call.canonical_arguments})" for call in self.calls)


class Draft:
    """One of several routes that run side by side. It has an `attempt` once it ends, or a `proposal` while it waits."""

    def __init__(
        self,
        report: Callable[[Draft], None],
        reads: dict[Hashable, ToolExecution],
        may_speak: Callable[[], bool] | None,
    ) -> None:
        self.reads = reads
        self._repeats: Counter[Hashable] = Counter()
        self.attempt: Attempt | None = None
        self.proposal: Proposal | None = None
        self.fork: TrackedFork | None = None
        self.span: Span | None = None
        self.writing: list[str] = []
        """The text of its current turn, so far."""
        self.asks_approval = True
        """If not, it waits to be chosen before it troubles anyone with a question."""
        self.scope = anyio.CancelScope()
        self.chosen = anyio.Event()
        self.ended = anyio.Event()
        self.stopped = anyio.Event()
        """Set while it has ended, or waits at a proposal."""
        self.outer: Draft | None = None
        """The draft that its whole round is part of."""
        self._released = anyio.Event()
        self._granted: Proposal | None = None
        self._report = report
        self._may_speak = may_speak
        self._speaking = False
        self._asleep = anyio.CancelScope()

    async def sleep(self, seconds: float) -> None:
        with self._asleep:
            await anyio.sleep(seconds)

    def wake(self) -> None:
        """Start now, if it was to start later."""
        self._asleep.cancel()

    def speak(self) -> bool:
        """Whether its text may go to the user. That cannot be taken back, so the draft then has to be chosen."""
        if (
            not (self._speaking or self.chosen.is_set() or self.scope.cancel_called)
            and self._may_speak
            and self._may_speak()
        ):
            self._speaking = True
            self._report(self)
        return self._speaking or self.chosen.is_set()

    async def propose(self, proposal: Proposal) -> Proposal:
        """Wait until this draft is chosen or granted its calls, and return the calls that are really to be made."""
        if not self.chosen.is_set():
            assert self.span
            self.proposal, self.span.attributes["outcome"] = proposal, "proposed"
            self._report(self)
            self.stopped.set()
            await self._released.wait()
            return self._granted or proposal
        return await self.outer.propose(proposal) if self.outer else proposal

    def choose(self, made: Proposal | None) -> None:
        """Let it go on alone. Only a draft that it is part of can now hold its effects back."""
        self._granted = made
        self.chosen.set()
        self._released.set()

    def grant(self, made: Proposal) -> None:
        """Let it go on as a draft, with the results of `made`, which is its own proposal or an equal one."""
        self.proposal, self._granted = None, made
        self._released.set()
        self._released, self.stopped = anyio.Event(), anyio.Event()

    def share(self, key: Hashable, call: ToolExecution) -> ToolExecution | None:
        """The same read by another draft, if one came first. A draft's own repeats are separate, so it can poll."""
        self._repeats[key] += 1
        first = self.reads.setdefault((key, self._repeats[key]), call)
        return None if first is call else first

    async def summary(self, name: Callable[[ToolExecution], str] = lambda call: call.name) -> str:
        """What it has to say so far, for another model to read; empty if nothing."""
        attempt = self.attempt
        calls = self.proposal.written(name) if self.proposal else None
        changes = await self.fork.diff() if self.fork else None
        return paragraphs(
            attempt.text if attempt else "".join(self.writing),
            calls and f"It proposes to call {calls}. That has not been done.",
            changes and f"It tried these changes, which have been undone:\n{changes}",
            f"It was not accepted: {attempt.reason}" if attempt and attempt.status == "check_failed" else None,
        )
