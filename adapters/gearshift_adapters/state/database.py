"""A versioned SQLite file that several processes may share."""

from __future__ import annotations

import errno
import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from weakref import WeakSet

from gearshift import StorageError

_APPLICATION_ID = int.from_bytes(b"gear")
_LOCK_SECONDS = 20
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, "SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE")


_databases: WeakSet[Database] = WeakSet()
_registering = threading.Lock()
_forking = ExitStack()


class Database:
    """A SQLite file, made when first used. One that is not ours, or is newer, is refused and left as it is.

    With `keep_open`, it keeps its connection until `close`, and a write-ahead log, so that a commit is one sync.
    """

    def __init__(self, path: Path, version: int, schema: Sequence[str], *, keep_open: bool = False) -> None:
        self.path = path
        self.version = version
        self._schema = schema
        self._keep_open = keep_open
        self._lock = threading.RLock()
        self._kept: sqlite3.Connection | None = None
        with _registering:
            _databases.add(self)

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """A transaction that holds the file's write lock, and commits unless the block raises."""
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(FileExistsError):
                self.path.touch(mode=0o600, exist_ok=False)
            with self._connection() as connection:
                connection.execute("BEGIN IMMEDIATE")
                self._require_format(connection)
                yield connection
                connection.execute("COMMIT")
        except (OSError, sqlite3.Error) as error:
            code = getattr(error, "errno", None) or getattr(error, "sqlite_errorname", None)
            if code in _NO_ROOM:
                raise StorageError(
                    f"Cannot write {self.path}: {error}. What it holds is intact. Free some disk space, and try again."
                ) from error
            raise self.unusable(str(error)) from error

    def unusable(self, why: str) -> StorageError:
        return StorageError(
            f"Cannot use {self.path}: {why}. It is unchanged. Move it away, or give another state folder."
        )

    def close(self) -> None:
        """Close the connection, which the next transaction opens again."""
        with self._lock:
            if self._kept:
                self._kept.close()
                self._kept = None

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            keep = False
            try:
                if self._kept is None:
                    self._kept = sqlite3.connect(
                        self.path, timeout=_LOCK_SECONDS, isolation_level=None, check_same_thread=False
                    )
                    self._kept.execute("PRAGMA synchronous = FULL")
                    if self._keep_open and not self.path.stat().st_size:
                        with suppress(sqlite3.OperationalError):  # another process is making the file too
                            self._kept.execute("PRAGMA journal_mode = WAL")
                yield self._kept
                keep = self._keep_open
            finally:
                if not keep:
                    self.close()

    def _require_format(self, connection: sqlite3.Connection) -> None:
        (owner,) = connection.execute("PRAGMA application_id").fetchone()
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if owner == version == 0 and not connection.execute("SELECT 1 FROM sqlite_master").fetchone():
            for statement in self._schema:
                connection.execute(statement)
            connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            connection.execute(f"PRAGMA user_version = {self.version}")
        elif owner != _APPLICATION_ID:
            raise self.unusable("it was not written by gearshift")
        elif not 1 <= version <= self.version:
            raise StorageError(
                f"{self.path} has format {version}, and this gearshift reads format {self.version}. It is unchanged. "
                "Upgrade gearshift, or give another state folder."
            )


def run_key(run_id: str) -> bytes:
    """A run's id as it is stored, since SQLite's text cannot hold a lone surrogate."""
    return str(run_id).encode(errors="surrogatepass")


def _close_for_fork() -> None:
    """A connection that crosses a fork can corrupt its file, so a fork waits for transactions and finds none open."""
    _registering.acquire()
    for database in _databases:
        _forking.enter_context(database._lock)
        database.close()


def _end_fork() -> None:
    _forking.close()
    _registering.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_close_for_fork, after_in_parent=_end_fork, after_in_child=_end_fork)
