"""The journals of runs in one SQLite file, which many runs and processes may share."""

from __future__ import annotations

import asyncio
import json
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from gearshift import ConfigError, PendingCall, StorageError
from gearshift.internal import ANSWERS, HEADER, PAUSED, RESULT, after_fork, in_thread
from gearshift_adapters.state.database import Database, run_key
from gearshift_adapters.state.run_locks import RunLocks

__all__ = ["SqliteJournal", "StoredRun"]

_FORMAT = 1
_SCHEMA = (
    "CREATE TABLE entries (id INTEGER PRIMARY KEY, run_id BLOB NOT NULL, key TEXT NOT NULL, written REAL NOT NULL,"
    " entry BLOB NOT NULL, UNIQUE (run_id, key))",
)
_PRUNED_AT_ONCE = 200

_Job = Callable[[sqlite3.Connection], Any]
_Batch = list[tuple[_Job, asyncio.Future[Any]]]


@dataclass(frozen=True, slots=True)
class StoredRun:
    """A run as `SqliteJournal.runs` lists it."""

    run_id: str
    status: str
    """The status of its result; or "running", "paused", "unfinished" or "damaged". A job's spending is a "ledger"."""
    task: str
    """The start of its task."""
    updated: datetime
    """When its last entry was written."""
    pending: tuple[PendingCall, ...] = ()
    """The calls that a paused run waits at."""

    @property
    def finished(self) -> bool:
        """Whether it has its final result, so that its `run_id` would only give that again."""
        return self.status not in ("ledger", "running", "paused", "unfinished", "damaged")


