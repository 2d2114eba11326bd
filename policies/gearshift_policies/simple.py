"""Policies that look at no forecast: baselines, and a way to make routing predictable."""

from gearshift import Cascade, Decision, Route, RouteContext, Single
from gearshift_policies.candidates import distinct_tiers


class Fixed:
    """The policy `fixed`: one route for every step, and no second try."""

    def __init__(self, route: Route | str = "standard") -> None:
        self._decision = Decision(route, "the policy always takes this route")

    def route(self, context: RouteContext) -> Decision:
        """The one route, whatever the step."""
        return self._decision


class Escalating:
    """The policy `cascade`: the fast model, then the standard one if its answer is not accepted."""

    def route(self, context: RouteContext) -> Decision:
        """A cascade of the tiers; or where `Limits.routes` forbids that, the next tier alone."""
        tiers = distinct_tiers(context)
        if len(tiers) > 1 and "cascade" in context.limits.routes:
            return Decision(Cascade(*tiers), "the policy starts fast and escalates")
        return Decision(Single(tiers[min(context.attempt, len(tiers) - 1)]), "the policy takes each tier in turn")
