"""What the parts of one conversation share."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from gearshift._util.mailbox import Mailbox
from gearshift._util.task_set import TaskSet
from gearshift.conversation.transcript import Transcript
from gearshift.engine.engine import Engine
from gearshift.events import ToolFinished, WorkFinished

News = WorkFinished | ToolFinished
_MOST_UNREAD = 100


@dataclass(slots=True)
class ConversationState:
    """The engine, history, tasks and news of one conversation."""

    engine: Engine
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
