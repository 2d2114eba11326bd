"""Each contender's own copy of what the router knew at the start."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from gearshift import ConfigError, StorageError


@contextmanager
def copy_of(state: Path | None) -> Iterator[Path | None]:
    """A temporary copy of a state folder's databases, which is sound even while other processes write to them."""
    if state is None:
        yield None
        return
    if state.exists() and not state.is_dir():
        raise ConfigError(f"The state {state} is a file. Name a folder.")
    with TemporaryDirectory(prefix="gearshift-eval-") as folder:
        for database in state.glob("*"):
            if database.suffix in (".sqlite", ".sqlite3", ".db"):
                _back_up(database, Path(folder, database.name))
        yield Path(folder)


def _back_up(source: Path, target: Path) -> None:
    try:
        with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
            old.backup(new)
    except sqlite3.Error as error:
        raise StorageError(f"Cannot read the state in {source}: {error}. Move it away, or use another.") from error
