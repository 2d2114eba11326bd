"""A versioned SQLite file that several processes may share."""

from __future__ import annotations

import errno
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from gearshift import StorageError

_APPLICATION_ID = int.from_bytes(b"gear")
_LOCK_SECONDS = 20
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, "SQLITE_FULL", "SQLITE_IOERR_WRITE")


@dataclass(frozen=True, slots=True)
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
            with closing(sqlite3.connect(self.path, timeout=_LOCK_SECONDS, isolation_level=None)) as connection:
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
