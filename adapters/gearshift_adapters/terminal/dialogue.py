"""A conversation over stdin and stdout."""

from __future__ import annotations

import asyncio
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from gearshift import GearshiftError, ModelError, RunError
from gearshift.events import TextDelta, WorkFinished
from gearshift.internal import in_thread
from gearshift_adapters.terminal.answer import AnswerWriter
from gearshift_adapters.terminal.console import cell, console

if TYPE_CHECKING:
    from gearshift.internal import Conversation, ConversationTurn

_LONGEST_LINE = 2**24


class Dialogue:
    """A typed conversation. On a terminal a new line interrupts the reply; lines from a pipe wait their turn."""

    def __init__(self, chat: Conversation, after_turn: Callable[[], None]) -> None:
        self._chat = chat
        self._after_turn = after_turn
        self._live = bool(sys.stdin and sys.stdin.isatty())
        self._unread = bytearray()
        self._ok = True

    async def hold(self) -> bool:
        """Returns whether every turn was answered. When a pipe ends, background work is waited for."""
        chat, events = self._chat, self._chat.events()
        line, news = self._next_line(), asyncio.ensure_future(anext(events))
        self._prompt()
        try:
            while True:
                either: list[asyncio.Future[Any]] = [line, news]
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
                if news.done():
                    await self._bring_in(news.result())
                    news = asyncio.ensure_future(anext(events))
                elif text := line.result():
                    line = self._next_line()
                    await self._obey(text.strip())
                elif chat.work and not self._live:
                    await asyncio.wait([news])
                else:
                    await asyncio.wait([news], timeout=0.001)  # it may have landed during the last turn
                    if not news.done():
                        return self._ok
                if not line.done():
                    self._prompt()
        finally:
            line.cancel()
            news.cancel()

    async def _obey(self, text: str) -> None:
        if text == "/cancel":
            if not self._chat.cancel():
                _remark("no background work is running")
        elif text:
            await self._show(self._chat.say(text))

    async def _bring_in(self, event: object) -> None:
        if isinstance(event, WorkFinished):
            _remark(f"background work ended as {event.status}: {event.reason or event.task}")
            if event.status != "cancelled":
                await self._show(self._chat.report())

    async def _show(self, turn: ConversationTurn) -> None:
        answer, failure = AnswerWriter(), None
        try:
            async with turn:
                async for event in turn:
                    if isinstance(event, TextDelta):
                        answer.write(event.text)
            if not turn.interrupted:
                turn.result.raise_for_status()
        except (ModelError, RunError) as error:
            self._ok, failure = False, error
        if turn.text:
            answer.write("\n")
        _remark(_summary(turn))
        if failure:
            _remark(str(failure), "red")
        self._after_turn()

    def _prompt(self) -> None:
        if self._live:
            console().print("> ", end="")

    def _next_line(self) -> asyncio.Future[str]:
        line = in_thread(self._read_line)
        if self._live:
            line.add_done_callback(lambda _: self._chat.interrupt())
        return line

    def _read_line(self) -> str:
        """Empty at the end. It avoids `sys.stdin`, whose lock a waiting thread would still hold when Python exits."""
        end = self._unread.find(b"\n")
        while end < 0 and sys.stdin and (more := os.read(sys.stdin.fileno(), 2**16)):
            self._unread += more
            end = self._unread.find(b"\n", len(self._unread) - len(more))
            if end < 0 and len(self._unread) > _LONGEST_LINE:
                raise GearshiftError("A line of stdin is over 16 MiB. Give one utterance to a line.")
        line = self._unread[: end + 1 or None]
        del self._unread[: len(line)]
        return line.decode("utf-8-sig", errors="replace")


def _summary(turn: ConversationTurn) -> str:
    parts = ["no text" if turn.first_text is None else f"first text in {turn.first_text * 1e3:,.0f} ms"]
    parts += ["an acknowledgement"] * turn.acknowledged + ["interrupted"] * turn.interrupted
    models = dict.fromkeys(each.model for each in turn.result.steps if each.model)
    return ", ".join([*parts, *models])


def _remark(text: str, style: str = "dim") -> None:
    console().print(cell(f"[{text}]", style), soft_wrap=True)
