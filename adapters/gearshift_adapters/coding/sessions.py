"""What `gearshift code` remembers of a folder between commands: the conversation, and its patches."""

from __future__ import annotations

import base64
import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from gearshift import Message, Result, StorageError
from gearshift_adapters.coding.entries import Entry, write_entry
from gearshift_adapters.coding.patch import Change, Changes, Patch

_VERSION = 1
_MOST_UNDOS = 10

_File = tuple[str, int] | None
"""Its bytes in base64, and its mode."""
_Patch = list[tuple[str, _File, _File]]
"""Each path, with its file before and after."""


class Session(BaseModel):
    """One folder's record. The field names are the stored format."""

    version: Literal[1] = 1
    folder: str
    test: str | None = None
    messages: list[Message] = []
    kept: _Patch = []
    """The last run's changes, if they were not applied."""
    applied: list[_Patch] = []
    """The latest last."""

    @classmethod
    def load(cls, state: Path, root: Path) -> Session:
        """The record of `root`, or an empty one. Raises `StorageError` if it is damaged or of a newer version."""
        file = _file(state, str(root))
        try:
            data = json.loads(file.read_bytes())
            if data["version"] > _VERSION:
                raise StorageError(f"{file} is of version {data['version']}, which needs a newer gearshift.")
            return cls.model_validate(data)
        except (FileNotFoundError, NotADirectoryError):
            return cls(folder=str(root))
        except (OSError, ValueError, LookupError, TypeError) as error:
            cause = getattr(error, "strerror", None) or "it is damaged"
            raise StorageError(f"{file} cannot be read: {cause}. Delete it to start afresh.") from None

    def save(self, state: Path) -> None:
        file = _file(state, self.folder)
        try:
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_entry(file, json.dumps(self.model_dump()).encode(), 0o600)
        except OSError as error:
            raise StorageError(f"{file} cannot be written: {error.strerror}.") from None

    def record(self, result: Result[str], began: Session, *, applied: bool) -> None:
        """Take in a run that went on from `began`. One that stopped before it had a fork loses no kept patch."""
        changes = result.patch.changes if isinstance(result.patch, Patch) else {} if applied else changes_of(began.kept)
        stored = [(path, _dump(change.before), _dump(change.after)) for path, change in changes.items()]
        self.test, self.messages, self.kept = began.test, _portable(result.messages), [] if applied else stored
        if applied and stored:
            self.applied = [*self.applied, stored][-_MOST_UNDOS:]
        if not applied:
            work = f"Its changes to {', '.join(changes)} are in place for you; others are not." if changes else ""
            self.tell(f"That run ended as {result.status}. {result.reason or ''}\n{work or 'It changed no file.'}")

    def tell(self, news: str) -> None:
        """Leave a notice for the model that goes on with the conversation."""
        self.messages = [*self.messages, Message("notice", news)]


def changes_of(patch: _Patch) -> Changes:
    return {path: Change(_load(before), _load(after), "") for path, before, after in patch}


def _portable(messages: Sequence[Message]) -> list[Message]:
    """Signed reasoning is bound to its system prompt, and the map of the tree in that will have changed."""
    return [replace(message, opaque={}) for message in messages]


def _file(state: Path, folder: str) -> Path:
    return state / "code" / f"{hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]}.json"


def _dump(entry: Entry | None) -> _File:
    return (base64.b64encode(entry.data).decode(), entry.mode) if entry else None


def _load(file: _File) -> Entry | None:
    return Entry(base64.b64decode(file[0]), file[1]) if file else None
