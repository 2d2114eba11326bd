"""What a run's model calls cost."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from gearshift.telemetry.spans import Span


@dataclass(frozen=True, slots=True)
class Cost:
    """The total over every model call, failed and cancelled ones too."""

    usd: float | None
    """None when a price is unknown."""
    calls: int
    input_tokens: int
    output_tokens: int
    estimated: bool
    """Whether some token counts are ours, because the provider sent none."""

    @classmethod
    def of(cls, spans: Iterable[Span]) -> Cost:
        """The cost of the model calls among these spans."""
        calls = [span for span in spans if span.kind == "model"]
        usages = [span.usage for span in calls if span.usage]
        return cls(
            usd=None if any(span.usd is None for span in calls) else _total(span.usd or 0.0 for span in calls),
            calls=len(calls),
            input_tokens=sum(usage.input for usage in usages),
            output_tokens=sum(usage.output for usage in usages),
            estimated=any(usage.estimated for usage in usages),
        )

    def __add__(self, other: Cost) -> Cost:
        return Cost(
            usd=None if self.usd is None or other.usd is None else _total([self.usd, other.usd]),
            calls=self.calls + other.calls,
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            estimated=self.estimated or other.estimated,
        )

    def __str__(self) -> str:
        usd = "price unknown" if self.usd is None else f"${self.usd:.4f}"
        tokens = f"{'about ' if self.estimated else ''}{self.input_tokens:,} tokens in and {self.output_tokens:,} out"
        return f"{usd}, {self.calls} model call{'' if self.calls == 1 else 's'}, {tokens}"


def _total(amounts: Iterable[float]) -> float:
    """Rounded far below any price, so that the order of adding does not show."""
    return round(sum(amounts, 0.0), 12)
