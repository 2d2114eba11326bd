"""A run's facts, and how they are laid out as the entries of a journal.

The entry "run" says what was asked, and "result" how it finished. Most entries between them are lists of
`[key, value, kind]`: the facts that were noted while the entry before was being written. Entries are written in
order, so a fact is never stored without those that led to it.

Format 2 adds marks, of which an execution writes at most one of each kind: "run.<execution>" replaces the header,
"paused.<execution>" lists the calls that wait for approval, and "answers.<execution>" decides some of them. A journal
of format 1 is brought up to date by replacing its header, after which the first release refuses it.
"""

from __future__ import annotations

import asyncio
import itertools
import json
import math
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import urandom
from typing import Any, Literal

from gearshift._util.text import to_jsonable
from gearshift.errors import StorageError
from gearshift.types.journal import Journal

FORMAT = 2
HEADER, RESULT, PAUSED, ANSWERS = "run", "result", "paused", "answers"
GRACE_SECONDS = 1.0
"""The least that a journal is given to open, and to take the last facts, however near the deadline is."""

Kind = Literal["fact", "reply", "tentative"]
"""What is tentative, such as a failure or a route, binds a resumed run only if a later reply was built on it."""


class JournalLog:
    """The facts of one run, written in the background. Whatever must not outrun them awaits `flush`."""

    def __init__(self, journal: Journal, run_id: str, entries: Mapping[str, str]) -> None:
        self.run_id = run_id
        with self.reading():
            self.marks: dict[str, list[Any]] = {HEADER: [], PAUSED: [], ANSWERS: []}
            for key, entry in entries.items():
                if (kind := key.partition(".")[0]) in self.marks:
                    self.marks[kind].append(json.loads(entry))
            self.header: Any = self.marks.pop(HEADER)[-1] if entries else {}
            if entries and self.header["format"] not in range(1, FORMAT + 1):
                raise StorageError(
                    f"The journal of run {run_id!r} has format {self.header['format']}, and this gearshift reads "
                    f"up to {FORMAT}. It is unchanged. Upgrade gearshift, or give another run_id."
                )
            self.result: Any = json.loads(entries[RESULT]) if RESULT in entries else None
            self.facts: dict[str, Any] = {} if self.result else _facts(entries)
        self.execution = urandom(4).hex()
        """Tells this execution of the run from earlier ones."""
        self.deadline = math.inf
        """The run's, on the loop's clock."""
        self._gives_up_at: float | None = None
        self._journal = journal
        self._numbers = itertools.count()
        self._queue: deque[tuple[str, str | list[str]]] = deque()
        self._writer: asyncio.Task[None] | None = None
        self._waiting: list[tuple[object, asyncio.Event]] = []
        self._failure: Exception | None = None
        self._closed = False

    def note(self, key: str, value: Any, kind: Kind = "fact") -> None:
        if kind != "tentative":
            self.facts[key] = value
        fact = _encode([key, value, kind])
        if self._queue and isinstance(batch := self._queue[-1][1], list):
            batch.append(fact)
        else:
            self._enqueue(f"{self.execution}.{next(self._numbers)}", [fact])

    def write(self, key: str, value: Any) -> None:
        """Give `value` an entry of its own."""
        self._enqueue(key, _encode(value))

    def mark(self, kind: str, value: Any) -> None:
        self.write(f"{kind}.{self.execution}", value)

    async def flush(self) -> None:
        """Wait until everything noted so far would survive a crash."""
        if self._writer:
            self._waiting.append((self._queue[-1] if self._queue else None, written := asyncio.Event()))
            await written.wait()
        self.require_working()

    async def wait_for_writes(self) -> bool:
        """Wait for the last facts while the run can. Returns whether they were written, or failed, in that time."""
        now = asyncio.get_running_loop().time()
        self._gives_up_at = self._gives_up_at or max(self.deadline, now + GRACE_SECONDS)
        if self._writer:
            await asyncio.wait([self._writer], timeout=None if self.deadline == math.inf else self._gives_up_at - now)
        return self._writer is None

    def require_working(self) -> None:
        if self._failure:
            raise StorageError(
                f"Run {self.run_id!r} was stopped, because its journal cannot be written. {self._failure}"
            ) from self._failure

    async def close(self) -> None:
        """Write what is left, if that can be done, and let go of the run."""
        self._closed = True
        try:
            if self._writer:
                await asyncio.wait([self._writer])
        finally:
            await self._journal.close(self.run_id)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """A block in which data of the wrong shape means that the journal is damaged."""
        try:
            yield
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise StorageError(
                f"The journal of run {self.run_id!r} is damaged. It is unchanged. Give another run_id."
            ) from error

    def _enqueue(self, key: str, entry: str | list[str]) -> None:
        if not (self._failure or self._closed):
            self._queue.append((key, entry))
            self._writer = self._writer or asyncio.create_task(self._drain())

    async def _drain(self) -> None:
        try:
            while self._queue:
                key, entry = item = self._queue.popleft()
                await self._journal.append(
                    self.run_id, key, entry if isinstance(entry, str) else f"[{','.join(entry)}]"
                )
                while self._waiting and (self._waiting[0][0] is None or self._waiting[0][0] is item):
                    self._waiting.pop(0)[1].set()
        except Exception as error:
            self._failure = error
        except BaseException:
            self._failure = StorageError("The write was cancelled.")
            raise
        finally:
            self._writer = None
            while self._waiting:
                self._waiting.pop()[1].set()


def _encode(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), default=to_jsonable)


def _facts(entries: Mapping[str, str]) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    batches = (item for item in entries.items() if item[0].partition(".")[0] not in (HEADER, PAUSED, ANSWERS))
    for _, execution in itertools.groupby(batches, lambda item: item[0].partition(".")[0]):
        tentative: dict[str, Any] = {}
        for key, value, kind in (fact for _, entry in execution for fact in json.loads(entry)):
            if kind == "tentative":
                tentative[key] = value
                continue
            if kind == "reply":
                facts |= {each: tentative.pop(each) for each in list(tentative) if _builds_on(key, each)}
            facts[key] = value
    return facts


def _builds_on(reply: str, earlier: str) -> bool:
    """Whether a reply follows from a tentative fact, and so makes it binding.

    Steps know nothing of each other's failures. Every step follows from the plan, and a revision from them all.
    """
    scope, earlier_scope = reply.split("/")[1], earlier.split("/")[1]
    return scope == earlier_scope or not earlier_scope.startswith("step ") or scope.startswith("plan revise")
