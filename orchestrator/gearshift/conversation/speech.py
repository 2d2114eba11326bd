"""The text of one turn, and how much of it has reached the user."""

from __future__ import annotations

import asyncio

from gearshift._util.mailbox import Mailbox
from gearshift.conversation.sentences import SentenceSplitter
from gearshift.events import Event, Sentence, TextDelta


class Speech:
    """A turn's events, with its sentences added, and a count of what has been heard."""

    def __init__(self) -> None:
        self.events: Mailbox[Event] = Mailbox()
        self.began: float | None = None
        """When the first text came, on the loop's clock."""
        self.stopped = False
        self._parts: list[str] = []
        self._asides: list[range] = []
        self._sentences = SentenceSplitter()
        self._read = self._recited = 0
        self._heard: int | None = None

    @property
    def text(self) -> str:
        """All that was written, heard or not."""
        return "".join(self._parts)

    @property
    def heard(self) -> int:
        """How many characters were heard: all that the application has read, unless it says otherwise."""
        delivered = max(self._read, self._recited)
        return delivered if self._heard is None else min(self._heard, delivered)

    @property
    def is_behind(self) -> bool:
        """Whether there is text that the application has yet to read."""
        return any(isinstance(each, TextDelta | Sentence) for each in self.events.unread)

    def aside(self, words: str) -> TextDelta:
        """Words of our own, to be added next, which the model is not shown."""
        text = self.text
        words = f"{' ' if text[-1:].strip() else ''}{words} "
        self._asides.append(range(len(text), len(text) + len(words)))
        return TextDelta(words)

    def by_the_model(self) -> tuple[str, int]:
        """The text without the asides, and how much of that has been heard."""
        text, heard = self.text, self.heard
        for aside in reversed(self._asides):
            text = text[: aside.start] + text[aside.stop :]
            heard -= len(range(aside.start, min(aside.stop, heard)))
        return text, heard

    def add(self, event: Event) -> None:
        if not isinstance(event, TextDelta):
            self.events.put(event)
        elif not self.stopped:
            if self.began is None:
                self.began = asyncio.get_running_loop().time()
            self._parts.append(event.text)
            self.events.put(event)
            for sentence in self._sentences.feed(event.text):
                self.events.put(sentence)

    def recite(self, text: str) -> None:
        """Add a whole text at once. It counts as read, since the application may play it without reading events."""
        self.add(TextDelta(text))
        self.pause()
        self._recited = len(text)

    def pause(self) -> None:
        """Give out an unfinished sentence, since no more text is coming for now."""
        for sentence in () if self.stopped else self._sentences.flush():
            self.events.put(sentence)

    def stop(self, heard: int | None) -> None:
        if heard is not None:
            self._heard = heard
        self.stopped = True
        rest = [each for each in self.events.unread if not isinstance(each, TextDelta | Sentence)]
        self.events.unread.clear()
        self.events.unread.extend(rest)

    async def read(self) -> Event:
        event = await anext(self.events)
        if isinstance(event, TextDelta):
            self._read += len(event.text)
        return event
