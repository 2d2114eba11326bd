"""The spans of one finished run."""

from dataclasses import dataclass

from gearshift.telemetry.spans import Span
from gearshift.telemetry.tokens import sequential_tokens


@dataclass(frozen=True, slots=True, repr=False)
class Trace:
    """Every span of a run, in order of starting. The first is the run itself. It holds no prompts or outputs."""

    run_id: str
    spans: list[Span]

    @property
    def total_tokens(self) -> int:
        """The output tokens of every model call, which is what compute and cost follow."""
        return sum(span.usage.output for span in self.spans if span.usage)

    @property
    def sequential_tokens(self) -> int:
        """The output tokens along the longest chain of calls, which is what latency follows."""
        return sequential_tokens(self.spans)

    def __repr__(self) -> str:
        return f"Trace(run_id={self.run_id!r}, {len(self.spans)} spans)"
