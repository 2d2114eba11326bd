"""Keeps conflicting tool calls in call order, and lets the rest overlap."""

from __future__ import annotations

import inspect
import os
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import anyio

from gearshift.errors import ToolError
from gearshift.tools.tool import Keys, Tool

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


def _overlap(these: list[Key], those: list[Key]) -> bool:
    return any(a[: len(b)] == b[: len(a)] for a in these for b in those)


@dataclass(slots=True, eq=False)
class Claim:
    """One call's place in line. `scope` is the workspace fork that its keys belong to, if any."""

    reads: list[Key] = field(default_factory=list)
    writes: list[Key] = field(default_factory=list)
    exclusive: bool = False
    scope: object = None
    parent: Claim | None = None
    """The call inside which this one's run was started."""
    blockers: set[Claim] = field(default_factory=set)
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

    def conflicts(self, other: Claim) -> bool:
        if self.scope is not other.scope:
            return any(claim.exclusive and claim.scope is None for claim in (self, other))
        if self.exclusive or other.exclusive:
            return True
        return _overlap(self.writes, other.reads + other.writes) or _overlap(self.reads, other.writes)

    def waits_on(self, claims: set[Claim]) -> bool:
        """Whether this call cannot end before one of `claims` does."""
        seen, stack = {self}, [self]
        while stack:
            claim = stack.pop()
            if claim in claims:
                return True
            stack += (ahead := (claim.blockers | claim.children) - seen)
            seen |= ahead
        return False


calling_tool: ContextVar[Claim | None] = ContextVar("gearshift_calling_tool", default=None)
"""The claim of the tool that the current code is running inside."""


class Line:
    """The calls that have been issued and have not ended. A call waits only for earlier ones, so none deadlocks."""

    def __init__(self) -> None:
        self.writes = 0
        """Counts the calls that may have changed what a read outside any fork would see."""
        self._all: set[Claim] = set()
        self._keyed: set[Claim] = set()
        self._exclusive: set[Claim] = set()

    def join(self, claim: Claim) -> None:
        keyed = bool(claim.reads or claim.writes)
        rivals = self._all if claim.exclusive else self._exclusive | self._keyed if keyed else self._exclusive
        claim.blockers = {rival for rival in rivals if claim.conflicts(rival)}
        if claim.parent:
            self._inherit(claim, claim.parent)
        for blocker in claim.blockers:
            blocker.followers.append(claim)
        claim.turn = anyio.Event() if claim.blockers else None
        self._all.add(claim)
        self.writes += claim.scope is None and claim.has_effects
        if claim.exclusive:
            self._exclusive.add(claim)
        elif keyed:
            self._keyed.add(claim)

    def leave(self, claim: Claim) -> None:
        claim.holders -= 1
        if claim.holders:
            return
        for group in (self._all, self._keyed, self._exclusive, claim.parent.children if claim.parent else set()):
            group.discard(claim)
        for follower in claim.followers:
            follower.blockers.discard(claim)
            if not follower.blockers and follower.turn:
                follower.turn.set()
        claim.followers.clear()

    @staticmethod
    def _inherit(claim: Claim, parent: Claim) -> None:
        """A nested call holds its ancestors' locks, and goes ahead of whatever is waiting for them."""
        ancestors = set()
        ancestor: Claim | None = parent
        while ancestor:
            ancestors.add(ancestor)
            ancestor = ancestor.parent
        stuck = {blocker for blocker in claim.blockers if blocker.waits_on(ancestors)}
        if any(not blocker.blockers for blocker in stuck - ancestors):
            raise ToolError("Not started: it needs a resource held by a call that is waiting for this one.")
        claim.blockers -= stuck
        parent.children.add(claim)