class SqliteJournal:
    """The `Journal` of a state folder, which `Orchestrator(state=...)` uses. Make one to list or prune its runs.

    What runs write while one transaction commits goes together into the next.
    """

    def __init__(self, folder: str | PathLike[str]) -> None:
        path = Path(folder).expanduser().absolute() / "journal.sqlite"
        self._database = Database(path, _FORMAT, _SCHEMA)
        self._for_runs = Database(path, _FORMAT, _SCHEMA, keep_open=True)
        self._open: set[str] = set()
        self._locks = RunLocks(path.with_suffix(".lock"))
        self._queues: dict[asyncio.AbstractEventLoop, tuple[_Batch, asyncio.Task[None]]] = {}
        after_fork(self._forget_runs)

    async def open(self, run_id: str) -> Mapping[str, str]:
        """Take a run, and return its entries by key. Raises `ConfigError` if it is in progress elsewhere."""
        if not self._locks.take(run_id):
            raise ConfigError(
                f"Run {run_id!r} is in progress, in this process or another. Wait for it, or give another run_id."
            )
        self._open.add(run_id)
        try:
            entries: Mapping[str, str] | None = await self._submit(partial(_read, run_id))
            if entries is None:
                raise self._database.unusable(f"the entries of run {run_id!r} are damaged")
        except BaseException:
            await self.close(run_id)
            raise
        return entries

    async def append(self, run_id: str, key: str, entry: str) -> None:
        """Add an entry, and return once it is on disk."""
        await self._submit(partial(_insert, run_id, key, entry))

    async def close(self, run_id: str) -> None:
        """Let a run go, so that another process may open it."""
        self._open.discard(run_id)
        self._locks.release(run_id)
        if not self._open:
            await in_thread(self._for_runs.close)

    def runs(self) -> list[StoredRun]:
        """Every run in the journal, the most recently written first."""
        if not self._database.path.exists():
            return []
        with self._database.transaction() as connection:
            rows = connection.execute(
                "SELECT run_id, max(written), max(iif(key = ?, entry, NULL)), max(iif(key = ?, entry, NULL))"
                " FROM entries GROUP BY run_id ORDER BY max(id) DESC",
                [HEADER, RESULT],
            ).fetchall()
            marks = connection.execute(
                "SELECT run_id, iif(key GLOB ?1, entry, NULL), max(id) FROM entries WHERE key GLOB ?1 OR key GLOB ?2"
                " GROUP BY run_id",
                [f"{PAUSED}.*", f"{ANSWERS}.*"],
            )
            unanswered = {key: entry for key, entry, _ in marks}
        return [self._describe(key, when, head, end, unanswered.get(key)) for key, when, head, end in rows]

    def prune(self, older_than: timedelta, *, unfinished: bool = False) -> int:
        """Delete the finished runs that were last written so long ago, and return how many there were.

        With `unfinished`, delete the others too, which forgets their effects. A run in progress is always kept.
        """
        if not isinstance(older_than, timedelta) or older_than < timedelta(0):
            raise ConfigError(f"older_than is {older_than!r}. Give a timedelta that is not negative.")
        now = datetime.now(UTC)
        old = [run for run in self.runs() if now - run.updated >= older_than and (run.finished or unfinished)]
        return sum(self._delete(old[at : at + _PRUNED_AT_ONCE]) for at in range(0, len(old), _PRUNED_AT_ONCE))

    def _forget_runs(self) -> None:
        self._open.clear()

    def _delete(self, runs: Iterable[StoredRun]) -> int:
        """A run that has been taken up since it was listed is left alone."""
        deleted = 0
        with self._database.transaction() as connection:
            connection.execute("PRAGMA secure_delete = ON")
            for run in runs:
                key = [run_key(run.run_id)]
                (written,) = connection.execute("SELECT max(written) FROM entries WHERE run_id = ?", key).fetchone()
                if written and _date(written) == run.updated and not self._locks.is_held(run.run_id):
                    connection.execute("DELETE FROM entries WHERE run_id = ?", key)
                    deleted += 1
        return deleted

    def _describe(
        self, key: bytes, written: float, header: bytes, result: bytes | None, paused: bytes | None
    ) -> StoredRun:
        run_id = key.decode(errors="surrogatepass")
        try:
            about = json.loads(zlib.decompress(header))
            task, status = about["task"], "ledger" if about.get("ledger") else None
            status = json.loads(zlib.decompress(result))["result"]["status"] if result else status
            pending = [PendingCall(**each) for each in json.loads(zlib.decompress(paused))] if paused else []
        except (zlib.error, ValueError, TypeError, LookupError):
            task, status, pending = "", "damaged", []
        status = status or ("running" if self._locks.is_held(run_id) else "paused" if pending else "unfinished")
        return StoredRun(run_id, status, task, _date(written), tuple(pending) if status == "paused" else ())

    def _submit(self, job: _Job) -> asyncio.Future[Any]:
        loop = asyncio.get_running_loop()
        if loop not in self._queues:
            self._queues[loop] = [], loop.create_task(self._serve(loop))
        self._queues[loop][0].append((job, done := loop.create_future()))
        return done

    async def _serve(self, loop: asyncio.AbstractEventLoop) -> None:
        queue, _ = self._queues[loop]
        batch: _Batch = []
        try:
            while queue:
                batch, queue[:] = queue[:], []
                answers = await in_thread(partial(self._commit, [job for job, _ in batch]))
                for (_, done), answer in zip(batch, answers, strict=True):
                    if not done.done():
                        (done.set_exception if isinstance(answer, Exception) else done.set_result)(answer)
        finally:
            del self._queues[loop]
            for _, done in (*batch, *queue):
                done.cancel()

    def _commit(self, jobs: list[_Job]) -> list[Any]:
        try:
            with self._for_runs.transaction() as connection:
                return [job(connection) for job in jobs]
        except StorageError as error:
            return [StorageError(str(error)) for _ in jobs]  # each run puts its own result on its error


def _read(run_id: str, connection: sqlite3.Connection) -> dict[str, str] | None:
    rows = connection.execute("SELECT key, entry FROM entries WHERE run_id = ? ORDER BY id", [run_key(run_id)])
    try:
        return {key: zlib.decompress(entry).decode() for key, entry in rows}
    except (zlib.error, ValueError, TypeError):
        return None


def _insert(run_id: str, key: str, entry: str, connection: sqlite3.Connection) -> None:
    """Store an entry compressed: zlib's checksum is what shows up a damaged one."""
    row = [run_key(run_id), key, time.time(), zlib.compress(entry.encode(), 1)]
    connection.execute("INSERT INTO entries (run_id, key, written, entry) VALUES (?, ?, ?, ?)", row)


def _date(written: float) -> datetime:
    return datetime.fromtimestamp(written, UTC)
