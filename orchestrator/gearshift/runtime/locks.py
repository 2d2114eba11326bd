"""Keeps conflicting tool calls in call order, and lets the rest overlap."""

from __future__ import annotations

import inspect
import os
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator, Mapping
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
class Claim:
    """One call's place in line. `scope` is the workspace fork that its keys belong to, if any."""

    reads: list[Key] = field(default_factory=list)
    writes: list[Key] = field(default_factory=list)
    exclusive: bool = False
    scope: object = None
    parent: Claim | None = None
    """The call inside which this one's run was started."""
    number: int = 0
    """How many claims joined the line before it."""
    overtakes: set[Claim] = field(default_factory=set)
    """Earlier claims that it need not wait for, although they conflict."""
    followers: list[Claim] = field(default_factory=list)
    children: set[Claim] = field(default_factory=set)
    holders: int = 1
    turn: anyio.Event | None = None
    """Set when every blocker is gone; None when there never was one."""
    has_effects: bool = False

    @classmethod
    def of(cls, tool: Tool[..., Any], values: Mapping[str, Any], scope: object) -> Claim:
        claim = cls(
            reads=resource_keys(tool.reads, values) if tool.reads else [],
            writes=resource_keys(tool.writes, values) if tool.writes else [],
            exclusive=tool.exclusive,
            scope=scope,
            parent=calling_tool.get(),
            has_effects=not tool.read_only,
        )
        if scope and claim.has_effects and not claim.writes:
            claim.writes = [("", str(id(claim)))]  # a key that only EVERYTHING covers, so no copy is made meanwhile
        return claim

    @property
    def waiting(self) -> bool:
        return self.turn is not None and not self.turn.is_set()

    def groups(self) -> Iterator[Hashable]:
        """The groups that it belongs to while it is in line."""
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


calling_tool: ContextVar[Claim | None] = ContextVar("gearshift_calling_tool", default=None)
"""The claim of the tool that the current code is running inside."""


class Line:
    """The calls that have been issued and have not ended. A call waits only for earlier ones, so none deadlocks.

    A waiting call follows just the last of its blockers, and looks again when that one leaves. So a long line for one
    file takes linear time.
    """

    def __init__(self) -> None:
        self.writes = 0
        """Counts the calls that may have changed what a read outside any fork would see."""
        self._joined = 0
        self._groups: dict[Hashable, OrderedDict[Claim, None]] = {}

    def join(self, claim: Claim) -> None:
        claim.number = self._joined = self._joined + 1
        if claim.parent:
            self._inherit(claim, claim.parent)
            blockers = self._blockers(claim)
        else:
            blockers = {next(reversed(group)) for group in self._rivals(claim)}
        if blockers:
            claim.turn = anyio.Event()
            _last(blockers).followers.append(claim)
        for name in claim.groups():
            self._groups.setdefault(name, OrderedDict())[claim] = None
        self.writes += claim.scope is None and claim.has_effects

    def leave(self, claim: Claim) -> None:
        claim.holders -= 1
        if claim.holders:
            return
        for name in set(claim.groups()):
            del self._groups[name][claim]
            if not self._groups[name]:
                del self._groups[name]
        if claim.parent:
            claim.parent.children.discard(claim)
        for follower in claim.followers:
            if follower.holders and (blockers := self._blockers(follower)):
                _last(blockers).followers.append(follower)
            elif follower.turn:
                follower.turn.set()
        claim.followers.clear()

    def _rivals(self, claim: Claim) -> list[OrderedDict[Claim, None]]:
        return [group for name in claim.rival_groups() if (group := self._groups.get(name))]

    def _blockers(self, claim: Claim) -> set[Claim]:
        earlier = (takewhile(lambda rival: rival.number < claim.number, group) for group in self._rivals(claim))
        return set().union(*earlier) - claim.overtakes

    def _waits_on(self, start: Claim, claims: set[Claim]) -> bool:
        """Whether `start` cannot end before one of `claims` does."""
        seen, stack = {start}, [start]
        while stack:
            claim = stack.pop()
            if claim in claims:
                return True
            stack += (ahead := (self._blockers(claim) | claim.children) - seen)
            seen |= ahead
        return False

    def _inherit(self, claim: Claim, parent: Claim) -> None:
        """A nested call holds its ancestors' locks, and goes ahead of whatever is waiting for them."""
        ancestors = set()
        ancestor: Claim | None = parent
        while ancestor:
            ancestors.add(ancestor)
            ancestor = ancestor.parent
        stuck = {blocker for blocker in self._blockers(claim) if self._waits_on(blocker, ancestors)}
        if not all(blocker.waiting for blocker in stuck - ancestors):
            raise ToolError("Not started: it needs a resource held by a call that is waiting for this one.")
        claim.overtakes = stuck
        parent.children.add(claim)


def _last(claims: set[Claim]) -> Claim:
    return max(claims, key=lambda claim: claim.number)
