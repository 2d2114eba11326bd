"""A run's typed output as events, while it is written."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gearshift._util.partial_json import PartialJson
from gearshift._util.text import to_jsonable
from gearshift.events import DraftDropped, Event, OutputDraft
from gearshift.runtime.step import Attempt, StepState
from gearshift.types.output import OutputType


class OutputDrafts:
    """A listener that adds `OutputDraft`s. Of drafts written side by side, it shows one until it is dropped."""

    def __init__(self, output: OutputType, emit: Callable[[Event], None]) -> None:
        self._output = output
        self._emit = emit
        self._shown: OutputDraft | None = None
        self._step: StepState | None = None

    def __call__(self, event: Event) -> None:
        if isinstance(event, DraftDropped) and self._shown and self._shown.draft == event.draft:
            self._shown = None
        self._emit(event)

    def writer(self, step: StepState, attempt: Attempt) -> Callable[[str], None]:
        """A function that takes the text of one reply, piece by piece."""
        text = PartialJson()
        if self._shown and self._shown.draft == attempt.number:
            self._drop("A later reply takes its place.")

        def write(delta: str) -> None:
            is_rival = self._shown and self._step is step and self._shown.draft != attempt.number
            if text.add(delta) and not is_rival and (value := self._output.so_far(text.read())):
                if self._step is not step:
                    self._drop("A later step takes its place.")
                self._step = step
                self._show(OutputDraft(value, step.step.id, attempt.number))

        return write

    def accept(self, value: Any, step: StepState) -> None:
        """Show the run's answer, as its type has made it."""
        number = step.answer.number if step.answer else 0
        if self._shown and self._shown.draft != number:
            self._drop("It was not chosen.")
        self._show(OutputDraft(to_jsonable(value), step.step.id, number))

    def give_up(self) -> None:
        self._drop("The run did not end ok.")

    def _show(self, draft: OutputDraft) -> None:
        if draft != self._shown:
            self._shown = draft
            self._emit(draft)

    def _drop(self, reason: str) -> None:
        if shown := self._shown:
            self._shown = None
            self._emit(DraftDropped(shown.step_id, shown.draft, reason))
