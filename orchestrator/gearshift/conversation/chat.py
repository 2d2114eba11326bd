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
from gearshift.conversation.background import Thinker
from gearshift.conversation.prepared import PreparedReplies, normalize
from gearshift.conversation.response import Talk
from gearshift.conversation.saved import Saved, SavedNews
from gearshift.conversation.state import News, Runner, Stage
from gearshift.conversation.transcript import Transcript, last_heard
from gearshift.conversation.turn import Turn
from gearshift.errors import ConfigError, GearshiftError
from gearshift.events import WorkFinished
from gearshift.models.pool import Fleet
from gearshift.prompts import prompt
from gearshift.runtime.config import Setup
from gearshift.runtime.host import Host
from gearshift.runtime.request import Ask, RunOptions, TaskInput
from gearshift.types.budget import Budget
from gearshift.types.conversation import ConversationOptions, PreparedReply
from gearshift.types.messages import Message
from gearshift.types.tool import Toolset

_FIRST_TOKEN = 0.5
_GUESS_SECONDS = 10
"""How long a reply that was started early waits to be wanted, before what it has read counts as stale."""
_LONGEST_GUESS = 10_000
_written: WeakKeyDictionary[Fleet, dict[str, str]] = WeakKeyDictionary()
"""Each orchestrator's generated replies, by utterance."""


