"""A conversation as versioned JSON."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from gearshift._util.text import to_jsonable
from gearshift._util.validation import summarize
from gearshift.errors import ConfigError, StorageError
from gearshift.telemetry.cost import Cost
from gearshift.types.conversation import ConversationOptions
from gearshift.types.messages import Message
from gearshift.types.per_run import Instructions
from gearshift.types.result import Effect, Status

_FORMAT, _VERSION = "gearshift.conversation", 2
"""Version 1 has no documents, settings or cost, which its readers would drop."""
_LARGEST = 2**28


@dataclass(slots=True)
class SavedWork:
    """A piece of background work that had not ended."""

    id: str
    task: str
    effects: list[Effect]
    resumable: bool


@dataclass(slots=True)
class SavedNews:
    """A `WorkFinished` that the application had yet to read."""

    id: str
    task: str
    status: Status | Literal["cancelled", "failed"]
    output: str | None
    reason: str | None


@dataclass(frozen=True, slots=True)
class SavedSettings:
    """What a conversation was given. Of code, only enough is kept to notice that it has been left out."""

    instructions: str | None = ""
    """None for a function."""
    tools: tuple[str, ...] = ()
    usd: float | None = None

    @classmethod
    def of(cls, instructions: Instructions | None, tools: Iterable[str], usd: float | None) -> SavedSettings:
        return cls(None if callable(instructions) else instructions or "", tuple(tools), usd)


@dataclass(slots=True)
class SavedConversation:
    """The stored form of a conversation."""

    messages: list[Message]
    work: list[SavedWork] = field(default_factory=list)
    unread: list[SavedNews] = field(default_factory=list)
    id: str = ""
    settings: SavedSettings = field(default_factory=SavedSettings)
    cost: Cost | None = None

    def fill_in(self, given: ConversationOptions) -> ConversationOptions:
        """The options to go on with: those given, and otherwise those saved."""
        had = self.settings
        if had.tools and "tools" not in given:
            raise ConfigError(f"The conversation had its own tools: {', '.join(had.tools)}. Give tools again, or [].")
        if had.instructions is None and "instructions" not in given:
            raise ConfigError("The conversation's instructions were a function. Give instructions again, or None.")
        return {"instructions": had.instructions, "usd": had.usd, **given}

    def dump(self) -> str:
        body = _adapter().dump_python(self, exclude_defaults=True)
        return json.dumps({"format": _FORMAT, "version": _VERSION, **body}, default=to_jsonable)

    @staticmethod
    def load(data: str | bytes) -> SavedConversation:
        document = _parse(data)
        if not isinstance(document, dict) or document.get("format") != _FORMAT:
            raise StorageError("history is not a saved conversation. Give the text that chat.save() returned.")
        version = document.get("version")
        if isinstance(version, int) and version > _VERSION:
            raise StorageError(f"The conversation was saved in a newer format (version {version}). Upgrade gearshift.")
        if version not in (1, _VERSION):
            raise _damaged("it has no valid version")
        try:
            saved = _adapter().validate_python(document)
        except (ValidationError, ConfigError) as error:
            raise _damaged(summarize(error) if isinstance(error, ValidationError) else str(error)) from None
        if not _is_paired(saved.messages):
            raise _damaged("its tool calls and results do not pair up")
        if not all(work.task.strip() for work in saved.work):
            raise _damaged("a piece of background work has no task")
        return saved


@cache
def _adapter() -> TypeAdapter[SavedConversation]:
    return TypeAdapter(SavedConversation)


def _parse(data: str | bytes) -> object:
    if len(data) > _LARGEST:
        raise StorageError("history is over 256 MiB, which is too large to be a saved conversation.")
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        if _FORMAT in repr(data[:100]):
            raise _damaged(f"it is cut short or is not JSON ({error})") from None
        return None


def _damaged(cause: str) -> StorageError:
    return StorageError(f"The saved conversation is damaged: {cause.rstrip('.')}. Restore an earlier copy.")


def _is_paired(messages: list[Message]) -> bool:
    waiting: set[str | None] = set()
    for message in messages:
        if message.role == "tool" and message.call_id in waiting:
            waiting.remove(message.call_id)
        elif message.role == "tool" or waiting:
            return False
        else:
            waiting = {call.id for call in message.calls}
    return not waiting
