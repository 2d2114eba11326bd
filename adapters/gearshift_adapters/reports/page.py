"""A report as one HTML page that needs, and may load, nothing else."""

from __future__ import annotations

import base64
import hashlib
import json
from importlib.resources import files
from typing import Any

import jinja2

from gearshift import Trace
from gearshift_adapters.reports import figures, plan_graph
from gearshift_adapters.reports.figures import dollars, label, outcome, seconds, went_badly
from gearshift_adapters.reports.outline import OutlineRow, outline
from gearshift_adapters.reports.report import NO_CHANGE, RunReport
from gearshift_adapters.terminal.text import printable

_CONTENT = 20_000
_SHOWN_ATTRIBUTES = ("tier", "purpose", "lane", "fault", "tool", "model", "reason")


def render_page(report: RunReport) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {name: getattr(figures, name) for name in ("seconds", "dollars", "percent", "outcome")}
    style, script = _source("style.css"), _source("timeline.js")
    policy = f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; base-uri 'none'"
    run = outline(report.trace) if report.trace else None
    return environment.from_string(_source("page.html.jinja")).render(
        report=report,
        no_change=NO_CHANGE,
        style=style,
        script=script,
        policy=f"{policy}; form-action 'none'",
        timeline=report.trace and run and _timeline(report.trace, run),
        plan=run and plan_graph.PlanGraph.of(run),
        box={"width": plan_graph.WIDTH, "height": plan_graph.HEIGHT},
    )


def _source(name: str) -> str:
    return files(__package__).joinpath("web", name).read_text("utf-8")


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _timeline(trace: Trace, run: OutlineRow) -> dict[str, Any]:
    """What timeline.js draws."""
    return {
        "wall": trace.timing.wall,
        "rows": [_row(row) for row in run.walk()],
        "path": [[part.start, part.end, part.span.id] for part in trace.critical_path if part.span],
    }


def _row(row: OutlineRow) -> dict[str, Any]:
    span = row.span
    facts = {
        "start": seconds(span.start),
        "on the critical path": row.critical and seconds(row.critical),
        "first token": span.first_token is not None and seconds(span.first_token),
        "tokens": span.usage and f"{span.usage.input:,} in, {span.usage.output:,} out",
        "cost": span.usd is not None and dollars(span.usd),
        **{name: label(span.attributes.get(name), 600) for name in _SHOWN_ATTRIBUTES},
    }
    return {
        "id": span.id,
        "name": row.name,
        "kind": span.kind,
        "activity": row.activity or "group",
        "outcome": outcome(span),
        "bad": went_badly(outcome(span)),
        "depth": row.depth,
        "start": span.start,
        "end": span.end,
        "length": seconds(span.seconds),
        "silent": row.silent,
        "critical": row.critical > 0,
        "facts": [(name, fact) for name, fact in facts.items() if fact],
        "content": _content(span.content) if span.content else "",
    }


def _content(content: dict[str, Any]) -> str:
    try:
        text = json.dumps(content, indent=2, ensure_ascii=False, default=str)
    except RecursionError:
        return "The content nests too deeply to show."
    return printable(text if len(text) <= _CONTENT else f"{text[:_CONTENT]}\n... (the rest is in the trace file)")
