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

from gearshift._util.task_set import join
from gearshift._util.validation import require_count, require_number, require_options
from gearshift.conversation.background import BackgroundWork
from gearshift.conversation.early_start import EarlyStart
from gearshift.conversation.filler import Filler
from gearshift.conversation.prepared import PreparedReplies
from gearshift.conversation.response import Response
from gearshift.conversation.saved import SavedConversation, SavedNews, SavedSettings
from gearshift.conversation.state import CallAccount, ConversationState, News
from gearshift.conversation.transcript import Transcript, last_heard, restored
from gearshift.conversation.turn import ConversationTurn
from gearshift.engine.engine import Engine
from gearshift.errors import ConfigError, GearshiftError
from gearshift.events import WorkFinished
from gearshift.models.spending import SpendTracker
from gearshift.prompts import paragraphs, prompt
from gearshift.runtime.nesting import caller_of
from gearshift.runtime.request import RunOptions, RunRequest, TaskInput
from gearshift.telemetry.cost import Cost
from gearshift.types.budget import Budget
from gearshift.types.conversation import ConversationOptions, PreparedReply
from gearshift.types.messages import NOTE, Message
from gearshift.types.result import Effect
from gearshift.types.tool import toolset

_FIRST_TOKEN = 0.5
_LONGEST_NOTE = 20_000
_written: WeakKeyDictionary[Engine, dict[str, str]] = WeakKeyDictionary()
"""Each orchestrator's generated replies, by utterance."""


