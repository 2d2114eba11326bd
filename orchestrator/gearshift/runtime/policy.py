"""A policy of any accepted form, which is blamed by name when it goes wrong."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gearshift._util import registry, threads
from gearshift.errors import ConfigError, PolicyError, Refuse
from gearshift.runtime.observers import ObserverCalls
from gearshift.types.policy import Decision, Outcome, PlanContext, Policy, PolicyFunction, RouteContext, TurnContext
from gearshift.types.result import Result
from gearshift.types.routes import Route, Single


class LoadedPolicy:
    """A policy's methods, whichever of them it has."""

    def __init__(self, policy: Policy | PolicyFunction | str) -> None:
        found: Any = registry.create("policy", policy) if isinstance(policy, str) else policy
        self.name = policy if isinstance(policy, str) else getattr(found, "__name__", type(found).__name__)
        self._route = getattr(found, "route", found)
        self._observe = getattr(found, "observe", None)
        self._route_turn: Any = getattr(found, "route_turn", None)
        self._route_plan: Any = getattr(found, "route_plan", None)
        self._observe_run = getattr(found, "observe_run", None)
        self.routes_turns, self.routes_plans = self._route_turn is not None, self._route_plan is not None
        self.hears_feedback = self._observe is not None and policy != "adaptive"
        """Whether a finished run's `deps` are worth keeping in memory. The default policy makes no use of them."""
        self.observes_async = self._observe is not None and threads.is_async(self._observe)
        self.observers = ObserverCalls(self.name)
        if isinstance(found, type) or not callable(self._route):
            raise ConfigError(f"{self.name!r} is not a policy. Give a function, or an instance with a route method.")

    async def decide(self, context: RouteContext, vet: Callable[[Route | str], Route]) -> Decision:
        """The policy's route for a step. `vet` raises if a route names a tier that does not exist."""
        choice = await self._ask(self._route, context)
        try:
            decision = choice if isinstance(choice, Decision) else Decision(choice, f"chosen by policy {self.name}")
            vet(decision.route)
            if decision.probe is not None:
                vet(Single(decision.probe))
        except ConfigError as error:
            raise PolicyError(f"Policy {self.name!r} chose a route that cannot run. {error}") from None
        return decision

    async def tier_of_turn(self, context: TurnContext, vet: Callable[[Route | str], Route]) -> str | None:
        return await self._tier("route_turn", self._route_turn, context, vet)

    async def tier_of_plan(self, context: PlanContext, vet: Callable[[Route | str], Route]) -> str | None:
        return await self._tier("route_plan", self._route_plan, context, vet)

    def observe(self, outcome: Outcome) -> None:
        self.observers.call(outcome.run_id, self._observe, outcome)

    def observe_run(self, result: Result[Any], deps: Any) -> None:
        self.observers.call(result.run_id, self._observe_run, result, deps)

    async def _tier(self, name: str, method: Any, context: object, vet: Callable[[Route | str], Route]) -> str | None:
        tier: str | None = await self._ask(method, context, f" in {name}")
        try:
            if tier is not None:
                vet(Single(tier))
        except ConfigError as error:
            raise PolicyError(f"The {name} of policy {self.name!r} must return a tier or None. {error}") from None
        return tier

    async def _ask(self, method: Any, context: object, where: str = "") -> Any:
        try:
            return await threads.settle(method(context))
        except Refuse:
            raise
        except Exception as error:
            raise PolicyError(f"Policy {self.name!r} raised {type(error).__name__}{where}: {error}") from error