class Conversation:
    """Made by `Orchestrator.conversation`. Its methods must be called on the event loop that entered it."""

    def __init__(self, setup: Setup, fleet: Fleet, run: Runner, options: ConversationOptions) -> None:
        if stray := options.keys() - ConversationOptions.__annotations__.keys():
            raise ConfigError(unknown("option", stray.pop(), ConversationOptions.__annotations__))
        history, thinking = options.get("history"), options.get("thinking", True)
        self._acknowledgement = options.get("acknowledgement", "One moment.")
        if not isinstance(self._acknowledgement, str | None):
            raise ConfigError("acknowledgement must be text, or None to say nothing.")
        if not isinstance(thinking, Budget | bool):
            raise ConfigError(f"thinking is {thinking!r}. Give a Budget for background work, or False for none.")
        saved = Saved([])
        if isinstance(history, str | bytes):
            saved = Saved.load(history)
            history = saved.messages
        shared: RunOptions = {"deps": options.get("deps"), "allow": options.get("allow")}
        self._options: RunOptions = {**shared, "route": options.get("route"), "plan": False}
        checked = Ask.of(setup, "?", str, {**self._options, "budget": options.get("budget"), "history": history})
        budget = checked.budget
        self._options["budget"] = replace(budget, first_token=_FIRST_TOKEN) if budget.first_token is None else budget
        unhurried = thinking if isinstance(thinking, Budget) else replace(budget, first_token=None, seconds=None)

        self._fleet = fleet
        self._id = saved.id or urandom(8).hex()
        self._stage = Stage(setup, run, Transcript(checked.history), {"conversation_id": self._id})
        self._thinker = Thinker(self._stage, {**shared, "budget": unhurried}, offered=thinking is not False)
        self._replies = PreparedReplies(options.get("replies"))
        self._unresumed = saved.work
        for each in saved.unread:
            self._stage.news.put(WorkFinished(*astuple(each)))
        self._used = self._open = False
        self._last: Talk | None = None
        self._floor: asyncio.Event | None = None
        """Set when the turn that has the floor has been read to its end."""
        self._guess: Talk | None = None
        self._expiry: asyncio.TimerHandle | None = None
        self._partial: str | None = None

    @property
    def history(self) -> list[Message]:
        """What the user said and heard, and every tool call."""
        return self._stage.transcript.messages()

    @property
    def work(self) -> dict[str, str]:
        """The tasks of the background work that has not ended, by id."""
        return {id: work.task for id, work in self._thinker.pending.items()}

    async def __aenter__(self) -> Self:
        if self._used:
            raise GearshiftError("This conversation has been used. Go on with agent.conversation(history=chat.save()).")
        self._used = True
        await self._stage.setup.experience.prepare(await self._fleet.warm(), simulate=True)
        await self._replies.prepare(self._write_reply)
        self._thinker.open(self._unresumed)
        self._unresumed, self._open = [], True
        self._stage.crew.start(self._fleet.keep_warm, anyio.CancelScope())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._open, self._stage.closed = False, True
        self._drop_guess()
        if self._last:
            self._last.stop()
        await self._stage.crew.aclose()
        self._stage.news.close()
        if self._floor:
            self._floor.set()

    def say(self, text: TaskInput) -> Turn:
        """The user's turn: `async with chat.say(text) as turn: async for event in turn: ...`.

        A reply that is still under way is interrupted.
        """
        return Turn(partial(self._answer, self._ask(text)), self._end)

    def report(self) -> Turn:
        """A turn in which the assistant tells how background work ended. It waits for a reply that is under way."""
        ask = self._ask(prompt("talk_report"))
        return Turn(partial(self._answer, replace(ask, task=Message("notice", ask.task.text))), self._end)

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
        return self._thinker.cancel(id) if self._open else []

    def events(self) -> AsyncIterator[News]:
        """What ends in the background, held back while a turn is under way. It ends when the conversation does."""
        return self._stage.news

    def save(self) -> str:
        """The conversation as JSON, for `agent.conversation(history=...)`. It can be called at any time."""
        unread = [
            SavedNews(each.id, each.task, each.status, each.output, each.reason)
            for each in self._stage.news.unread
            if isinstance(each, WorkFinished)
        ]
        return Saved(self.history, [*self._unresumed, *self._thinker.saved()], unread, self._id).dump()

    def _require_open(self) -> None:
        if not self._open:
            raise GearshiftError("The conversation is not open. Use it inside `async with agent.conversation():`.")

    def _ask(self, text: TaskInput) -> Ask:
        self._require_open()
        return Ask.of(self._stage.setup, text, str, self._options)

    async def _answer(self, ask: Ask) -> Talk:
        is_users, asked = ask.task.role == "user", anyio.current_time()
        await self._thinker.settle()
        while not is_users and self._floor and not self._floor.is_set():
            await self._floor.wait()
            asked = anyio.current_time()
        self._partial = None
        while last := self._last:
            last.stop()
            if last.task.done():
                break
            await asyncio.wait([last.task])
        self._require_open()
        self._stage.transcript.settle()
        ask = replace(ask, history=tuple(self.history))
        talk = self._guess if self._guess_fits(ask) else None
        self._drop_guess(keep=talk)
        talk = self._last = talk or self._talk(ask, self._prepared(ask))
        talk.confirm(ask.task, asked)
        self._stage.transcript.open(talk.messages)
        if self._floor is None or self._floor.is_set():
            self._floor = asyncio.Event()
        self._stage.news.pause(True)
        return talk

    def _end(self, talk: Talk) -> None:
        if talk is self._last and self._floor:
            self._floor.set()
            self._stage.news.pause(False)
            self._start_early()

    def _talk(self, ask: Ask, prepared: PreparedReply | None = None) -> Talk:
        return Talk(self._stage, ask, self._thinker.tools, self._acknowledgement, prepared)

    def _prepared(self, ask: Ask) -> PreparedReply | None:
        plain = ask.task.role == "user" and not ask.task.images
        return self._replies.find(ask.task.text, last_heard(ask.history)) if plain else None

    def _start_early(self) -> None:
        """A reply can only be guessed once the one before it has stopped, since it builds on that."""
        if not self._open or self._partial is None or (self._last and not self._last.task.done()):
            self._drop_guess()
            return
        ask = replace(self._ask(self._partial), history=tuple(self.history))
        if not self._guess_fits(ask):
            self._drop_guess()
            if not self._prepared(ask):
                self._guess = self._talk(ask)
                self._expiry = asyncio.get_running_loop().call_later(_GUESS_SECONDS, self._drop_guess)

    def _guess_fits(self, ask: Ask) -> bool:
        """Whether the early reply answers the same words, with nothing having happened since."""
        guess, task = self._guess, ask.task
        if not guess or guess.spent or task.role != "user" or task.images or len(task.text) > _LONGEST_GUESS:
            return False
        return normalize(guess.ask.task.text) == normalize(task.text) and guess.ask.history == ask.history

    def _drop_guess(self, keep: Talk | None = None) -> None:
        if self._guess and self._guess is not keep:
            self._guess.stop()
        if self._expiry:
            self._expiry.cancel()
        self._guess = self._expiry = None

    async def _write_reply(self, utterance: str) -> str:
        known = _written.setdefault(self._fleet, {})
        if utterance not in known:
            ask = Ask.of(self._stage.setup, utterance, str, {"allow": self._options["allow"], "plan": False})
            result = await self._stage.run(replace(ask, host=_Rehearsal()), None, None)
            known[utterance] = str(result.raise_for_status().output)
        return known[utterance]


class _Rehearsal(Host):
    """A reply that is written for every user, long before it is needed, may use no tools."""

    def __init__(self) -> None:
        self.instructions = prompt("talk")

    def tools(self, usual: Toolset) -> Toolset:
        return {}
