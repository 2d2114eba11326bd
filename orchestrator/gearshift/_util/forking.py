"""Safety across `os.fork`, whose child inherits our locks, sockets and queues but none of our threads."""

import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from weakref import WeakKeyDictionary

_resets: WeakKeyDictionary[object, str] = WeakKeyDictionary()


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


def _reset_all() -> None:
    for owner, method in list(_resets.items()):
        getattr(owner, method)()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
