"""A versioned SQLite file that several processes may share."""

from __future__ import annotations

import errno
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from gearshift import StorageError

_APPLICATION_ID = int.from_bytes(b"gear")
_LOCK_SECONDS = 20
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, "SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE")


@dataclass
class Database:
    """The file is made when first used. One that is not ours, or is newer, is refused and left as it is."""

    path: Path
    version: int
    schema: Sequence[str]

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Holds the file's write lock, and commits unless the block raises."""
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

    def _connection(self) -> AbstractContextManager[sqlite3.Connection]:
        return closing(self._connect())

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(self.path, timeout=_LOCK_SECONDS, isolation_level=None, check_same_thread=False)

    def _require_format(self, connection: sqlite3.Connection) -> None:
        (owner,) = connection.execute("PRAGMA application_id").fetchone()
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if owner == version == 0 and not connection.execute("SELECT 1 FROM sqlite_master").fetchone():
            for statement in self.schema:
                connection.execute(statement)
            connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            connection.execute(f"PRAGMA user_version = {self.version}")
        elif owner != _APPLICATION_ID:
            raise self.unusable("it was not written by gearshift")
        elif version != self.version:
            raise StorageError(
                f"{self.path} has format {version}, and this gearshift reads format {self.version}. It is unchanged. "
                "Upgrade gearshift, or give another state folder."
            )


class BusyDatabase(Database):
    """For frequent writes. It keeps its connection until `rest`, and a write-ahead log, so a commit is one sync."""

    def __init__(self, path: Path, version: int, schema: Sequence[str]) -> None:
        super().__init__(path, version, schema)
        self._lock = threading.Lock()
        self._kept: sqlite3.Connection | None = None

    def rest(self) -> None:
        with self._lock:
            self._disconnect()

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                if self._kept is None:
                    self._kept = self._connect()
                    self._kept.execute("PRAGMA synchronous = FULL")
                    if not self.path.stat().st_size:
                        with suppress(sqlite3.OperationalError):  # another process is making the file too
                            self._kept.execute("PRAGMA journal_mode = WAL")
                yield self._kept
            except BaseException:
                self._disconnect()
                raise

    def _disconnect(self) -> None:
        if self._kept:
            self._kept.close()
            self._kept = None
