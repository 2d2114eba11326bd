"""What sets a run of a map apart from an interactive one."""

from collections.abc import Callable
from dataclasses import dataclass

from gearshift.inference.wallet import Wallet

FLEX_SECONDS = 1_200
"""The time that a run must have left to take the flex lane, whose queue may last 15 minutes."""


@dataclass(frozen=True, slots=True)
class Bulk:
    wallet: Wallet
    """The whole map's."""
    flex: bool
    started: Callable[[], None] = lambda: None
    """Called when the run's clock starts."""
