"""Caps on tool results, and the means for a model to fetch what was left out."""

from __future__ import annotations

from collections.abc import Sequence

from gearshift._util.validation import unknown
from gearshift.errors import ToolError


def shares(sizes: Sequence[int], each: int, total: int) -> list[int]:
    """How many characters each result of a turn may take. Room that short ones leave goes to the long ones."""
    rooms = [0] * len(sizes)
    for done, index in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        rooms[index] = min(sizes[index], each, total // (len(sizes) - done))
        total -= rooms[index]
    return rooms


class LongOutputs:
    """The whole text of the results that were too long to show."""

    def __init__(self, page: int) -> None:
        self.kept: dict[str, str] = {}
        self._page = page

    def fit(self, call_id: str, text: str, room: int) -> str:
        if len(text) <= room:
            return text
        self.kept[call_id] = text
        half = room // 2
        gap = f'{len(text) - 2 * half:,} characters left out; read_output(call_id="{call_id}", start={half}) shows them'
        return f"{text[:half]}\n[... {gap} ...]\n{text[len(text) - half :]}"

    async def read_output(self, call_id: str, start: int = 0) -> str:
        """Read the part left out of a long result."""
        if call_id not in self.kept:
            raise ToolError(unknown("call_id", call_id, self.kept))
        text, start = self.kept[call_id], max(0, start)
        end = start + self._page
        return (
            f"{text[start:end]}\n[... go on with start={end} ...]" if end < len(text) else text[start:] or "[the end]"
        )
