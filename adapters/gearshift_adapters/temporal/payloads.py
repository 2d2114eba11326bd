"""What a workflow's history holds, and the limits that keep it within Temporal's own."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gearshift import StorageError

VERSION = 2
"""Version 2 only adds fields, whose defaults are what version 1 meant."""

# By default Temporal allows 2 MB in a payload, and 50 MB and 2,000 updates in a history. Sizes are of packed text.
PART_BYTES = 480_000
REQUEST_BYTES = 1_900_000
JOURNAL_BYTES = 28_000_000
JOURNAL_PARTS = 1_900
OUTCOME_BYTES = 14_000_000

OUTCOME = "gearshift:outcome"
"""The key of an outcome that is too large to be the workflow's return value."""


@dataclass(frozen=True, kw_only=True)
class Submission:
    """The workflow's argument, and the activity's."""

    version: int = VERSION
    run_id: str
    request: str
    heartbeat_seconds: float
    earlier: list[str]
    """The run's executions that failed or were cancelled, oldest first. Their journals are the start of this one."""
    approvals: str | None = None
    """The packed answers for the calls that the run paused at."""
    attempts_before: int = 0
    """Added to the activity's own count of attempts, which starts again after each pause."""


@dataclass(frozen=True, kw_only=True)
class EntryPart:
    """One update: a piece of an entry. With a `count` of 0 it only announces its attempt."""

    version: int = VERSION
    attempt: int
    key: str = ""
    index: int = 0
    count: int = 0
    data: str = ""


@dataclass(frozen=True, kw_only=True)
class ActivityResult:
    """What the activity returns."""

    version: int = VERSION
    unfinished: str | None
    """Why the run may be resumed, if it may. The workflow then fails, which leaves its id free for that."""
    outcome: str | None
    """None when it was recorded in parts."""
    paused: bool = False
    """The run waits for approval. The workflow then stays open, so that no retention period can remove it."""


def require_readable(version: int) -> None:
    if version > VERSION:
        raise StorageError(
            f"The run is stored in format {version}, and this release reads up to {VERSION}. "
            "Upgrade gearshift on every worker and client."
        )


def pack(text: str) -> str:
    return base64.b64encode(zlib.compress(text.encode())).decode()


def unpack(packed: str) -> str:
    try:
        return zlib.decompress(base64.b64decode(packed)).decode()
    except (ValueError, zlib.error) as error:
        raise StorageError(f"The workflow's history is damaged, or is not gearshift's: {error}.") from None


def split(attempt: int, key: str, packed: str) -> Iterator[EntryPart]:
    starts = range(0, len(packed), PART_BYTES)
    for index, start in enumerate(starts):
        yield EntryPart(
            attempt=attempt, key=key, index=index, count=len(starts), data=packed[start : start + PART_BYTES]
        )


def join(parts: Iterable[EntryPart]) -> dict[str, str]:
    """The packed entries by key, oldest first. One whose writer died part of the way through is left out."""
    entries: dict[str, str] = {}
    pieces: dict[tuple[int, str], dict[int, str]] = {}
    for part in parts:
        require_readable(part.version)
        held = pieces.setdefault((part.attempt, part.key), {})
        held[part.index] = part.data
        if len(held) == part.count:
            entries[part.key] = "".join(held[index] for index in range(part.count))
    return entries
