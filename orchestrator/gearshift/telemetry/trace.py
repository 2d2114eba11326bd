"""The spans of one finished run."""

from dataclasses import dataclass

from gearshift.telemetry.spans import Span


@dataclass(frozen=True, slots=True, repr=False)
class Trace:
    """Every span of a run, in order of starting. The first is the run itself. It holds no prompts or outputs."""

    run_id: str
    spans: list[Span]

    def __repr__(self) -> str:
        return f"Trace(run_id={self.run_id!r}, {len(self.spans)} spans)"
