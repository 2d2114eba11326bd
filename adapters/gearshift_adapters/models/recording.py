"""A file of recorded model calls: JSON Lines, written a call at a time, so that a crash loses only calls in flight."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, BinaryIO

from pydantic import Field, TypeAdapter, ValidationError

from gearshift import ConfigError, Prior, StorageError
from gearshift.backend import Profile, Request, Usage
from gearshift.internal import Finish, Lane

_VERSION = 1
_START = b'{"format": "gearshift-recording"'
_END = b'{"end": true}'
_TIMES = re.compile(r"\n\[(took [\d.]+ s)?(; )?([\d.]+ s left until the deadline)?\]\Z")
"""What ends a tool's result, and differs from run to run."""
_STANDING_OFFERS = "read_output", "make_plan"
"""gearshift's own tools, which it adds to the user's. A recording outlasts a change in their wording."""
_Seconds = Annotated[float, Field(ge=0, le=1e6)]


@dataclass(frozen=True, slots=True, kw_only=True)
class RecordedModel:
    """What routing needs to know of a model. Its address, key and params are left out: any may hold a secret."""

    name: str
    lane: Lane
    prior: Prior | None
    profile: Profile


@dataclass(frozen=True, slots=True, kw_only=True)
class RecordedReply:
    """One whole reply. Times are seconds since its request."""

    model: str
    request: str
    """The request's `fingerprint`."""
    sample: int
    """Tells apart the replies to one request, from 0."""
    first_token: _Seconds
    first_text: _Seconds
    seconds: _Seconds
    text: str
    calls: tuple[tuple[str, str], ...] = ()
    """Each tool call's name and arguments."""
    reasoning: Annotated[int, Field(ge=0, le=100_000_000)] = 0
    """Characters of reasoning."""
    finish: Finish = "stop"
    usage: Usage | None = None
    lane: Lane | None = None


Tiers = dict[str, list[RecordedModel]]
_TIERS, _REPLY = TypeAdapter(Tiers), TypeAdapter(RecordedReply)


def fingerprint(request: Request) -> str:
    """Equal for requests that tell a model the same, apart from the time and gearshift's standing offers."""
    messages = [
        (
            each.role,
            _TIMES.sub("", each.text) if each.role in ("tool", "notice") else each.text,
            [attachment.url for attachment in each.attachments],
            [(call.name, call.arguments) for call in each.calls],
        )
        for each in request.messages
    ]
    tools = [(t.name, t.description, t.parameters) for t in request.tools if t.name not in _STANDING_OFFERS]
    settings = [request.settings.as_params()] if request.settings else []
    told = json.dumps([request.system, messages, tools, request.schema, request.max_tokens, *settings], sort_keys=True)
    return hashlib.sha256(told.encode()).hexdigest()[:32]


@dataclass(slots=True)
class Recording:
    """The models and replies that a file holds."""

    path: Path
    tiers: Tiers
    truncated: bool = False
    """The file stops short of its end mark. Every whole call before that point is here."""
    _replies: dict[tuple[str, str, int], RecordedReply] = field(default_factory=dict, init=False)
    _whole_bytes: int = field(default=0, init=False)

    @classmethod
    def read(cls, path: Path) -> Recording:
        with _opened(path, "rb") as file:
            recording = cls(path, _read_header(path, file), truncated=True)
            recording._whole_bytes = file.tell()
            for number, line in enumerate(file, 2):
                recording.truncated = line.strip() != _END
                if not line.endswith(b"\n"):
                    break
                recording._whole_bytes += len(line)
                try:
                    if recording.truncated:
                        recording._keep(_REPLY.validate_json(line))
                except ValidationError:
                    raise StorageError(f"The recording {path} is damaged at line {number}. Delete that line.") from None
        return recording

    @classmethod
    @contextmanager
    def writing(cls, path: Path, tiers: Tiers) -> Iterator[Recording]:
        """Start a recording, or add to one of the same models. Any other file is left as it is."""
        with _opened(path, "ab") as file:
            if file.tell():
                recording = cls.read(path)
                recording.require_models(tiers)
                file.truncate(recording._whole_bytes)
            else:
                recording = cls(path, tiers)
                rest = {"version": _VERSION, "tiers": _TIERS.dump_python(tiers, mode="json")}
                file.write(_START + b", " + json.dumps(rest).encode()[1:] + b"\n")
        try:
            yield recording
        finally:
            recording._append(_END)

    def require_models(self, tiers: Tiers) -> None:
        if (recorded := _names(self.tiers)) != (named := _names(tiers)):
            raise ConfigError(
                f"{self.path} is a recording of other models or addresses ({recorded}), not {named}. "
                "Name the same models, or another file."
            )

    def find(self, model: str, request: str, sample: int) -> RecordedReply | None:
        return self._replies.get((model, request, sample))

    def add(self, reply: RecordedReply) -> None:
        self._append(_REPLY.dump_json(reply, exclude_defaults=True))
        self._keep(reply)

    def _keep(self, reply: RecordedReply) -> None:
        self._replies[reply.model, reply.request, reply.sample] = reply

    def _append(self, line: bytes) -> None:
        with _opened(self.path, "ab") as file:
            file.write(line + b"\n")


@contextmanager
def _opened(path: Path, mode: str) -> Iterator[Any]:
    try:
        with path.open(mode) as file:
            yield file
    except OSError as error:
        verb = "read" if mode == "rb" else "write"
        raise StorageError(f"Cannot {verb} the recording {path}: {error.strerror}.") from error


def _read_header(path: Path, file: BinaryIO) -> Tiers:
    start = file.read(len(_START))
    if not _START.startswith(start):
        raise StorageError(f"{path} is not a gearshift recording. Name a file made by `gearshift eval --record`.")
    line = start + file.readline()
    if not line.endswith(b"\n"):
        raise StorageError(f"The recording {path} is truncated, and holds no calls. Delete it and record again.")
    try:
        header = json.loads(line)
        if header["version"] > _VERSION:
            raise StorageError(
                f"The recording {path} has format version {header['version']}, which is newer than this gearshift "
                f"reads ({_VERSION}). Upgrade gearshift."
            )
        return _TIERS.validate_python(header["tiers"])
    except (ValueError, KeyError, TypeError, ConfigError):
        raise StorageError(f"The recording {path} is damaged at line 1. Record it again.") from None


def _names(tiers: Tiers) -> str:
    return ", ".join(f"{tier}: {' or '.join(model.name for model in tiers[tier])}" for tier in sorted(tiers))
