"""What the formats of task files share: a record with its line, and the names of our columns."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

KNOWN = ("task", "id", "expected", "answer")

Record = tuple[int, dict[str, Any]]


class BadLine(Exception):
    """A fault in a file, and the line that it is on."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")


def columns(names: Iterable[str], line: int) -> list[str]:
    """Ours in lower case, and the rest as they are."""
    found = [name.strip().lower() if name.strip().lower() in KNOWN else name for name in names]
    for name in KNOWN:
        if found.count(name) > 1:
            raise BadLine(line, f"{name!r} is named twice. Rename one.")
    return found
