"""The report's tables, as text that either a terminal or a page can lay out."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from gearshift import Trace
from gearshift_adapters.reports.advice import INSTANT
from gearshift_adapters.reports.figures import dollars, label, outcome, percent, seconds, total_usd
from gearshift_adapters.reports.routing import RoutingRow
from gearshift_adapters.terminal.summary import PARTS

T = TypeVar("T")

_CAUSES = {
    "race": "lost races",
    "probe": "probes",
    "guess": "unused guesses",
    "hedge": "hedged calls",
    "retry": "failed calls",
    "rejected": "rejected answers",
    "cancelled": "cancelled calls",
}


@dataclass(frozen=True, slots=True)
class Table:
    """A table whose first column names each row. The others hold figures. The rows that matter most come first."""

    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]


def steps(trace: Trace) -> Table:
    timings = sorted(trace.timing.by_step.items(), key=lambda item: -item[1].wall)
    rows = [[label(name), *(seconds(getattr(each, part)) for part in ("wall", *PARTS))] for name, each in timings]
    return Table("By step", ("step", "wall", *PARTS), rows)


def models(traces: Sequence[Trace]) -> Table:
    groups = _grouped((item for trace in traces for item in trace.timing.by_model.items()), lambda work: work.busy)
    figures = ("busy", "wall", "first_token", "generation")
    rows = [[label(name), f"{sum(w.calls for w in works):,}", *_sums(works, figures)] for name, works in groups]
    return Table("By model", ("model", "calls", "busy", "wall", "first token", "generation"), rows)


def tools(traces: Sequence[Trace]) -> Table:
    groups = _grouped((item for trace in traces for item in trace.timing.by_tool.items()), lambda work: work.busy)
    rows = [[label(name), f"{sum(w.calls for w in ws):,}", *_sums(ws, ("busy", "wall"))] for name, ws in groups]
    return Table("By tool and check", ("tool", "calls", "busy", "wall"), rows)


def waste(traces: Sequence[Trace]) -> Table:
    groups = _grouped((item for trace in traces for item in trace.timing.wasted.items()), lambda each: each.seconds)
    rows = [
        [
            _CAUSES.get(cause, cause),
            f"{sum(each.calls for each in wastes):,}",
            *_sums(wastes, ["seconds"]),
            dollars(total_usd(each.usd for each in wastes)),
        ]
        for cause, wastes in groups
    ]
    return Table("Thrown away", ("cause", "calls", "busy", "cost"), rows)


def what_if(traces: Sequence[Trace]) -> Table:
    speeds = {"as run": 1, "2x as fast": 2, "6x as fast": 6, "instant": INSTANT}

    def row(name: str, replay: Callable[[Trace, float], float]) -> list[str]:
        return [name, *(seconds(_mean(replay(trace, speed) for trace in traces)) for speed in speeds.values())]

    rows = [
        row("all models", lambda trace, speed: trace.what_if(inference=speed)),
        row("all tools", lambda trace, speed: trace.what_if(tools=speed)),
    ]
    return Table("What if", ("wall time" if len(traces) == 1 else "mean wall time", *speeds), rows)


def percentiles(traces: Sequence[Trace]) -> Table:
    """By nearest rank, so each figure is one that a run really had."""
    ranks = [math.ceil(len(traces) * rank / 100) - 1 for rank in (50, 95, 99, 100)]

    def row(name: str, values: Iterable[float], show: Callable[[float], str]) -> list[str]:
        ordered = sorted(values)
        return [name, *(show(ordered[rank]) for rank in ranks)]

    rows = [row(part, (getattr(trace.timing, part) for trace in traces), seconds) for part in ("wall", *PARTS)]
    if total_usd(trace.cost.usd for trace in traces) is not None:
        rows.append(row("cost", (trace.cost.usd or 0.0 for trace in traces), dollars))
    return Table("Per run", ("", "p50", "p95", "p99", "most"), rows)


def routes(decisions: Sequence[RoutingRow]) -> Table:
    rows = []
    for route, uses in _grouped(((each.route, each) for each in decisions), lambda _: 1):
        usd = total_usd(each.span.usd for each in uses)
        rows.append(
            [
                route,
                f"{len(uses):,}",
                percent(sum(each.outcome == "ok" for each in uses), len(uses)),
                percent(sum(each.escalated for each in uses), len(uses)),
                seconds(_mean(each.span.seconds for each in uses)),
                dollars(usd and usd / len(uses)),
                dollars(usd),
            ]
        )
    return Table("By route", ("route", "uses", "ok", "escalated", "mean time", "mean cost", "cost"), rows)


def slowest(traces: Mapping[str, Trace]) -> Table:
    ordered = sorted(traces.items(), key=lambda item: -item[1].timing.wall)[:5]
    rows = [[label(name, 4096), outcome(t.spans[0]), seconds(t.timing.wall)] for name, t in ordered]
    return Table("Slowest runs", ("trace", "status", "wall"), rows)


def _grouped(items: Iterable[tuple[str, T]], weight: Callable[[T], float]) -> list[tuple[str, list[T]]]:
    """The values of each name, the heaviest group first."""
    groups: dict[str, list[T]] = defaultdict(list)
    for name, value in items:
        groups[name].append(value)
    return sorted(groups.items(), key=lambda group: -sum(map(weight, group[1])))


def _sums(items: Sequence[object], figures: Iterable[str]) -> list[str]:
    return [seconds(sum(getattr(item, figure) for item in items)) for figure in figures]


def _mean(values: Iterable[float]) -> float:
    listed = list(values)
    return sum(listed) / len(listed)
