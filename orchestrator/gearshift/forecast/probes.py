"""The allowance for calls that are made only to measure a model."""

from __future__ import annotations

from dataclasses import dataclass

_MARGIN = 3
"""How many times its forecast a probe is taken to cost until it has ended."""


@dataclass(slots=True)
class ProbeAllowance:
    """What all an orchestrator's calls have cost, and its probes among them. Without prices, calls are counted."""

    usd: float = 0.0
    calls: int = 0
    probe_usd: float = 0.0
    probe_calls: int = 0

    def earn(self, usd: float | None) -> None:
        self.usd += usd or 0.0
        self.calls += 1

    def reserve(self, usd: float | None, share: float) -> float | None:
        """What is set aside for a probe with that forecast cost, or None if probes would pass their share."""
        held = _MARGIN * usd if usd and self.usd else 0.0
        spent, earned = (self.probe_usd + held, self.usd) if held else (self.probe_calls + 1, self.calls)
        if spent >= share * earned:
            return None
        self.probe_usd += held
        self.probe_calls += 1
        return held

    def settle(self, held: float, usd: float | None) -> None:
        self.probe_usd += (usd or 0.0) - held
