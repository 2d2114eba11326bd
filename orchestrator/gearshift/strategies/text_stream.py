"""A model's streamed text as events: text for the user where that is safe, and draft text otherwise."""

from __future__ import annotations

from collections.abc import Callable

from gearshift.events import DraftDelta, TextDelta
from gearshift.runtime.step import Attempt
from gearshift.strategies.context import StepContext


class TextStream:
    """The text of one turn. What has gone out as a `TextDelta` is never repeated."""

    def __init__(self, ctx: StepContext, attempt: Attempt, *, has_tools: bool, live: bool) -> None:
        self._ctx = ctx
        self._attempt = attempt
        self._emit = ctx.run.listener
        self._live = self._may_be_live = live
        self._has_tools = has_tools
        self._said: list[str] = []
        self._drafted = False
        self._held: str | None = ""
        """The opening of a live stream, kept back until it is known to be neither a tool call nor a repeat."""
        self._before = ""
        self._written: list[str] = []
        self._write_output = self._output_writer()
        if ctx.gate.draft:
            ctx.gate.draft.writing = self._written

    def add(self, delta: str) -> None:
        if self._live and not self._written and (draft := self._ctx.gate.draft):
            self._live = self._may_be_live = self._emit is not None and draft.speak()
        self._written.append(delta)
        if self._emit is None:
            if self._live and not delta.isspace():
                self._live = False
                self._ctx.run.time_first_text()
            return
        if self._live and self._held is not None:
            self._held += delta
            opening = self._held.lstrip()
            if self._before.startswith(self._held) or (not self._before and opening in ("", "`", "``")):
                return
            if self._has_tools and not self._before and opening.startswith(("{", "<", "```")):
                self._live = False
            delta, self._held = self._held.removeprefix(self._before), None
        if self._live:
            self._say(delta)
        else:
            self._drafted = True
            self._emit(DraftDelta(self._ctx.step_id, self._attempt.number, delta))
            if self._write_output:
                self._write_output(delta)

    @property
    def said(self) -> str:
        """What the user has been given of it."""
        return "".join(self._said)

    def finish(self, *, answered: bool) -> None:
        if self._live and self._held and self._before:
            self._say(self._held.removeprefix(self._before))
        self._attempt.spoken = self._attempt.final = answered and bool(self._said)

    def fail(self) -> str:
        """Start over after a broken stream. Returns what the user has had, which the next try must go on from."""
        if self._drafted:
            self._ctx.drop(self._attempt, "Its stream failed.")
            self._write_output = self._output_writer()
        self._before, self._held, self._live, self._drafted = self.said, "", self._may_be_live, False
        return self._before

    def _output_writer(self) -> Callable[[str], None] | None:
        """Where its text goes to become `OutputDraft`s, if it may be the run's typed output."""
        ctx, drafts = self._ctx, self._ctx.run.output_drafts
        if drafts and ctx.final and ctx.output is ctx.run.request.output and ctx.purpose != "draft":
            return drafts.writer(ctx.state, self._attempt)
        return None

    def _say(self, text: str) -> None:
        if text and self._emit:
            if not self._said:
                if self._ctx.run.spoke:
                    self._emit(TextDelta("\n\n"))  # an earlier turn said something before its tool calls
                self._ctx.run.spoke = self._attempt.final = True
            self._said.append(text)
            self._emit(TextDelta(text))
