"""What is believed of a model, and of its lanes, before any call."""

from __future__ import annotations

from gearshift.models.endpoints import Endpoint
from gearshift.models.pool import ModelPool
from gearshift.types.model import Lane, Prior

_PRIORS = {"standard": (0.8, 80.0, 0.10), "fast": (0.3, 400.0, 0.25), "planner": (2.0, 50.0, 0.07)}
"""First-token seconds, tokens a second and error rate. A model in several tiers takes the first of them here."""
_SPEEDS: dict[Lane, tuple[float, float]] = {"standard": (1, 1), "priority": (1, 2), "flex": (50, 1)}
"""First-token time and token rate, over the standard lane's."""


def prior_of(endpoint: Endpoint, pool: ModelPool) -> tuple[float, float, float]:
    """The user's word, else the backend's, else the tier's. A specialist's own model counts as fast.

    The user speaks of the model's usual lane, and the others of the standard one.
    """
    tier = next((tier for tier in _PRIORS if endpoint in pool.own(tier)), "fast")
    first_token, rate, error_rate = _overridden(_PRIORS[tier], endpoint.profile.prior)
    return _overridden((*on_lane(first_token, rate, "standard", endpoint.lane), error_rate), endpoint.model.prior)


def on_lane(first_token: float, tokens_per_second: float, source: Lane, lane: Lane) -> tuple[float, float]:
    """The speeds to expect on `lane`, from those on `source`."""
    (start_before, rate_before), (start, rate) = _SPEEDS[source], _SPEEDS[lane]
    return first_token * start / start_before, tokens_per_second * rate / rate_before


def _overridden(belief: tuple[float, float, float], prior: Prior | None) -> tuple[float, float, float]:
    stated = (prior.first_token, prior.tokens_per_second, prior.error_rate) if prior else belief
    first_token, rate, error_rate = (old if new is None else new for old, new in zip(belief, stated, strict=True))
    return first_token, rate, error_rate
