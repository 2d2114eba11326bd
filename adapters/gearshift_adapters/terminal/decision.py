"""A routing decision, for a person to read."""

from __future__ import annotations

from rich.text import Text

from gearshift import Decision
from gearshift_adapters.terminal.console import cell, console, print_table

_FIGURES = {"seconds": {"time", "turns"}, "cost": {"time", "turns"}, "wrong": {"error"}, "late": {"time", "turns"}}
"""The columns, each with the assumptions that it rests on."""


def print_decision(decision: Decision) -> None:
    """Print the chosen route above its alternatives, each with its forecast, and then the reason, on stdout."""
    out = console(stderr=False)
    rows = [_row(decision, "chosen", "bold"), *(_row(other, other.reason, "") for other in decision.alternatives)]
    print_table(out, rows, ("route", *_FIGURES, ""), right=tuple(_FIGURES))
    out.line()
    if any(each.forecast and each.forecast.assumed for each in (decision, *decision.alternatives)):
        out.print(cell("~ marks an assumption: too little has been measured yet."))
    if decision.reason:
        out.print(cell(f"Why {decision.route}: {decision.reason}"))


def _row(decision: Decision, remark: str, style: str) -> list[Text]:
    figures = ["-"] * len(_FIGURES)
    if forecast := decision.forecast:
        usd = "unknown" if forecast.usd is None else f"${forecast.usd:.4f}"
        figures = [f"{forecast.seconds:.1f}", usd, f"{forecast.p_wrong:.1%}", f"{forecast.p_late:.1%}"]
        marks = ("" if rests_on.isdisjoint(forecast.assumed) else "~" for rests_on in _FIGURES.values())
        figures = [text if text == "unknown" else mark + text for mark, text in zip(marks, figures, strict=True)]
    return [cell(text, style) for text in (str(decision.route), *figures, remark)]
