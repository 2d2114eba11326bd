"""What a report says about one run, or about many."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from gearshift import Trace
from gearshift_adapters.reports import tables
from gearshift_adapters.reports.advice import Suggestion, best_changes, verdict
from gearshift_adapters.reports.figures import count, dollars, label, number, outcome, percent, seconds, total_usd
from gearshift_adapters.reports.routing import RoutingRow, decisions
from gearshift_adapters.terminal.summary import PARTS

NO_CHANGE = "No single change would save 2% of the time."
_MEANINGS = (
    "only models busy",
    "only tools or checks busy",
    "both busy",
    "queues, back-off, approval",
    "the rest",
)


@dataclass(frozen=True, slots=True)
class TimeShare:
    """One of the five parts of the wall time."""

    name: str
    meaning: str
    seconds: float
    share: float


@dataclass(frozen=True, slots=True)
class RunReport:
    """All that a report says, ready for a terminal or a page to draw."""

    title: str
    verdict: str
    grounds: str
    facts: dict[str, str]
    split: list[TimeShare]
    tables: list[tables.Table]
    decisions: list[RoutingRow]
    changes: list[Suggestion]
    trace: Trace | None
    """The run, when there is only one."""

    @classmethod
    def of(cls, files: Mapping[str, Trace]) -> RunReport:
        traces = list(files.values())
        only = traces[0] if len(traces) == 1 else None
        by_run = [decisions(trace) for trace in traces]
        routed = [each for run in by_run for each in run]
        common = [tables.models(traces), tables.tools(traces), tables.waste(traces)]
        if only:
            title, facts = f"Run {label(only.run_id, 40)}", dict(_one_run(only))
            listed = [tables.steps(only), *common]
        else:
            title, facts = count(len(traces), "run"), dict(_many_runs(traces, by_run))
            listed = [tables.percentiles(traces), tables.routes(routed), *common, tables.slowest(files)]
        answer, grounds = verdict(traces)
        return cls(
            title=title,
            verdict=answer,
            grounds=grounds,
            facts=facts | dict(_work(traces)),
            split=_split(traces),
            tables=[table for table in (*listed, tables.what_if(traces)) if table.rows],
            decisions=routed,
            changes=best_changes(traces),
            trace=only,
        )


def _one_run(trace: Trace) -> Iterator[tuple[str, str]]:
    yield "status", outcome(trace.spans[0]) + _started(trace)
    deadline = _deadline(trace)
    yield "wall time", seconds(trace.timing.wall) + (f", against a deadline of {seconds(deadline)}" if deadline else "")


def _many_runs(traces: Sequence[Trace], routed: Sequence[Sequence[RoutingRow]]) -> Iterator[tuple[str, str]]:
    statuses = Counter(outcome(trace.spans[0]) for trace in traces)
    yield "status", ", ".join(f"{runs:,} {status}" for status, runs in statuses.most_common(8))

    timed = [trace for trace in traces if _deadline(trace)]
    hits = sum(outcome(trace.spans[0]) == "deadline" for trace in timed)
    late = f"{hits:,} of {count(len(timed), 'run')} with a deadline ran out of time ({percent(hits, len(timed))})"
    yield "deadline hits", late if timed else "no run had a deadline"

    if steps := sum(len({each.span.parent for each in run}) for run in routed):
        escalated = sum(len({each.span.parent for each in run if each.escalated}) for run in routed)
        yield "escalations", f"{escalated:,} of {count(steps, 'routed step')} ({percent(escalated, steps)})"

    tools = sum(trace.timing.tools + trace.timing.overlap for trace in traces)
    inference = sum(trace.timing.inference + trace.timing.overlap for trace in traces)
    yield "tools to inference", f"{percent(tools, tools + inference)} to {percent(inference, tools + inference)}"


def _work(traces: Sequence[Trace]) -> Iterator[tuple[str, str]]:
    busy, wall = sum(t.timing.work.busy for t in traces), sum(t.timing.wall for t in traces)
    yield "parallelism", f"{busy / (wall or 1):.2f} ({seconds(busy)} busy in {seconds(wall)})"
    usd, calls = total_usd(trace.cost.usd for trace in traces), sum(trace.cost.calls for trace in traces)
    yield "cost", f"{dollars(usd)} for {count(calls, 'model call')}"
    attempts = [span for trace in traces for span in trace.spans if span.kind == "attempt"]
    endings = Counter(map(outcome, attempts))
    for name, ending in (("hand-overs", "handed on"), ("hand-offs", "handed off")):
        if endings[ending]:
            yield name, f"{endings[ending]:,}"
    if shifts := sum(number(span.attributes.get("shifts")) or 0 for span in attempts):
        yield "turns moved to another tier", f"{shifts:,.0f}"
    if saved := sum(number(span.attributes.get("saved")) or 0 for span in attempts):
        yield "saved by lookahead", seconds(saved)


def _split(traces: Sequence[Trace]) -> list[TimeShare]:
    totals = [sum(getattr(trace.timing, name) for trace in traces) for name in PARTS]
    return [
        TimeShare(name, meaning, total, number(total / (sum(totals) or 1)) or 0.0)
        for name, meaning, total in zip(PARTS, _MEANINGS, totals, strict=True)
    ]


def _deadline(trace: Trace) -> float | None:
    return number(trace.spans[0].attributes.get("budget_seconds"))


def _started(trace: Trace) -> str:
    try:
        return f", started {datetime.fromtimestamp(trace.started_at):%Y-%m-%d %H:%M:%S}" if trace.started_at else ""
    except (OverflowError, OSError, ValueError):
        return ""
