"""A routing decision, for a person to read."""

from __future__ import annotations

from rich.text import Text

from gearshift import Decision
from gearshift_adapters.terminal.console import cell, console, print_table

_FIGURES = ("seconds", "cost", "wrong", "late")


def print_decision(decision: Decision) -> None:
    """Print the chosen route above its alternatives, each with its forecast, and then the reason, on stdout."""
    out = console(stderr=False)
    rows = [_row(decision, "chosen", "bold"), *(_row(other, other.reason, "") for other in decision.alternatives)]
    print_table(out, rows, ("route", *_FIGURES, ""), right=_FIGURES)
    if decision.reason:
        out.line()
        out.print(cell(f"Why {decision.route}: {decision.reason}"))


def _row(decision: Decision, remark: str, style: str) -> list[Text]:
    figures = ["-"] * len(_FIGURES)
    if forecast := decision.forecast:
        usd = "unknown" if forecast.usd is None else f"${forecast.usd:.4f}"
        figures = [f"{forecast.seconds:.1f}", usd, f"{forecast.p_wrong:.1%}", f"{forecast.p_late:.1%}"]
    return [cell(text, style) for text in (str(decision.route), *figures, remark)]
