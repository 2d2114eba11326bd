"""A live conversation: whose turn it is, and what carries over from one turn to the next."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from dataclasses import astuple, replace
from functools import partial
from os import urandom
from typing import Self
from weakref import WeakKeyDictionary

import anyio

from gearshift._util.validation import require_count, unknown
from gearshift.conversation.background import BackgroundWork
from gearshift.conversation.prepared import PreparedReplies, normalize
from gearshift.conversation.response import Response
from gearshift.conversation.saved import SavedConversation, SavedNews
from gearshift.conversation.state import ConversationState, News
from gearshift.conversation.transcript import Transcript, last_heard, restored
from gearshift.conversation.turn import ConversationTurn
from gearshift.engine.engine import Engine
from gearshift.errors import ConfigError, GearshiftError
from gearshift.events import WorkFinished
from gearshift.prompts import prompt
from gearshift.runtime.request import RunOptions, RunRequest, TaskInput
from gearshift.types.budget import Budget
from gearshift.types.conversation import ConversationOptions, PreparedReply
from gearshift.types.messages import Message

_FIRST_TOKEN = 0.5
_GUESS_SECONDS = 10
"""How long a reply that was started early waits to be wanted, before what it has read counts as stale."""
_LONGEST_GUESS = 10_000
_written: WeakKeyDictionary[Engine, dict[str, str]] = WeakKeyDictionary()
"""Each orchestrator's generated replies, by utterance."""


