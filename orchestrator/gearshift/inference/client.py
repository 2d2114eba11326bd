"""The one way in which a run calls models."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import get_args

from gearshift._util.validation import require_choice
from gearshift.errors import ConfigError, ModelError
from gearshift.inference.histories import Histories
from gearshift.inference.window import complete_in_window
from gearshift.models.call import Completion, Listener, ModelCall
from gearshift.models.endpoints import Endpoint
from gearshift.models.health import Target
from gearshift.models.pool import ModelPool
from gearshift.models.traffic import Traffic
from gearshift.runtime.run import Run
from gearshift.telemetry.spans import current_step
from gearshift.types.model import TIERS, Lane
from gearshift.types.per_run import key_for
from gearshift.types.routes import Single

_FLEX_SECONDS = 1_200
"""The time that a run must have left to take the flex lane, whose queue may last 15 minutes."""


class ModelClient:
    """A run's access to models: its endpoints and lanes, their health, its retries and its money."""

    def __init__(self, run: Run, pool: ModelPool, traffic: Traffic) -> None:
        allow, bulk = run.request.allow, run.request.bulk
        self.run = run
        self.pool = pool
        self.stats = run.config.stats
        self.limiters = traffic.limiters
        self.health = traffic.health
        self.keys: dict[Endpoint, str] = {}
        """The run's own, for the models whose `api_key` is a function, once `read_keys` has asked."""
        self.spend, self.priority = run.spend, run.priority
        self.allowed = {each for each in pool.endpoints if allow is None or allow(each.model)}
        self.retries = (run.limits.attempts - 1) * len(self.allowed)
        """Retries that the run may still make: all of one call's, and one more for each call."""
        self.histories = Histories()
        self._bulk = bulk
        self._traffic = traffic
        self._require_usable_models()

    async def read_keys(self) -> None:
        """Ask each key function once. A model that it has no key for is left out of the run."""
        given: dict[int, str | None] = {}
        for endpoint in self.pool.endpoints:
            if callable(function := endpoint.model.api_key) and endpoint in self.allowed:
                if id(function) not in given:
                    given[id(function)] = await key_for(function, self.run.context("", "key"), endpoint.model.id)
                if key := given[id(function)]:
                    self.keys[endpoint] = key
                else:
                    self.allowed.remove(endpoint)
        if self.keys:
            self.limiters, self.health = self._traffic.under(self.keys, self.run.now())
        if given and not self.endpoints("standard"):
            raise ModelError("This run has no key: the api_key function of every model gave none.", fault="auth")

    async def complete(self, call: ModelCall) -> Completion:
        """Raises `ModelError` when no allowed model could answer, and `OverBudget` when the money ran out."""
        if (hook := self.run.hooks.model_call) is None:
            return await complete_in_window(self, call)
        listener = call._listener
        streaming, streamed = False, ""

        async def send(changed: ModelCall) -> Completion:
            nonlocal streaming, streamed
            require_choice("tier", changed.tier, [*TIERS, *self.run.config.specialists])
            if changed.lane is not None:
                require_choice("lane", changed.lane, get_args(Lane))
            if changed.stream and streaming:  # a hook is asking again
                listener.failed()
            streaming, steered = streaming or changed.stream, changed.tier != call.tier
            changed = replace(
                changed, _listener=listener if changed.stream else Listener(), _prefer=None if steered else call._prefer
            )
            completion = await complete_in_window(self, changed)
            streamed = completion.text if changed.stream else streamed
            return replace(completion, _origin="steered") if steered else completion

        context = call._scope.context("") if call._scope else self.run.context(current_step() or "")
        first = self.endpoints(call.tier, call._prefer)[0]
        completion = await hook(replace(call, messages=tuple(call.messages), context=context, _endpoint=first), send)
        if completion.text != streamed and not (streaming and listener.failed()):
            listener.text(completion.text)
        if completion._endpoint not in self.allowed:  # it was made up, or kept from a run with other models
            calls = [replace(each, opaque={}) for each in completion.calls]
            return replace(completion, calls=calls, opaque={}, _endpoint=first)
        return completion

    def endpoints(self, tier: str, prefer: Endpoint | None = None) -> list[Endpoint]:
        """The allowed endpoints in the order to try them."""
        allowed = [each for each in self.pool.with_fallbacks(tier) if each in self.allowed and each is not prefer]
        if self._bulk:  # throughput matters more than preference, so a full model spills over to the tier's next
            own = self.pool.own(tier)
            allowed.sort(key=lambda each: self.limiters.of(each).backlog if each in own else math.inf)
        return [prefer, *allowed] if prefer else allowed

    def serving(self, route: Single) -> Endpoint | None:
        """The endpoint that a route's `index` names, unless that is simply the tier's first."""
        own = [each for each in self.pool.own(route.tier) if each in self.allowed] if route.index else ()
        return own[route.index % len(own)] if own else None

    def has_room_to_spare(self, endpoint: Endpoint) -> bool:
        """Whether a call that is not needed could hold up none that is, for want of money or of a place."""
        limiter, model = self.limiters.of(endpoint), endpoint.model
        crowded = 2 * (limiter.busy + 1) > limiter.places or model.requests_per_minute or model.tokens_per_minute
        cooling = self.health[Target(endpoint, endpoint.lane)].cool_down.until > self.run.now()
        return not (crowded or cooling or self.spend.left < math.inf)

    def lane(self, endpoint: Endpoint) -> Lane:
        """The lane that this run asks for, unless its route names one."""
        patient = self._bulk and self._bulk.flex and self.run.seconds_left() >= _FLEX_SECONDS
        return (
            "flex" if patient and endpoint.lane == "standard" and "flex" in endpoint.profile.prices else endpoint.lane
        )

    def _require_usable_models(self) -> None:
        if not self.endpoints("standard"):
            names = ", ".join(endpoint.model.id for endpoint in self.pool.endpoints)
            raise ConfigError(f"allow rules out the models of every tier ({names}). Let at least one through.")
        if self.spend.left < math.inf:
            for endpoint in self.pool.endpoints:
                if endpoint in self.allowed and endpoint.price() is None:
                    raise ConfigError(
                        f"A usd budget needs the price of {endpoint.model.id}, which is unknown. Give it in dollars "
                        f"per million tokens: Model({endpoint.model.id!r}, price=(usd_in, usd_out))."
                    )
