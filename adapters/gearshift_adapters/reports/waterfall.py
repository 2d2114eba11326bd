"""A run's spans against time, in a bounded number of lines however many there are."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rich.text import Text

from gearshift import Trace
from gearshift_adapters.reports.figures import outcome, seconds, went_badly
from gearshift_adapters.reports.outline import OutlineRow, outline

_SPANS = 40
_DEEPEST = 6
_FIGURE = 9


class _BarStyle(NamedTuple):
    glyph: str
    ascii: str
    style: str


_BARS = {
    "first token": _BarStyle("░", ":", "blue"),
    "model": _BarStyle("█", "#", "blue"),
    "tool": _BarStyle("═", "=", "yellow"),
    "wait": _BarStyle("·", ".", "magenta"),
    "group": _BarStyle("─", "-", "dim"),
}


class Waterfall:
    """A chart of the spans that are longest and most critical. Each span's other children share one line."""

    def __init__(self, trace: Trace, width: int, *, ascii_only: bool) -> None:
        self._root = outline(trace)
        self._wall = trace.timing.wall
        self._ascii = ascii_only
        self._names = max(12, width * 2 // 5)
        self._cells = max(12, width - self._names - _FIGURE - 3)
        # A parent weighs at least as much as its child and has a lower id, so it is shown whenever the child is.
        self._shown = set(heapq.nsmallest(_SPANS + 1, self._root.walk(), key=_rank))

    def lines(self) -> Iterator[Text]:
        yield Text(f"{'':{self._names + 3}}0{seconds(self._wall):>{self._cells - 1}}", "dim")
        yield from self._below(self._root)
        keys = {"first token": "first token", "model": "generation", "tool": "tool or check", "wait": "waiting"}
        legend = (Text.assemble(self._paint(kind), (f" {meaning}  ", "dim")) for kind, meaning in keys.items())
        yield Text.assemble("* ", ("critical path  ", "dim"), *legend)

    def _below(self, parent: OutlineRow) -> Iterator[Text]:
        for row in filter(self._shown.__contains__, parent.children):
            is_open = not self._shown.isdisjoint(row.children)
            bar = self._bar([row] if is_open else row.walk())
            yield self._line(row.name, outcome(row.span), row.depth, row.critical, bar, seconds(row.span.seconds))
            if is_open:
                yield from self._below(row)
        if rest := [row for row in parent.children if row not in self._shown]:
            bar = self._bar(below for row in rest for below in row.walk())
            yield self._line(f"+ {len(rest):,} more", "ok", parent.depth + 1, sum(r.critical for r in rest), bar, "")

    def _line(self, name: str, ending: str, depth: int, critical: float, bar: Text, figure: str) -> Text:
        indent = " " * (min(depth, _DEEPEST) - 1)
        note = Text("" if ending == "ok" else f" {ending}", "red" if went_badly(ending) else "dim")
        title = Text(name, "bold" if depth == 1 else "")
        room = max(6, self._names - len(indent) - note.cell_len)
        if title.cell_len > room:  # the end of a model's id says more than its provider does
            title.plain = f"..{name[2 - room :]}" if "/" in name else f"{name[: room - 2]}.."
        title = Text.assemble(indent, title, note)
        title.truncate(self._names, overflow="crop", pad=True)
        return Text.assemble("* " if critical else "  ", title, " ", bar, figure.rjust(_FIGURE))

    def _bar(self, rows: Iterable[OutlineRow]) -> Text:
        """Each cell shows what took most of its time. Even the shortest span touches a cell."""
        cells: list[dict[str, float]] = [{} for _ in range(self._cells)]
        for row in rows:
            for kind, *times in _stretches(row):
                start, end = (time / (self._wall or 1) * self._cells for time in times)
                first = min(int(start), self._cells - 1)
                for index in range(first, min(max(math.ceil(end), first + 1), self._cells)):
                    covered = -math.inf if kind == "group" else min(end, index + 1) - max(start, index)
                    cells[index][kind] = cells[index].get(kind, 0.0) + covered
        return Text.assemble(*(self._paint(max(cell, key=cell.__getitem__)) if cell else " " for cell in cells))

    def _paint(self, name: str) -> Text:
        bar = _BARS[name]
        return Text(bar.ascii if self._ascii else bar.glyph, bar.style)


def _rank(row: OutlineRow) -> tuple[float, int]:
    return -(row.span.seconds + row.critical), row.span.id


def _stretches(row: OutlineRow) -> Iterator[tuple[str, float, float]]:
    span = row.span
    if row.silent:
        yield "first token", span.start, span.start + row.silent
    if not row.silent or row.silent < span.seconds:
        yield row.activity or "group", span.start + row.silent, span.end
