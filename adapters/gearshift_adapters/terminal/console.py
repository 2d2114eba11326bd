"""The rich consoles and tables that everything is drawn with."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from gearshift_adapters.terminal.text import one_line

_LOG_WIDTH = 1_000


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Rich would exit the process here, past the clean-up of whoever is printing."""
        raise BrokenPipeError


def console(*, stderr: bool = True) -> Console:
    """A console that reads no markup in what it prints, and wraps lines only on a terminal."""
    made = _Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not made.is_terminal:
        made.width = _LOG_WIDTH
    return made


def cell(text: str, style: str = "", *, limit: int | None = None) -> Text:
    """Untrusted text as one styled line."""
    return Text(one_line(text, limit), style)


def status_style(status: str) -> str:
    return {"ok": "green", "skipped": "yellow", "cancelled": "yellow", "paused": "yellow"}.get(status, "red")


def print_table(
    out: Console, rows: Iterable[Sequence[str | Text]], headers: Sequence[str] = (), *, right: Sequence[str] = ()
) -> None:
    """Aligned columns with no borders. Those named in `right` are aligned to the right."""
    columns = (Column(name, justify="right" if name in right else "left", overflow="fold") for name in headers)
    table = Table(*columns, box=None, show_header=bool(headers), header_style="dim", pad_edge=False)
    for row in rows:
        table.add_row(*(cell(each) if isinstance(each, str) else each for each in row))
    for segments in out.render_lines(table, pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        out.print(line, soft_wrap=True)
