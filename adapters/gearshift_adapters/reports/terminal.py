"""A report in a terminal or a plain log."""

from __future__ import annotations

from rich.console import Console
from rich.text import Text

from gearshift_adapters.reports.figures import percent, seconds
from gearshift_adapters.reports.report import NO_CHANGE, RunReport
from gearshift_adapters.reports.tables import Table
from gearshift_adapters.reports.waterfall import Waterfall
from gearshift_adapters.terminal.console import cell, console, print_table

_PIPED_WIDTH, _WIDEST = 80, 140
_ROWS = 10
_BAR = 24
_COLOURS = {"inference": "blue", "tools": "yellow", "overlap": "green", "waiting": "magenta", "overhead": "dim"}


def print_report(report: RunReport) -> None:
    out = console(stderr=False)
    out.width = min(out.width, _WIDEST) if out.is_terminal else _PIPED_WIDTH
    out.print(cell(report.title, "bold"))
    print_table(out, ((cell(name, "dim"), fact) for name, fact in report.facts.items()))
    _heading(out, report.verdict)
    out.print(cell(report.grounds))

    _heading(out, "Where the time went")
    _print_split(out, report)
    if report.trace:
        _heading(out, "Timeline")
        for line in Waterfall(report.trace, out.width, ascii_only=out.options.ascii_only).lines():
            line.rstrip()
            out.print(line)
    for table in report.tables:
        _print_table(out, table)

    _heading(out, "What would save most")
    changes = [(f"{rank}.", f"{each.action}: {each.saving}.") for rank, each in enumerate(report.changes, 1)]
    print_table(out, changes or [(NO_CHANGE,)])


def _heading(out: Console, text: str) -> None:
    out.line()
    out.print(cell(text, "bold"))


def _print_split(out: Console, report: RunReport) -> None:
    glyph = "#" if out.options.ascii_only else "█"
    for part in report.split:
        bar = Text((glyph * round(part.share * _BAR)).ljust(_BAR), _COLOURS[part.name])
        figures = f"{part.name:<9} {seconds(part.seconds):>9} {percent(part.share):>5}  "
        out.print(Text.assemble(figures, bar, (f"  {part.meaning}", "dim")), no_wrap=True, overflow="crop")


def _print_table(out: Console, table: Table) -> None:
    _heading(out, table.title)
    print_table(out, table.rows[:_ROWS], table.headers, right=table.headers[1:])
    if len(table.rows) > _ROWS:
        out.print(cell(f"+ {len(table.rows) - _ROWS:,} more", "dim"))
