"""The seam for storing journals. An implementation keeps text under keys, and knows nothing of what it means."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol


class Journal(Protocol):
    """A store of runs' entries. One may serve many runs at once, and raises `StorageError` when it cannot.

    Keys are short ASCII strings. Entries are JSON as ASCII text, of any length.
    """

    async def open(self, run_id: str) -> Mapping[str, str]:
        """Take hold of a run, and return its entries by key, oldest first: none if it is new.

        Raises `ConfigError` if something that is still alive holds it.
        """

    async def append(self, run_id: str, key: str, entry: str) -> None:
        """Return once the entry would survive a crash.

        A run makes one append at a time, and never uses a key that it has been given or has used before.
        """

    async def close(self, run_id: str) -> None:
        """Let go of a run. Called once for each `open` that returned, however the run ended."""
