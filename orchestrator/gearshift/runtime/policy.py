"""A policy of any accepted form, which is blamed by name when it goes wrong."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gearshift._util import registry, threads
from gearshift.errors import ConfigError, PolicyError
from gearshift.telemetry.log import warn
from gearshift.types.policy import Decision, Outcome, Policy, PolicyFunction, RouteContext, TurnContext
from gearshift.types.routes import Route, Single


class LoadedPolicy:
    def __init__(self, policy: Policy | PolicyFunction | str) -> None:
        found: Any = registry.create("policy", policy) if isinstance(policy, str) else policy
        self.name = policy if isinstance(policy, str) else getattr(found, "__name__", type(found).__name__)
        self._route = getattr(found, "route", found)
        self._observe = getattr(found, "observe", None)
        self._route_turn: Any = getattr(found, "route_turn", None)
        self.routes_turns = self._route_turn is not None
        if isinstance(found, type) or not callable(self._route):
            raise ConfigError(f"{self.name!r} is not a policy. Give a function, or an instance with a route method.")
        if self._observe and threads.is_async(self._observe):
            raise ConfigError(f"The observe method of policy {self.name!r} is async. Make it a plain method.")

    async def decide(self, context: RouteContext, vet: Callable[[Route | str], Route]) -> Decision:
        try:
            choice = await threads.settle(self._route(context))
        except Exception as error:
            raise PolicyError(f"Policy {self.name!r} raised {type(error).__name__}: {error}") from error
        try:
            decision = choice if isinstance(choice, Decision) else Decision(choice, f"chosen by policy {self.name}")
            vet(decision.route)
            if decision.probe is not None:
                vet(Single(decision.probe))
        except ConfigError as error:
            raise PolicyError(f"Policy {self.name!r} chose a route that cannot run. {error}") from None
        return decision

    async def tier_of_turn(self, context: TurnContext, vet: Callable[[Route | str], Route]) -> str | None:
        try:
            tier: str | None = await threads.settle(self._route_turn(context))
        except Exception as error:
            raise PolicyError(f"Policy {self.name!r} raised {type(error).__name__} in route_turn: {error}") from error
        try:
            if tier is not None:
                vet(Single(tier))
        except ConfigError as error:
            raise PolicyError(f"The route_turn of policy {self.name!r} must return a tier or None. {error}") from None
        return tier

    def observe(self, outcome: Outcome) -> None:
        try:
            if self._observe:
                self._observe(outcome)
        except Exception as error:
            warn("policy.raised", error, name=self.name)  # the answer has been paid for, and is no worse
