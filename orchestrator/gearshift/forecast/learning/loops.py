"""How long tool loops run, and how their prompts grow."""

from __future__ import annotations

import math
from dataclasses import dataclass

from gearshift.forecast.learning.estimates import Average, LogNormal
from gearshift.forecast.learning.stored import stored_as

KNOWN_AFTER = 3


@stored_as("turns growth reply tool_seconds count")
@dataclass(slots=True)
class LoopModel:
    """The attempts that have been made with one set of tools."""

    turns: LogNormal
    growth: LogNormal
    """The tokens that each turn adds to the prompt."""
    reply: LogNormal
    """The tokens that the model writes in a turn."""
    tool_seconds: Average
    """In a turn."""
    count: int = 0

    @classmethod
    def like(cls, first: LoopSample) -> LoopModel:
        def around(value: float) -> LogNormal:
            return LogNormal(math.log(max(value, 1)), 0.1)

        return cls(around(first.turns), around(first.growth), around(first.reply), Average(first.tool_seconds))

    def observe(self, loop: LoopSample) -> None:
        self.turns.observe(loop.turns, at_least=loop.cut)
        if loop.turns > 1:
            self.growth.observe(max(loop.growth, 1))
        self.reply.observe(max(loop.reply, 1))
        self.tool_seconds.observe(loop.tool_seconds)
        self.count += not loop.cut


@stored_as("turns growth reply tool_seconds cut")
@dataclass(frozen=True, slots=True)
class LoopSample:
    """One attempt with tools. All but `turns` are means over its turns."""

    turns: int
    growth: float
    reply: float
    tool_seconds: float
    cut: bool
    """It was stopped, and so might have gone on."""
