"""What the parts of one conversation share."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from gearshift._util.mailbox import Mailbox
from gearshift.conversation.task_set import TaskSet
from gearshift.conversation.transcript import Transcript
from gearshift.events import Event, ToolFinished, WorkFinished
from gearshift.runtime.config import AgentConfig
from gearshift.runtime.request import RunRequest
from gearshift.types.result import Result

Runner = Callable[
    [RunRequest, Callable[[Event], None] | None, Callable[[Result[Any]], None] | None], Awaitable[Result[Any]]
]
News = WorkFinished | ToolFinished
_MOST_UNREAD = 100


@dataclass(slots=True)
class ConversationState:
    config: AgentConfig
    run: Runner
    transcript: Transcript
    attributes: Mapping[str, str]
    """For the span of each of its runs."""
    tasks: TaskSet = field(default_factory=TaskSet)
    news: Mailbox[News] = field(default_factory=lambda: Mailbox(_MOST_UNREAD))
    closed: bool = False

    def announce(self, event: News, note: str) -> None:
        """Tell both the application and the model."""
        self.transcript.note(note)
        self.news.put(event)
