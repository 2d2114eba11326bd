"""How long a request may take. Only content counts as progress, so keep-alives reset nothing."""

from __future__ import annotations

from dataclasses import dataclass

from gearshift.models.health import Target
from gearshift.types.budget import Limits

_FIRST_CONTENT, _SILENCE, _TOTAL = 600.0, 180.0, 3_600.0
_FLEX_QUEUE = 900.0
_SLOWEST_READING = 5.0
"""Tokens of prompt a second, on a processor of our own."""


@dataclass(frozen=True, slots=True)
class Timeouts:
    """The seconds that a request may take to its first content, between two pieces of it, and in all."""

    first_content: float
    silence: float
    total: float

    @classmethod
    def of(cls, limits: Limits, target: Target, prompt_tokens: int) -> Timeouts:
        """A stated limit is exact. The defaults grow by the wait that the flex lane or a shared host may add."""
        extra = _FLEX_QUEUE if target.lane == "flex" else 0.0
        if target.endpoint.profile.host:
            extra += _FIRST_CONTENT + prompt_tokens / _SLOWEST_READING
        return cls(
            limits.first_content or _FIRST_CONTENT + extra,
            limits.silence or _SILENCE + extra,
            limits.call_seconds or _TOTAL + extra,
        )

    def expiry(self, started: float, last_content: float | None) -> tuple[float, str]:
        """When the first of the clocks runs out if nothing more arrives, and what to say then."""
        if last_content is None:
            quiet = started + self.first_content, f"nothing came in {self.first_content:g} s (Limits.first_content)"
        else:
            quiet = last_content + self.silence, f"it fell silent for {self.silence:.3g} s (Limits.silence)"
        return min(quiet, (started + self.total, f"the reply took over {self.total:g} s (Limits.call_seconds)"))
