"""Locks on the runs that a live process holds. The system drops a process's locks when it dies, however it dies."""

from __future__ import annotations

import errno
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from gearshift import StorageError
from gearshift.internal import fork_safe_lock


@dataclass(slots=True)
class _LockFile:
    descriptor: int
    held: set[int] = field(default_factory=set)


_guard = fork_safe_lock()
_files: dict[tuple[int, Path], _LockFile] = {}
"""A process opens each file once, since closing any descriptor of a file drops all its locks on it."""


class RunLocks:
    """The locks of one state folder. Each run has one byte of an empty file, at an offset that comes from its id."""

    def __init__(self, path: Path) -> None:
        self._path = path.resolve()

    def take(self, run_id: str) -> bool:
        with self._at(run_id) as (file, offset):
            if free := offset not in file.held and _lock(file, os.F_TLOCK):
                file.held.add(offset)
            return free

    def release(self, run_id: str) -> None:
        with self._at(run_id) as (file, offset):
            file.held.discard(offset)
            _lock(file, os.F_ULOCK)

    def is_held(self, run_id: str) -> bool:
        with self._at(run_id) as (file, offset):
            return offset in file.held or not _lock(file, os.F_TEST)

    @contextmanager
    def _at(self, run_id: str) -> Iterator[tuple[_LockFile, int]]:
        if not hasattr(os, "lockf"):
            raise StorageError("The journal in a state folder needs POSIX file locks. Give journal=None, or your own.")
        offset = int.from_bytes(hashlib.sha256(run_id.encode(errors="surrogatepass")).digest()[:5])
        name = os.getpid(), self._path
        with _guard:
            try:
                if name not in _files:
                    self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                    _files[name] = _LockFile(os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600))
                os.lseek(_files[name].descriptor, offset, os.SEEK_SET)
                yield _files[name], offset
            except OSError as error:
                raise StorageError(f"Cannot use {self._path}: {error.strerror}. Give another state folder.") from error
            finally:
                if name in _files and not _files[name].held:
                    os.close(_files.pop(name).descriptor)


def _lock(file: _LockFile, command: int) -> bool:
    try:
        os.lockf(file.descriptor, command, 1)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EAGAIN):
            raise
        return False
    return True
