"""What every request says of a tool, worked out once."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from gearshift.backend import ToolSpec

T = TypeVar("T")
_MOST_KEPT = 4_096


def once_per_tool(function: Callable[[ToolSpec], T]) -> Callable[[ToolSpec], T]:
    """A cache by identity, since a spec has no hash. An entry holds its tool, so that no other can take the id."""
    kept: dict[int, tuple[ToolSpec, T]] = {}

    def cached(tool: ToolSpec) -> T:
        if (entry := kept.get(id(tool))) is None:
            if len(kept) > _MOST_KEPT:
                kept.clear()
            entry = kept[id(tool)] = tool, function(tool)
        return entry[1]

    return cached
