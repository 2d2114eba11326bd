"""The log of one run: its progress at INFO, and what went wrong as warnings."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from gearshift.telemetry.log import logger, warn
from gearshift.telemetry.spans import Span
from gearshift.telemetry.trace import Trace

_WITH_CAUSE = ("retry", "failover")
"""Notices whose text is a provider's error. That of the others may quote a model."""
_FAILURES = (*_WITH_CAUSE, "journal", "plan_abandoned", "member_missing", "distill_failed", "refiner_failed")


class RunLog:
    """A logger bound to one run's id. Without `causes` it leaves out providers' errors, which may quote a prompt."""

    def __init__(self, run_id: str, *, causes: bool) -> None:
        self._run_id = run_id
        self._causes = causes
        self._info = log.bind(run_id=run_id).info if (log := logger()) else None

    def write(self, event: str, step_id: str | None, *, failure: bool = False, **fields: Any) -> None:
        if failure:
            warn(event, run_id=self._run_id, step_id=step_id, **fields)
        elif self._info:
            self._info(event, step_id=step_id, **fields)

    def notice(self, kind: str, text: str, step_id: str | None) -> None:
        cause = {"reason": text} if self._causes and kind in _WITH_CAUSE else {}
        self.write("notice", step_id, failure=kind in _FAILURES, kind=kind, **cause)

    def span(self, span: Span) -> None:
        failure = span.status == "error" and span.kind == "model"
        if (failure or self._info) and span.kind != "run":
            more = {name: span.attributes[name] for name in ("fault",) if name in span.attributes}
            more |= {"usd": span.usd, "first_token": span.first_token} if span.kind == "model" else {}
            status = span.attributes.get("outcome", span.status)
            fields = {"name": span.name, "status": status, "seconds": span.seconds, **more}
            self.write(f"{span.kind}.finished", span.step_id, failure=failure, **fields)

    def finished(self, trace: Trace) -> None:
        """The last line. It is read from the trace, so that exporters are told the same."""
        whole = trace.spans[0]
        if (failure := whole.status == "error") or self._info:
            time = {part: round(seconds, 6) for part, seconds in asdict(trace.timing).items()}
            ending = {"status": whole.attributes["outcome"], "reason": whole.attributes.get("reason")}
            fields = {"name": whole.name, **ending, "usd": trace.cost.usd, "seconds": time.pop("wall"), **time}
            self.write("run.finished", None, failure=failure, **fields)