class Conversation:
    """A live dialogue. Its methods must be called on the event loop that entered it."""

    def __init__(self, engine: Engine, options: ConversationOptions) -> None:
        if stray := options.keys() - ConversationOptions.__annotations__.keys():
            raise ConfigError(unknown("option", stray.pop(), ConversationOptions.__annotations__))
        history, thinking = options.get("history"), options.get("thinking", True)
        self._acknowledgement = options.get("acknowledgement", "One moment.")
        if not isinstance(self._acknowledgement, str | None):
            raise ConfigError("acknowledgement must be text, or None to say nothing.")
        if not isinstance(thinking, Budget | bool):
            raise ConfigError(f"thinking is {thinking!r}. Give a Budget for background work, or False for none.")
        saved = SavedConversation([])
        if isinstance(history, str | bytes):
            saved = SavedConversation.load(history)
            history = saved.messages
        shared: RunOptions = {"deps": options.get("deps"), "allow": options.get("allow")}
        self._options: RunOptions = {**shared, "route": options.get("route"), "plan": False}
        checked = RunRequest.of(
            engine.config, "?", str, {**self._options, "budget": options.get("budget"), "history": history}
        )
        budget = checked.budget
        self._options["budget"] = replace(budget, first_token=_FIRST_TOKEN) if budget.first_token is None else budget
        unhurried = thinking if isinstance(thinking, Budget) else replace(budget, first_token=None, seconds=None)

        self._engine = engine
        self._id = saved.id or urandom(8).hex()
        self._state = ConversationState(engine, Transcript(restored(checked.history)), {"conversation_id": self._id})
        self._background = BackgroundWork(self._state, {**shared, "budget": unhurried}, offered=thinking is not False)
        self._replies = PreparedReplies(options.get("replies"))
        self._unresumed = saved.work
        for each in saved.unread:
            self._state.news.put(WorkFinished(*astuple(each)))
        self._used = self._open = False
        self._last: Response | None = None
        self._turn_over: asyncio.Event | None = None
        """Set when the turn that has the floor has been read to its end."""
        self._early: Response | None = None
        self._expiry: asyncio.TimerHandle | None = None
        self._partial: str | None = None

    @property
    def history(self) -> list[Message]:
        """What the user said and heard, and every tool call."""
        return self._state.transcript.messages()

    @property
    def work(self) -> dict[str, str]:
        """The tasks of the background work that has not ended, by id."""
        return {id: work.task for id, work in self._background.pending.items()}

    async def __aenter__(self) -> Self:
        if self._used:
            raise GearshiftError("This conversation has been used. Go on with agent.conversation(history=chat.save()).")
        self._used = True
        await self._engine.warm()
        await self._replies.prepare(self._write_reply)
        self._background.open(self._unresumed)
        self._unresumed, self._open = [], True
        self._state.tasks.start(self._engine.pool.keep_warm)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._open, self._state.closed = False, True
        self._drop_early()
        if self._last:
            self._last.stop()
        await self._state.tasks.aclose()
        self._state.news.close()
        if self._turn_over:
            self._turn_over.set()

    def say(self, text: TaskInput) -> ConversationTurn:
        """The user's turn: `async with chat.say(text) as turn: async for event in turn: ...`.

        A reply that is still under way is interrupted.
        """
        return ConversationTurn(partial(self._answer, self._request(text)), self._end)

    def report(self) -> ConversationTurn:
        """A turn in which the assistant tells how background work ended. It waits for a reply that is under way."""
        request = self._request(prompt("talk_report"))
        return ConversationTurn(
            partial(self._answer, replace(request, task=Message("notice", request.task.text))), self._end
        )

    def partial(self, text: str) -> None:
        """Start on what the user seems to be saying. It is kept if `say` brings the same words, and has no effects."""
        self._require_open()
        if not isinstance(text, str):
            raise ConfigError(f"A partial transcript must be text, not a {type(text).__name__}.")
        self._partial = text if len(text) <= _LONGEST_GUESS and normalize(text) else None
        self._start_early()

    def interrupt(self, heard: int | None = None) -> None:
        """Stop the latest reply, also after all its text has been read.

        Args:
            heard: How many characters of the turn's text the user heard. By default, all that has been read.
        """
        if heard is not None:
            require_count("heard", heard, low=0)
        if self._last:
            self._last.stop(heard)

    def cancel(self, id: str | None = None) -> list[str]:
        """Stop one piece of background work, or all. Returns the ids of those that were still running."""
        return self._background.cancel(id) if self._open else []

    def events(self) -> AsyncIterator[News]:
        """What ends in the background, held back while a turn is under way. It ends when the conversation does."""
        return self._state.news

    def save(self) -> str:
        """The conversation as JSON, for `agent.conversation(history=...)`. It can be called at any time."""
        unread = [
            SavedNews(each.id, each.task, each.status, each.output, each.reason)
            for each in self._state.news.unread
            if isinstance(each, WorkFinished)
        ]
        return SavedConversation(self.history, [*self._unresumed, *self._background.saved()], unread, self._id).dump()

    def _require_open(self) -> None:
        if not self._open:
            raise GearshiftError("The conversation is not open. Use it inside `async with agent.conversation():`.")

    def _request(self, text: TaskInput) -> RunRequest:
        self._require_open()
        return RunRequest.of(self._engine.config, text, str, self._options)

    async def _answer(self, request: RunRequest) -> Response:
        is_users, asked = request.task.role == "user", anyio.current_time()
        await self._background.settle()
        while not is_users and self._turn_over and not self._turn_over.is_set():
            await self._turn_over.wait()
            asked = anyio.current_time()
        self._partial = None
        while last := self._last:
            last.stop()
            if last.task.done():
                break
            await asyncio.wait([last.task])
        self._require_open()
        self._state.transcript.settle()
        request = replace(request, history=tuple(self.history))
        response = self._early if self._early_fits(request) else None
        self._drop_early(keep=response)
        response = self._last = response or self._response(request, self._prepared(request))
        response.confirm(request.task, asked)
        self._state.transcript.open(response.messages)
        if self._turn_over is None or self._turn_over.is_set():
            self._turn_over = asyncio.Event()
        self._state.news.pause(True)
        return response

    def _end(self, response: Response) -> None:
        if response is self._last and self._turn_over:
            self._turn_over.set()
            self._state.news.pause(False)
            self._start_early()

    def _response(self, request: RunRequest, prepared: PreparedReply | None = None) -> Response:
        return Response(self._state, request, self._background.tools, self._acknowledgement, prepared)

    def _prepared(self, request: RunRequest) -> PreparedReply | None:
        plain = request.task.role == "user" and not request.task.images
        return self._replies.find(request.task.text, last_heard(request.history)) if plain else None

    def _start_early(self) -> None:
        """A reply can only be guessed once the one before it has stopped, since it builds on that."""
        if not self._open or self._partial is None or (self._last and not self._last.task.done()):
            self._drop_early()
            return
        request = replace(self._request(self._partial), history=tuple(self.history))
        if not self._early_fits(request):
            self._drop_early()
            if not self._prepared(request):
                self._early = self._response(request)
                self._expiry = asyncio.get_running_loop().call_later(_GUESS_SECONDS, self._drop_early)

    def _early_fits(self, request: RunRequest) -> bool:
        """Whether the early reply answers the same words, with nothing having happened since."""
        early, task = self._early, request.task
        if not early or early.spent or task.role != "user" or task.images or len(task.text) > _LONGEST_GUESS:
            return False
        return normalize(early.request.task.text) == normalize(task.text) and early.request.history == request.history

    def _drop_early(self, keep: Response | None = None) -> None:
        if self._early and self._early is not keep:
            self._early.stop()
        if self._expiry:
            self._expiry.cancel()
        self._early = self._expiry = None

    async def _write_reply(self, utterance: str) -> str:
        """It is written for every user, long before it is needed, so it may use no tools."""
        known = _written.setdefault(self._engine, {})
        if utterance not in known:
            request = RunRequest.of(
                self._engine.config, utterance, str, {"allow": self._options["allow"], "plan": False}
            )
            result = await self._engine.run(replace(request, guidance=prompt("talk"), uses_tools=False))
            known[utterance] = str(result.raise_for_status().output)
        return known[utterance]
