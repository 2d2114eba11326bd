"""The seam for routing policies: what one is told, and what it answers."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Protocol

from pydantic import Field

from gearshift.types.budget import Budget, Limits
from gearshift.types.messages import Message
from gearshift.types.model import Lane, Model
from gearshift.types.plan import Step
from gearshift.types.routes import Route, as_route
from gearshift.types.tool import Tool


@dataclass(frozen=True, slots=True)
class Forecast:
    """What a route is expected to do on one step."""

    seconds: float
    usd: float | None
    """None when a price is unknown."""
    p_wrong: float
    """The chance that it ends in time with a wrong answer, or with none."""
    p_late: float
    """The chance that it has no answer when its time is up."""
    assumed: tuple[Literal["time", "turns", "error"], ...] = ()
    """What it takes from a prior, for want of measurements: a model's speed, a tool loop's length or the error rate."""

    @property
    def risk(self) -> float:
        """The chance that it is wrong or late."""
        return min(1.0, self.p_wrong + self.p_late)

    def meets(self, risk: float | None) -> bool:
        """Whether it is within an accepted risk, give or take the twentieth that no forecast can tell apart."""
        return risk is None or self.risk <= 1.05 * risk


@dataclass(frozen=True, slots=True, init=False)
class Decision:
    """A route and why it was chosen. `alternatives` are the other candidates, best first."""

    route: Route
    reason: str = ""
    forecast: Forecast | None = None
    alternatives: tuple[Decision, ...] = ()
    probe: str | None = None
    """A tier to make one call to beside the route, only to measure it, if `Limits.probes` can pay for that."""

    def __init__(
        self,
        route: Route | str,
        reason: str = "",
        forecast: Forecast | None = None,
        alternatives: tuple[Decision, ...] = (),
        probe: str | None = None,
    ) -> None:
        object.__setattr__(self, "route", as_route(route))
        object.__setattr__(self, "reason", reason)
        object.__setattr__(self, "forecast", forecast)
        object.__setattr__(self, "alternatives", alternatives)
        object.__setattr__(self, "probe", probe)


@dataclass(frozen=True, slots=True)
class Outcome:
    """How a decision turned out. A policy hears it again, with `correct` set, when feedback arrives."""

    decision: Decision
    accepted: bool
    """Whether the route gave an answer that its type and any check accepted."""
    correct: bool | None
    """What feedback said of the answer, or None before any."""
    seconds: float
    usd: float | None
    run_id: Annotated[str, Field(exclude=True)] = ""
    deps: Annotated[Any, Field(exclude=True)] = field(default=None, repr=False, compare=False)
    """The run's. They are never stored, so feedback that is given in another process has None."""


@dataclass(frozen=True, slots=True, kw_only=True)
class RouteContext:
    """What a policy knows when it routes one step."""

    task: str
    """The run's task. `step.task` is the part to be routed."""
    step: Step
    history: Sequence[Message]
    deps: Any
    tools: Sequence[Tool[..., Any]]
    has_check: bool
    tried: Sequence[Route]
    """The routes that have failed on this step. Choosing one of them again gives the step up."""
    seconds_left: float
    """The step's share of the time; infinite with no deadline."""
    usd_left: float
    """The step's share of the money; infinite with no cap."""
    risk: float | None
    """The step's share of the accepted risk."""
    tiers: Mapping[str, Sequence[Model]]
    """The tiers that can take this step, each with its allowed models that fit it."""
    lanes: Mapping[str, Sequence[Lane]] = field(default_factory=dict)
    """For each tier whose model has `lane="auto"`, the lanes that it can take besides the standard one."""
    unfinished: bool = False
    """The last of `tried` ran out of turns while it was still making progress."""
    resumable: bool = False
    """Its transcript and its edits still stand, so a `Relay` would go on from there."""
    parallel: bool = True
    """A fast model's request can run beside a standard model's."""
    budget: Budget
    limits: Limits
    forecast: Callable[[Route | str], Forecast] = field(repr=False)
    """A function that forecasts any route on this step."""
    evidence: Callable[[Route | str], int] = field(default=lambda route: 0, repr=False)
    """How many answers stand behind a route's forecast of error: judged, or compared with another tier's."""
    idle: Callable[[str], int] = field(default=lambda tier: 0, repr=False)
    """How many steps have been routed since a tier was last called."""
    in_flight: Callable[[str], int] = field(default=lambda tier: 0, repr=False)
    """How many requests a tier's first model is serving now."""

    @property
    def attempt(self) -> int:
        """How many routes have failed on this step: 0 at first."""
        return len(self.tried)


@dataclass(frozen=True, slots=True, kw_only=True)
class TurnContext:
    """What a policy knows before one turn of a tool loop."""

    step: Step
    deps: Any
    messages: Sequence[Message]
    """The transcript, as the turn will see it."""
    tier: str
    """The tier that will take the turn if the policy returns None."""
    turns: int
    """How many the step's transcript has had."""
    bad_turns: int
    """The latest turns in a row in which every call failed, or none brought anything new."""
    hurried: bool
    """Time is so short that the model will be asked for its final answer, unless a quicker one takes over."""
    successor: str | None
    """The tier that a relay would hand over to."""
    seconds_left: float
    usd_left: float
    tiers: Mapping[str, Sequence[Model]]
    budget: Budget
    forecast: Callable[[str], Forecast] = field(repr=False)
    """The rest of the loop on a tier. Another model has not cached the transcript, and pays to read it."""


PlanPurpose = Literal["plan", "revise", "replan", "repair"]


@dataclass(frozen=True, slots=True, kw_only=True)
class PlanContext:
    """What a policy knows before a call to the planner."""

    task: str
    purpose: PlanPurpose
    """A first plan, a new one after a failure, a replan step's round, or a second try at one that cannot run."""
    history: Sequence[Message]
    deps: Any
    tools: Sequence[Tool[..., Any]]
    seconds_left: float
    usd_left: float
    tiers: Mapping[str, Sequence[Model]]
    """Each tier's allowed models."""
    budget: Budget


Choice = Route | str | Decision
PolicyFunction = Callable[[RouteContext], Choice | Awaitable[Choice]]


class Policy(Protocol):
    """The chooser of each step's route.

    It may also have any of these, plain or async. Those that choose may raise `Refuse`, as `route` may.

    - `route_turn(context)`, of a `TurnContext`, returns the tier of that turn, or None to stay.
    - `route_plan(context)`, of a `PlanContext`, returns the tier that plans, or None for no plan.
    - `observe(outcome)` hears how each route turned out.
    - `observe_run(result, deps)` hears of each run once, however it ended.
    """

    def route(self, context: RouteContext) -> Choice | Awaitable[Choice]:
        """The step's route: a `Route`, a tier's name, or a `Decision` that also says why."""
