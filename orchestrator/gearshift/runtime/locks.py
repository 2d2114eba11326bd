"""Locks that keep conflicting tool calls in call order, and let the rest overlap."""

from __future__ import annotations

import inspect
import os
from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

import anyio

from gearshift.errors import ToolError
from gearshift.types.tool import Keys, Tool

Key = tuple[str, ...]
EVERYTHING: Key = ()


def resource_keys(declared: Keys, values: Mapping[str, Any]) -> list[Key]:
    """The keys that a call touches. They are read as paths: `./a` is `a`, and `a` holds `a/b`."""
    if callable(declared):
        wanted = inspect.signature(declared).parameters
        takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in wanted.values())
        named = [declared(**{name: value for name, value in values.items() if takes_all or name in wanted})]
    else:
        named = [values.get(name) for name in ([declared] if isinstance(declared, str) else declared)]
    keys = [key for item in named for key in (item if _is_collection(item) else [item]) if key is not None]
    return [tuple(filter(None, os.path.abspath(str(key)).split(os.sep))) for key in keys]  # noqa: PTH100, PTH206


def _is_collection(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


@dataclass(slots=True, eq=False)
class LockRequest:
    """One call's place in the queue. `scope` is the workspace fork that its keys belong to, if any."""

    reads: list[Key] = field(default_factory=list)
    writes: list[Key] = field(default_factory=list)
    exclusive: bool = False
    scope: object = None
    parent: LockRequest | None = None
    """The call inside which this one's run was started."""
    number: int = 0
    """How many requests joined the queue before it."""
    overtakes: set[LockRequest] = field(default_factory=set)
    """Earlier requests that it need not wait for, although they conflict."""
    followers: list[LockRequest] = field(default_factory=list)
    children: set[LockRequest] = field(default_factory=set)
    holders: int = 1
    turn: anyio.Event | None = None
    """Set when every blocker is gone; None when there never was one."""
    has_effects: bool = False
    queue: LockQueue | None = None
    joined: Collection[Hashable] = ()
    """Its `groups` in that queue."""

    @classmethod
    def of(cls, tool: Tool[..., Any], values: Mapping[str, Any], scope: object) -> LockRequest:
        lock = cls(
            reads=resource_keys(tool.reads, values) if tool.reads else [],
            writes=resource_keys(tool.writes, values) if tool.writes else [],
            exclusive=tool.exclusive,
            scope=scope,
            parent=held_lock.get(),
            has_effects=not tool.read_only,
        )
        if scope and lock.has_effects and not lock.writes:
            lock.writes = [("", str(id(lock)))]  # a key that only EVERYTHING covers, so no copy is made meanwhile
        return lock

    @property
    def waiting(self) -> bool:
        return self.turn is not None and not self.turn.is_set()

    def may_change(self, scope: object) -> bool:
        """Whether it may alter anything seen from the fork `scope`, declared or not. A commit is exclusive."""
        return self.exclusive if not self.has_effects else self.scope is None or self.scope is scope

    def release(self) -> None:
        """Let go of it. It leaves the queue when the last of its `holders` has."""
        self.holders -= 1
        if self.queue and not self.holders:
            self.queue.remove(self)

    def groups(self) -> Iterator[Hashable]:
        """The groups that it belongs to while it is queued."""
        yield "all"
        yield "all", self.scope
        if self.exclusive:
            yield "exclusive", self.scope
        for use, keys in (("reads", self.reads), ("writes", self.writes)):
            for key in keys:
                yield use, self.scope, "at", key
                yield from ((use, self.scope, "under", folder) for folder in _folders(key))

    def rival_groups(self) -> Iterator[Hashable]:
        """The groups whose members conflict with it. Outside any fork, a call is exclusive over every fork too."""
        if self.exclusive:
            yield "all" if self.scope is None else ("all", self.scope)
        yield "exclusive", None
        yield "exclusive", self.scope
        for use, keys in (("reads", self.writes), ("writes", self.writes + self.reads)):
            for key in keys:
                yield use, self.scope, "under", key
                yield from ((use, self.scope, "at", place) for place in (*_folders(key), key))


def _folders(key: Key) -> list[Key]:
    return [key[:length] for length in range(len(key))]


held_lock: ContextVar[LockRequest | None] = ContextVar("gearshift_held_lock", default=None)
"""The lock of the tool that the current code is running inside."""


class LockQueue:
    """The calls that have been issued and have not ended. A call waits only for earlier ones, so none deadlocks.

    A waiting call follows just the last of its blockers, and looks again when that one leaves. So a long queue for one
    file takes linear time.
    """

    def __init__(self) -> None:
        self.writes = 0
        """Counts the calls that may have changed what a read outside any fork would see."""
        self.watchers: dict[Callable[[], None], object] = {}
        """What to call when a call joins that may change what a read sees, each with the scope of that read."""
        self._joined = 0
        self._groups: dict[Hashable, OrderedDict[LockRequest, None]] = {}

    def join(self, lock: LockRequest) -> None:
        lock.number = self._joined = self._joined + 1
        if lock.parent:
            self._inherit(lock, lock.parent)
            blockers = self._blockers(lock)
        else:
            blockers = {next(reversed(group)) for group in self._rivals(lock)}
        if blockers:
            lock.turn = anyio.Event()
            _last(blockers).followers.append(lock)
        lock.queue = self
        lock.joined = set(lock.groups())
        for name in lock.joined:
            self._groups.setdefault(name, OrderedDict())[lock] = None
        self.writes += lock.scope is None and lock.has_effects
        for changed in [each for each, scope in self.watchers.items() if lock.may_change(scope)]:
            changed()

    def is_quiet(self, scope: object) -> bool:
        """Whether no queued call may change what a read sees, but for those that the reader is running inside."""
        inside = set(_lineage(held_lock.get()))
        return not any(lock.may_change(scope) for lock in self._groups.get("all", ()) if lock not in inside)

    def remove(self, lock: LockRequest) -> None:
        for name in lock.joined:
            del self._groups[name][lock]
            if not self._groups[name]:
                del self._groups[name]
        if lock.parent:
            lock.parent.children.discard(lock)
        for follower in lock.followers:
            if follower.holders and (blockers := self._blockers(follower)):
                _last(blockers).followers.append(follower)
            elif follower.turn:
                follower.turn.set()
        lock.followers.clear()

    def _rivals(self, lock: LockRequest) -> list[OrderedDict[LockRequest, None]]:
        return [group for name in lock.rival_groups() if (group := self._groups.get(name))]

    def _blockers(self, lock: LockRequest) -> set[LockRequest]:
        earlier = (takewhile(lambda rival: rival.number < lock.number, group) for group in self._rivals(lock))
        return set().union(*earlier) - lock.overtakes

    def _waits_on(self, start: LockRequest, locks: set[LockRequest]) -> bool:
        """Whether `start` cannot end before one of `locks` does."""
        seen, stack = {start}, [start]
        while stack:
            lock = stack.pop()
            if lock in locks:
                return True
            stack += (ahead := (self._blockers(lock) | lock.children) - seen)
            seen |= ahead
        return False

    def _inherit(self, lock: LockRequest, parent: LockRequest) -> None:
        """A nested call holds its ancestors' locks, and goes ahead of whatever is waiting for them."""
        ancestors = set(_lineage(parent))
        stuck = {blocker for blocker in self._blockers(lock) if self._waits_on(blocker, ancestors)}
        if not all(blocker.waiting for blocker in stuck - ancestors):
            raise ToolError("Not started: it needs a resource held by a call that is waiting for this one.")
        lock.overtakes = stuck
        parent.children.add(lock)


def _lineage(lock: LockRequest | None) -> Iterator[LockRequest]:
    while lock:
        yield lock
        lock = lock.parent


def _last(locks: set[LockRequest]) -> LockRequest:
    return max(locks, key=lambda lock: lock.number)
