"""Journals a round of drafts: which were heard, in what order, and which was chosen."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gearshift.journal.checkpoints import JournalCheckpoints
    from gearshift.strategies.drafts import Draft


class DraftOrder:
    """Drafts are known by the order in which they were started."""

    def __init__(self, replay: JournalCheckpoints) -> None:
        self._log = replay.log
        self._key = replay.keys.take("drafts")
        with self._log.reading():
            self._order, self._chosen = self._log.facts.get(self._key, (None, None))
        self._ended = False

    def order(self, drafts: Sequence[Draft]) -> list[Draft] | None:
        """The drafts to be heard, if the round has ended before."""
        return None if self._order is None else [drafts[number] for number in self._order if number < len(drafts)]

    def cut_off(self, number: int) -> bool:
        """Whether the round ended without this draft, so that nothing is to be spent on it again."""
        return self._order is not None and number not in self._order

    def end(self, drafts: Sequence[Draft], heard: Sequence[Draft], chosen: Draft | None) -> Draft | None:
        if chosen and self._chosen is not None and self._chosen < len(drafts):
            chosen = drafts[self._chosen]
        if not self._ended:
            self._ended = True
            ending = [list(map(drafts.index, heard)), drafts.index(chosen) if chosen else None]
            self._log.note(self._key, ending, "fact" if chosen else "tentative")
        return chosen
