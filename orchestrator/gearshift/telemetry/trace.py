"""The record of one run, and what can be worked out from it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from os import PathLike

from gearshift._util.validation import require_choice, require_number
from gearshift.telemetry.cost import Cost
from gearshift.telemetry.graph import Graph, Segment
from gearshift.telemetry.spans import Span
from gearshift.telemetry.timing import Timing
from gearshift.telemetry.tokens import sequential_tokens
from gearshift.telemetry.trace_file import read_trace, write_trace


@dataclass(frozen=True, repr=False)
class Trace:
    """Every span of a run, in order of starting. The first is the run itself, and those of nested runs come last."""

    run_id: str
    spans: list[Span]
    started_at: float = 0.0
    """When the run began, in seconds since the Unix epoch."""

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Trace:
        """The trace in a file that `save` wrote. Raises `StorageError`, naming the cause, if it cannot be read."""
        return cls(*read_trace(path))

    def save(self, path: str | PathLike[str], *, content: bool = False) -> None:
        """Write it as versioned JSON. Prompts and outputs are left out unless `content` is set."""
        write_trace(path, self.run_id, self.spans, self.started_at, content=content)

    @cached_property
    def timing(self) -> Timing:
        """Where the wall time went."""
        return Timing.of(self.spans, self.spans[0].end)

    @cached_property
    def cost(self) -> Cost:
        """What its model calls cost."""
        return Cost.of(self.spans)

    @cached_property
    def critical_path(self) -> list[Segment]:
        """The chain of calls and waits that set the wall time. Its segments sum to it."""
        return self._graph.critical_path()

    def what_if(
        self, *, inference: float = 1, tools: float = 1, model: str | None = None, tool: str | None = None
    ) -> float:
        """The wall seconds, had inference or tools been so many times faster and the run done the same things.

        Args:
            inference: The speed-up of model calls.
            tools: The speed-up of tool calls and checks.
            model: Speed up only this model, named by its id or tier.
            tool: Speed up only this tool or check.
        """
        require_number("inference", inference, low=1e-6)
        require_number("tools", tools, low=1e-6)
        if model is not None:
            tiers = (span.attributes.get("tier", span.name) for span in self.spans if span.kind == "model")
            require_choice("model", model, dict.fromkeys([*self.timing.by_model, *tiers]))
        if tool is not None:
            require_choice("tool", tool, self.timing.by_tool)

        def speed(span: Span) -> float:
            if _ended_by_timer(span):
                return 1
            if span.kind == "model":
                return inference if model in (None, span.name, span.attributes.get("tier")) else 1
            return tools if span.kind != "wait" and tool in (None, span.name) else 1

        return self._graph.replay(speed)

    @property
    def total_tokens(self) -> int:
        """The output tokens of every model call, which is what compute and cost follow."""
        return self.cost.output_tokens

    @property
    def sequential_tokens(self) -> int:
        """The output tokens along the longest chain of calls, which is what latency follows."""
        return sequential_tokens(self.spans)

    @property
    def saved_seconds(self) -> float:
        """The wait for tools that lookahead saved, added up over attempts."""
        return float(sum(span.attributes.get("saved", 0.0) for span in self.spans if span.kind == "attempt"))

    @cached_property
    def _graph(self) -> Graph:
        return Graph(self.spans)

    def __getstate__(self) -> dict[str, object]:
        return {"run_id": self.run_id, "spans": self.spans, "started_at": self.started_at}

    def __repr__(self) -> str:
        return f"Trace(run_id={self.run_id!r}, {len(self.spans)} spans)"


def _ended_by_timer(span: Span) -> bool:
    """A call that timed out, or stalled until a hedge overtook it, would have taken as long at any speed."""
    attributes = span.attributes
    return bool(attributes.get("timed_out") or attributes.get("lost") or attributes.get("fault") == "timeout")
