"""The journal of an agent that is another's tool, kept among the facts of the run that calls it."""

from __future__ import annotations

from collections.abc import Mapping

from gearshift.journal.log import JournalLog


class NestedJournal:
    """A `Journal` of one run. Whoever holds the outer run holds this one too."""

    def __init__(self, log: JournalLog, call_id: str) -> None:
        self._log = log
        self._prefix = f"nested {call_id} "

    async def open(self, run_id: str) -> Mapping[str, str]:
        facts, prefix = self._log.facts, self._prefix
        return {key.removeprefix(prefix): entry for key, entry in facts.items() if key.startswith(prefix)}

    async def append(self, run_id: str, key: str, entry: str) -> None:
        self._log.note(self._prefix + key, entry)
        await self._log.flush()

    async def close(self, run_id: str) -> None:
        pass
