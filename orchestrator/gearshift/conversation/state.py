"""What the parts of one conversation share."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from gearshift._util.mailbox import Mailbox
from gearshift._util.task_set import TaskSet
from gearshift.conversation.filler import Filler
from gearshift.conversation.transcript import Transcript
from gearshift.engine.engine import Engine
from gearshift.events import ToolFinished, WorkFinished
from gearshift.models.spending import Account, SpendTracker
from gearshift.runtime.request import RunOptions, RunRequest, TaskInput
from gearshift.telemetry.cost import Cost
from gearshift.telemetry.spans import Span
from gearshift.types.result import Effect

News = WorkFinished | ToolFinished
_MOST_UNREAD = 100


class CallAccount(Account):
    """The bill of every request that a conversation has made, whether or not its run was wanted."""

    def __init__(self, earlier: Cost | None) -> None:
        super().__init__()
        self.cost = earlier or Cost.of(())

    def settle(self, held: float, span: Span | None) -> None:
        if span:
            self.cost += Cost.of([span])


@dataclass(slots=True)
class ConversationState:
    """The engine, history, money, tasks and news of one conversation."""

    engine: Engine
    transcript: Transcript
    attributes: Mapping[str, str]
    """For the span of each of its runs."""
    spend: SpendTracker
    acknowledgement: str | None
    filler: Filler | None
    tasks: TaskSet = field(default_factory=TaskSet)
    news: Mailbox[News] = field(default_factory=lambda: Mailbox(_MOST_UNREAD))
    detached: dict[asyncio.Task[None], Effect] = field(default_factory=dict)
    """The calls with effects that have outlived their runs."""
    closed: bool = False
    draining: bool = False
    """It is closed, but effects that are running may finish."""

    def request(self, task: TaskInput, options: RunOptions) -> RunRequest:
        request = RunRequest.of(self.engine.config, task, str, options)
        return replace(request, spend=self.spend, attributes=self.attributes)

    def announce(self, event: News, note: str) -> None:
        """Tell both the application and the model."""
        self.transcript.note(note)
        self.news.put(event)
