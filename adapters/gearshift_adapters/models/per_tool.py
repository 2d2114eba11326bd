"""What every request says of a tool, worked out once."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar
from weakref import finalize

from gearshift.backend import ToolSpec

T = TypeVar("T")


def once_per_tool(function: Callable[[ToolSpec], T]) -> Callable[[ToolSpec], T]:
    """A cache by identity, since a spec has no hash. An entry goes with its tool, so `function` must not keep that."""
    kept: dict[int, T] = {}

    def cached(tool: ToolSpec) -> T:
        if (key := id(tool)) not in kept:
            kept[key] = function(tool)
            finalize(tool, kept.pop, key, None).atexit = False
        return kept[key]

    return cached
