"""Safety across `os.fork`, whose child inherits our locks, sockets and queues but none of our threads."""

import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol
from weakref import WeakKeyDictionary, WeakSet


class _Connection(Protocol):
    def fileno(self) -> int: ...


_resets: WeakKeyDictionary[object, str] = WeakKeyDictionary()
_connections: WeakSet[_Connection] = WeakSet()


def after_fork(reset: Callable[[], object]) -> Callable[[], object]:
    """Have a function or bound method called in each forked child. A method's object is not kept alive for it."""
    owner = getattr(reset, "__self__", reset)
    _resets[owner] = "__call__" if owner is reset else reset.__name__
    return reset


def fork_safe_lock() -> AbstractContextManager[object]:
    """A lock that a child finds free, whichever of its parent's threads held it."""
    lock = threading.RLock()
    after_fork(lock._at_fork_reinit)  # type: ignore[attr-defined]
    return lock


def disown(inherited: object) -> None:
    """Keep an object from ever being finalised, even at exit, which would close connections under the parent."""
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


def keep_from_children(connection: _Connection) -> None:
    """Close a socket in each forked child, whose copy would hold it open after the parent had hung up."""
    _connections.add(connection)


@after_fork
def _release_connections() -> None:
    with Path(os.devnull).open() as nothing:  # each number stays taken, since its owner may yet close it
        for number in {each.fileno() for each in _connections} - {-1}:
            os.dup2(nothing.fileno(), number, inheritable=False)
    _connections.clear()


def _reset_all() -> None:
    for owner, method in list(_resets.items()):
        getattr(owner, method)()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
