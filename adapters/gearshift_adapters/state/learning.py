"""What the router learns, on disk: a snapshot, the observations made since, and the runs that await feedback.

Processes only append observations, so none overwrites what another has learned. Whichever finds many of them folds them
into the snapshot.
"""

from __future__ import annotations

import atexit
import logging
import sqlite3
import threading
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Annotated, Any
from weakref import WeakSet

from pydantic import Field, TypeAdapter

from gearshift import Decision, StorageError
from gearshift.internal import LearnedState, Observation, StepRecord, after_fork
from gearshift_adapters.state.database import Database, run_key

_FORMAT = 2
"""It only adds to format 1, so an older file is read as it is, and is raised by the first write."""
_SCHEMA = (
    "CREATE TABLE snapshot (id INTEGER PRIMARY KEY CHECK (id = 1), knowledge BLOB NOT NULL)",
    "CREATE TABLE observations (id INTEGER PRIMARY KEY, observation BLOB NOT NULL)",
    "CREATE TABLE runs (id INTEGER PRIMARY KEY, run_id BLOB NOT NULL UNIQUE, steps BLOB NOT NULL)",
)
_WRITE_AFTER_SECONDS = 1.0
_FOLD_AT = 500
_KEPT_RUNS = 100_000
_MOST_PENDING = 100_000
_NO_STEPS = b"[]"

_KINDS: dict[str, Any] = {
    "snapshot": LearnedState,
    "observation": Annotated[Observation, Field(discriminator="type")],
    "steps": list[StepRecord],
}
_Write = Callable[[sqlite3.Connection], object]
_stores: WeakSet[LearningStore] = WeakSet()


@cache
def _codec(kind: str) -> TypeAdapter[Any]:
    return TypeAdapter(_KINDS[kind])


class LearningStore:
    """The learned state of a state folder. Writes are gathered and made by a background thread, and at exit."""

    def __init__(self, folder: str | PathLike[str]) -> None:
        self._database = Database(Path(folder).expanduser().absolute() / "learning.sqlite", _FORMAT, _SCHEMA)
        self._reset()
        after_fork(self._reset)
        _stores.add(self)

    def _reset(self) -> None:
        """A forked child leaves the pending writes to its parent."""
        self._pending: deque[_Write] = deque(maxlen=_MOST_PENDING)
        self._writing = threading.Lock()
        self._scheduled = False

    def load(self) -> LearnedState:
        with self._transaction() as connection:
            return _read(connection)

    def add(self, seen: Observation) -> None:
        self._later(
            lambda connection: connection.execute(
                "INSERT INTO observations (observation) VALUES (?)", [_codec("observation").dump_json(seen)]
            )
        )

    def remember(self, run_id: str, steps: Sequence[StepRecord]) -> None:
        self._later(
            lambda connection: connection.execute(
                "REPLACE INTO runs (run_id, steps) VALUES (?, ?)",
                [run_key(run_id), _codec("steps").dump_json(list(map(_without_text, steps)))],
            )
        )

    def forget(self, run_id: str) -> None:
        self._later(lambda connection: _forget(connection, run_id))

    def claim(self, run_id: str) -> Sequence[StepRecord] | None:
        self.flush()
        with self._transaction() as connection:
            row = connection.execute("SELECT steps FROM runs WHERE run_id = ?", [run_key(run_id)]).fetchone()
            _forget(connection, run_id)
            return _codec("steps").validate_json(row[0]) if row else None

    def flush(self) -> None:
        """Make the pending writes. What cannot be written is kept for the next try."""
        with self._writing:
            if writes := [self._pending.popleft() for _ in range(len(self._pending))]:
                try:
                    with self._transaction() as connection:
                        connection.execute(f"PRAGMA user_version = {_FORMAT}")
                        for write in writes:
                            write(connection)
                        _tidy(connection)
                except StorageError:
                    self._pending.extendleft(reversed(writes))
                    raise

    def flush_or_warn(self) -> None:
        self._scheduled = False
        try:
            self.flush()
        except StorageError as error:
            logging.getLogger("gearshift").warning("What was learned is not saved yet. %s", error)

    def _later(self, write: _Write) -> None:
        self._pending.append(write)
        if not self._scheduled:
            self._scheduled = True
            timer = threading.Timer(_WRITE_AFTER_SECONDS, self.flush_or_warn)
            timer.daemon = True
            timer.start()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._database.transaction() as connection:
                yield connection
        except (ValueError, TypeError, LookupError, zlib.error) as error:
            raise self._database.unusable("its contents are damaged") from error


@atexit.register
def _flush_all() -> None:
    for store in list(_stores):
        store.flush_or_warn()


def _read(connection: sqlite3.Connection) -> LearnedState:
    row = connection.execute("SELECT knowledge FROM snapshot").fetchone()
    learned: LearnedState = _codec("snapshot").validate_json(zlib.decompress(row[0])) if row else LearnedState()
    for (observation,) in connection.execute("SELECT observation FROM observations ORDER BY id"):
        learned.observe(_codec("observation").validate_json(observation))
    return learned


def _tidy(connection: sqlite3.Connection) -> None:
    if connection.execute("SELECT count(*) FROM observations").fetchone()[0] >= _FOLD_AT:
        snapshot = zlib.compress(_codec("snapshot").dump_json(_read(connection)), 1)
        connection.execute("REPLACE INTO snapshot VALUES (1, ?)", [snapshot])
        connection.execute("DELETE FROM observations")
        connection.execute("DELETE FROM runs WHERE id <= (SELECT max(id) FROM runs) - ?", [_KEPT_RUNS])


def _forget(connection: sqlite3.Connection, run_id: str) -> None:
    connection.execute("UPDATE runs SET steps = ? WHERE run_id = ?", [_NO_STEPS, run_key(run_id)])


def _without_text(step: StepRecord) -> StepRecord:
    """The step without its decision's reason, which may quote the task."""
    decision = step.outcome.decision
    return replace(step, outcome=replace(step.outcome, decision=Decision(decision.route, forecast=decision.forecast)))
