"""A run's money."""

from __future__ import annotations

import math

from gearshift.inference.backend import Price


class OverBudget(Exception):
    """What is left of the `usd` budget cannot pay for a call."""


class Wallet:
    """What a run has spent against its cap. A run started inside a tool spends from its parent's too."""

    def __init__(self, cap: float | None, parent: Wallet | None = None) -> None:
        self._cap = math.inf if cap is None else cap
        self._parent = parent
        self._spent = 0.0

    @property
    def left(self) -> float:
        return max(0.0, min(self._cap - self._spent, self._parent.left if self._parent else math.inf))

    def afford(self, price: Price | None, prompt_tokens: int) -> None:
        if price and price.input * prompt_tokens / 1e6 > self.left:
            raise OverBudget(f"The usd budget has ${self.left:.4f} left, too little for another call.")

    def spend(self, usd: float) -> None:
        self._spent += usd
        if self._parent:
            self._parent.spend(usd)
