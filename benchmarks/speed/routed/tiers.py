"""The two scripted models. Speeds and errors are the router's priors, and prices are those of the long jobs."""

from typing import NamedTuple


class Tier(NamedTuple):
    first_token: float
    tokens_per_second: float
    error_rate: float
    price: tuple[float, float]
    """Dollars for a million tokens, in and out."""


TIERS = {"fast": Tier(0.3, 400, 0.25, (0.6, 3)), "standard": Tier(0.8, 80, 0.10, (3, 15))}
SAME_MODEL, TWO_MODELS = 0.8, 0.56
"""How the luck of two answers to one task is correlated."""
SAME_CALLS = 0.5
"""The share of turns in which the fast model's calls are the very ones that the standard model would write."""