class Conversation:
    """A live dialogue. Its methods must be called on the event loop that entered it."""

    def __init__(self, engine: Engine, options: ConversationOptions) -> None:
        require_options(options, ConversationOptions.__annotations__)
        history, thinking = options.get("history"), options.get("thinking", True)
        acknowledgement = options.get("acknowledgement", "One moment.")
        if not isinstance(acknowledgement, str | None):
            raise ConfigError("acknowledgement must be text, or None to say nothing.")
        if not isinstance(thinking, Budget | bool):
            raise ConfigError(f"thinking is {thinking!r}. Give a Budget for background work, or False for none.")
        saved = SavedConversation([])
        if isinstance(history, str | bytes):
            saved = SavedConversation.load(history)
            history = saved.messages
        options = saved.fill_in(options)
        instructions, tools, usd = options.get("instructions"), toolset(options.get("tools") or ()), options.get("usd")
        if usd is not None:
            require_number("usd", usd)
        shared: RunOptions = {"deps": options.get("deps"), "allow": options.get("allow")}
        shared |= {"instructions": instructions, "tools": list(tools.values())}
        self._options: RunOptions = {**shared, "route": options.get("route"), "plan": False}
        checked = RunRequest.of(
            engine.config, "?", str, {**self._options, "budget": options.get("budget"), "history": history}
        )
        budget = checked.budget
        self._options["budget"] = replace(budget, first_token=_FIRST_TOKEN) if budget.first_token is None else budget
        unhurried = thinking if isinstance(thinking, Budget) else replace(budget, first_token=None, seconds=None)

        self._engine = engine
        self._id = saved.id or urandom(8).hex()
        self._settings = SavedSettings.of(instructions, tools, usd)
        self._account = CallAccount(saved.cost)
        spend = SpendTracker(usd, caller.run.spend if (caller := caller_of(None)) else None, self._account)
        spend.carry(self.cost.usd or 0.0)
        self._state = ConversationState(
            engine=engine,
            transcript=Transcript(restored(checked.history)),
            attributes={"conversation_id": self._id},
            spend=spend,
            acknowledgement=acknowledgement,
            filler=Filler.of(options.get("filler"), options.get("filler_seconds")),
        )
        self._background = BackgroundWork(self._state, {**shared, "budget": unhurried}, offered=thinking is not False)
        self._replies = PreparedReplies(options.get("replies"))
        self._unresumed = saved.work
        for each in saved.unread:
            self._state.news.put(WorkFinished(*astuple(each)))
        self._used = self._open = False
        self._last: Response | None = None
        self._turn_over: asyncio.Event | None = None
        """Set when the turn that has the floor has been read to its end."""
        self._early = EarlyStart()

    @property
    def history(self) -> list[Message]:
        """A copy of what the user said and heard, the notes, and every tool call. To add to it, use `note`."""
        return self._state.transcript.messages()

    @property
    def cost(self) -> Cost:
        """All that it has spent: turns, dropped early starts and background work, also before it was saved."""
        return self._account.cost

    @property
    def work(self) -> dict[str, str]:
        """The tasks of the background work that has not ended, by id."""
        return {id: work.task for id, work in self._background.pending.items()}

    async def __aenter__(self) -> Self:
        if self._used:
            raise GearshiftError("This conversation has been used. Go on with agent.conversation(history=chat.save()).")
        self._used = True
        await self._engine.warm()
        if self._settings.usd is not None:
            await self._engine.preview(self._state.request("?", self._options))  # which refuses an unknown price
        await self._replies.prepare(self._write_reply)
        self._background.open(self._unresumed)
        self._unresumed, self._open = [], True
        self._state.tasks.start(self._engine.pool.keep_warm)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._hang_up(draining=False)
        await self._state.tasks.aclose()
        await self._engine.config.policy.observers.settle()
        self._state.news.close()
        if self._turn_over:
            self._turn_over.set()

    def say(self, text: TaskInput) -> ConversationTurn:
        """The user's turn: `async with chat.say(text) as turn: async for event in turn: ...`.

        A reply that is still under way is interrupted.
        """
        return ConversationTurn(partial(self._answer, self._request(text)), self._end)

    def greet(self, text: str | None = None) -> ConversationTurn:
        """A turn in which the assistant speaks first: `text`, with no model call, or else the model's words."""
        if text is not None and not (isinstance(text, str) and text.strip()):
            raise ConfigError(f"The greeting is {text!r:.80}. Give text, or nothing to have it written.")
        return self._unprompted(prompt("talk_greet"), None if text is None else PreparedReply(text))

    def note(self, text: str) -> None:
        """Tell the model a fact that the user did not say, from the next turn on. Compaction keeps it."""
        if not (isinstance(text, str) and text.strip()):
            raise ConfigError(f"The note is {text!r:.80}. Give some text.")
        if len(text) > _LONGEST_NOTE:
            raise ConfigError(f"The note is over {_LONGEST_NOTE:,} characters. Shorten it, or put it in instructions.")
        self._state.transcript.note(NOTE + text)
        self._start_early()

    async def drain(self, seconds: float) -> list[Effect]:
        """Hang up: stop the reply and background work, and wait up to `seconds` for the effects that are running.

        It waits even in a cancelled scope, so it belongs in a `finally`. No turn can follow it. Returns the effects
        that are still running, which leaving the conversation cuts short.
        """
        require_number("seconds", seconds)
        stopping = self._hang_up(draining=True) if self._open else []
        with anyio.move_on_after(seconds, shield=True):
            if stopping:
                await asyncio.wait(stopping)
            if self._state.detached:
                await asyncio.wait(list(self._state.detached))
        for task in stopping:
            await join(task)
        return list(self._state.detached.values())

    def report(self) -> ConversationTurn:
        """A turn in which the assistant tells how background work ended. It waits for a reply that is under way."""
        return self._unprompted(prompt("talk_report"))

    def partial(self, text: str) -> None:
        """Start on what the user seems to be saying. It is kept if `say` brings the same words, and has no effects."""
        self._require_open()
        if not isinstance(text, str):
            raise ConfigError(f"A partial transcript must be text, not a {type(text).__name__}.")
        self._early.hear(text)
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
        work = [*self._unresumed, *self._background.saved()]
        return SavedConversation(self.history, work, unread, self._id, self._settings, self.cost).dump()

    def _hang_up(self, *, draining: bool) -> list[asyncio.Task[None]]:
        """Close the conversation to new turns, and return the runs that are stopping."""
        self._open, self._state.closed, self._state.draining = False, True, draining
        self._early.drop()
        if self._last:
            self._last.stop()
        return [*([self._last.task] if self._last else ()), *self._background.suspend()]

    def _unprompted(self, cue: str, prepared: PreparedReply | None = None) -> ConversationTurn:
        request = replace(self._request(cue), task=Message("notice", cue))
        return ConversationTurn(partial(self._answer, request, prepared), self._end)

    def _require_open(self) -> None:
        if not self._open:
            raise GearshiftError("The conversation is not open. Use it inside `async with agent.conversation():`.")

    def _request(self, text: TaskInput) -> RunRequest:
        self._require_open()
        return self._state.request(text, self._options)

    async def _answer(self, request: RunRequest, prepared: PreparedReply | None = None) -> Response:
        """Take the floor for a turn, and start its reply or adopt the one that was started early."""
        is_users, asked = request.task.role == "user", anyio.current_time()
        await self._background.settle()
        while not is_users and self._turn_over and not self._turn_over.is_set():
            await self._turn_over.wait()
            asked = anyio.current_time()
        self._early.words = None
        while last := self._last:
            last.stop()
            if last.task.done():
                break
            await asyncio.wait([last.task])
        self._require_open()
        self._state.transcript.settle()
        request = replace(request, history=tuple(self.history))
        if is_users and last and (before := last.unjudged):  # so that the guard judges the two together
            both = Message("user", paragraphs(before.text, request.task.text))
            request = replace(request, task=both.attach((*before.attachments, *request.task.attachments)))
        response = self._early.take(request) or self._response(request, prepared or self._prepared(request))
        self._last = response
        response.confirm(request.task, asked)
        self._state.transcript.open(response.messages)
        if self._turn_over is None or self._turn_over.is_set():
            self._turn_over = asyncio.Event()
        self._state.news.pause(True)
        return response

    def _end(self, response: Response) -> None:
        """Give up the floor."""
        if response is self._last and self._turn_over:
            self._turn_over.set()
            self._state.news.pause(False)
            self._start_early()

    def _response(self, request: RunRequest, prepared: PreparedReply | None = None) -> Response:
        return Response(self._state, request, self._background.tools, prepared)

    def _prepared(self, request: RunRequest) -> PreparedReply | None:
        plain = request.task.role == "user" and not request.task.attachments
        return self._replies.find(request.task.text, last_heard(request.history)) if plain else None

    def _start_early(self) -> None:
        """Start a reply to the partial transcript, once the reply before it, which it builds on, has stopped."""
        early = self._early
        if not self._open or early.words is None or (self._last and not self._last.task.done()):
            early.drop()
            return
        request = replace(self._request(early.words), history=tuple(self.history))
        if not early.fits(request):
            early.drop()
            if not self._prepared(request):
                early.hold(self._response(request))

    async def _write_reply(self, utterance: str) -> str:
        """Have a model write a prepared reply. It is for every user, long before it is needed, so it uses no tools."""
        known = _written.setdefault(self._engine, {})
        if utterance not in known:
            request = RunRequest.of(
                self._engine.config, utterance, str, {"allow": self._options["allow"], "plan": False}
            )
            request = replace(request, guidance=prompt("talk"), uses_tools=False, spend=self._state.spend)
            result = await self._engine.run(request)
            known[utterance] = str(result.raise_for_status().output)
        return known[utterance]
