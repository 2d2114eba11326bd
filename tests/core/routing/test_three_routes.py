"""With no check and no history, budget and risk alone choose the fast model, the standard one or the ensemble."""

import pytest

from gearshift import Budget, Ensemble, Orchestrator, Single
from gearshift.testing import ScriptedBackend

pytestmark = pytest.mark.looptime


@pytest.mark.parametrize("tiers", [("fast", "standard"), ("fast", "standard", "planner")])
@pytest.mark.parametrize(
    ("budget", "route", "first_model"),
    [
        (Budget(seconds=1.5), Single("fast"), "fast"),
        (None, Single("standard"), "standard"),
        (Budget(seconds=120, risk=0.02), Ensemble(), "standard"),
    ],
)
async def test_budget_and_risk_select_the_route(tiers, budget, route, first_model):
    backend = ScriptedBackend(then="Lima")
    agent = Orchestrator(**{tier: backend.model(tier) for tier in tiers})

    result = await agent.run("Which capital is driest?", budget=budget)

    assert (result.status, result.output) == ("ok", "Lima")
    assert result.steps[0].decision.route == route
    assert result.steps[0].decision.reason
    assert backend.requests[0].model.id == first_model
