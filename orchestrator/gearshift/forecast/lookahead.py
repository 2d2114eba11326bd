"""What guessing a tool loop's reads is worth, learned for each set of tools."""

from __future__ import annotations

from collections.abc import Iterator

from gearshift.forecast.learning.state import EffortObservation, LearnedState
from gearshift.models.endpoints import Endpoint

_HIT_SHARE = 0.5
"""The share of the wait for guessable reads that guesses are believed to save, until they have been tried."""


def lookahead_seconds(learned: LearnedState, toolset: str, guesser: Endpoint) -> float:
    """The seconds that guesses would take off a loop."""
    return learned.effort(f"guessable {toolset}", 0.0) * _hit_share(learned, f"hits {toolset} {guesser.name}")


def lookahead_lessons(
    learned: LearnedState, toolset: str, guesser: Endpoint, guessable: float, saved: float | None
) -> Iterator[EffortObservation]:
    """A loop without guesses lets a poor record fade, so that one is tried again in time."""
    if guessable or f"guessable {toolset}" in learned.efforts:
        yield EffortObservation(key=f"guessable {toolset}", value=guessable)
    key = f"hits {toolset} {guesser.name}"
    if guessable and saved is not None:
        yield EffortObservation(key=key, value=min(1.0, saved / guessable))
    elif guessable and key in learned.efforts:
        yield EffortObservation(key=key, value=min(_HIT_SHARE, learned.effort(key, 0.0) + 0.02))


def _hit_share(learned: LearnedState, key: str) -> float:
    seen = learned.efforts.get(key)
    return (seen.value * seen.weight + _HIT_SHARE / 4) / (seen.weight + 1 / 4) if seen else _HIT_SHARE
