"""The answer that a model is made to give when time or turns run out, and whether it leaves work undone."""

from __future__ import annotations

import re
from itertools import takewhile
from typing import Literal

from gearshift.prompts import prompt
from gearshift.runtime.step import Attempt
from gearshift.strategies.context import StepContext
from gearshift.tools.session import ToolSession
from gearshift.types.messages import Message

_MARK = re.compile(r"(?im)^[^\w\n]*unfinished[^\w\n]*$")
_ADMISSION = re.compile(
    r"\bUNFINISHED\b|(?im:(?:^|\.\s)[^\w\n]*(?:unfinished|work remains)\b(?!\W*(?:no|none|nothing|0)\b))"
)
"""The word that the model is asked for, or a sentence that opens with the same thing."""


class ForcedAnswer:
    """An attempt's state once its model has been asked for a final answer."""

    def __init__(self, ctx: StepContext, session: ToolSession, attempt: Attempt) -> None:
        self.out_of: Literal["time", "turns"] | None = None
        self.overran = False
        """The model called a tool all the same."""
        self._ctx = ctx
        self._session = session
        self._attempt = attempt

    @property
    def binding(self) -> bool:
        """Whether it is this execution that has run out. A resumed run may only have been given the old notice."""
        return self.out_of is not None and self._session.urged

    def listen(self) -> None:
        """Before a turn: see whether the notices that end the history ask for a final answer."""
        for notice in takewhile(lambda each: each.role == "notice", reversed(self._attempt.messages)):
            if not self.out_of and notice.text.endswith(finish := prompt("finish")):
                self.out_of = "turns" if notice.text == finish else "time"

    def lift(self) -> None:
        """Tell the model, if there is room to go on after all."""
        if self.out_of and not self.binding:
            self.out_of, self.overran = None, False
            self._attempt.messages.append(Message("notice", prompt("go_on")))

    def answer_in(self, text: str) -> str:
        return _MARK.sub("", text).strip() if self.out_of and _MARK.search(text) else text

    async def work_left(self, text: str) -> str | None:
        """The sign, if there is one, that the answer leaves work undone. A check to come is the better judge."""
        if not self.out_of:
            return None
        if _ADMISSION.search(text):
            return "The model said that work remains."
        return None if self._ctx.check or self._ctx.run.request.check else await self.unchecked_work()

    async def unchecked_work(self) -> str | None:
        if self.overran:
            return "The model was still calling tools."
        fork, effects = self._ctx.fork, self._ctx.state.effects
        if not (fork and any(each.tool in fork.tools and not each.discarded for each in effects)):
            return None
        return "No check has passed its edits." if not hasattr(fork.workspace, "diff") or await fork.diff() else None

    def end(self, sign: str) -> None:
        self._attempt.ran_out_of = self.out_of
        self._attempt.final |= self.out_of == "time"
        self._attempt.end("limit", f"It ran out of {self.out_of}. {sign}")
