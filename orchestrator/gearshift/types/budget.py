"""What a run may spend, and how large its parts may grow."""

from dataclasses import dataclass, fields

from gearshift._util.validation import require_choice, require_count, require_number
from gearshift.errors import ConfigError

ROUTE_KINDS = ("single", "cascade", "relay", "race", "backstop", "ensemble")


def handover_seconds(seconds: float) -> float:
    """How long before the end of so much time a waiting answer is taken, so that its run still ends in time."""
    return min(max(0.05, seconds / 100), seconds / 10, 1.0)


@dataclass(frozen=True, slots=True, kw_only=True)
class Budget:
    """What one run may spend, and what its user minds most."""

    seconds: float | None = None
    """One deadline over queueing, planning, retries, tools and checks."""
    first_token: float | None = None
    """Seconds until the first text that the user can be given."""
    usd: float | None = None
    risk: float | None = None
    """The accepted chance that the run is wrong or late."""
    mistake_seconds: float = 300
    """What a wrong answer costs its user, in seconds of waiting."""
    seconds_per_usd: float = 200
    """How many seconds of waiting a dollar is worth."""

    def __post_init__(self) -> None:
        for name in ("seconds", "first_token", "usd"):
            if (value := getattr(self, name)) is not None:
                require_number(f"Budget.{name}", value)
        if self.risk is not None:
            require_number("Budget.risk", self.risk, high=1)
        for name in ("mistake_seconds", "seconds_per_usd"):
            require_number(f"Budget.{name}", getattr(self, name), high=1e12)


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """Bounds that hold for every run of an `Orchestrator`."""

    turns: int = 30
    """Model turns in one attempt at a step, which in a relay is one tier's stint."""
    step_turns: int | None = None
    """Model turns in one step, over all the attempts that follow one another."""
    steps: int = 32
    """Steps in a plan that the planner writes."""
    replans: int = 2
    """Times the planner may revise a plan after a failure."""
    plan_rounds: int = 8
    """Times that `replan` steps may ask the planner to go on."""
    items: int = 1_000
    """Items in one fan-out."""
    reroutes: int = 2
    """Times the policy is asked for another route after one has failed."""
    reasks: int = 1
    """Times a model is asked again for invalid output, before the step escalates."""
    attempts: int = 3
    """Requests to each model per call, hedges included."""
    backoff: float = 120.0
    """The longest wait, in seconds, that a provider can ask of a run with no deadline."""
    hedges: float = 0.1
    """The share of an endpoint's calls that may get a second request when the first is late."""
    probes: float = 0.05
    """The most, as a share of all spending, that may go on calls which are made only to measure a tier."""
    first_content: float | None = None
    """Seconds that a request may wait for its first content. By default 600, and more where slowness is normal."""
    silence: float | None = None
    """Seconds between one piece of content and the next. By default 180, likewise."""
    call_seconds: float | None = None
    """Seconds that one request may take in all. By default 3,600, likewise."""
    concurrent_tools: int = 16
    """Tool calls running at once in one run."""
    background_wait: float = 1.0
    """Seconds that a background tool may take before the model is given a handle."""
    tool_output: int = 30_000
    """Characters of one tool result that the model is shown."""
    turn_output: int = 120_000
    """Characters of all one turn's tool results that the model is shown."""
    reply: int = 1_000_000
    """Characters of one reply, reasoning and tool calls included."""
    task: int = 20_000_000
    """Characters of a task."""
    drafts: int = 3
    """Drafts of each tier in a race that a built-in policy chooses."""
    routes: tuple[str, ...] = ROUTE_KINDS
    """The kinds of route that the built-in policies may choose."""

    def __post_init__(self) -> None:
        for field in fields(self):
            if field.type is int:
                low = 0 if field.name in ("replans", "reroutes", "reasks") else 1
                require_count(f"Limits.{field.name}", getattr(self, field.name), low=low)
            elif field.type is float:
                require_number(f"Limits.{field.name}", getattr(self, field.name))
        if self.step_turns is not None:
            require_count("Limits.step_turns", self.step_turns)
        for name in ("hedges", "probes"):
            require_number(f"Limits.{name}", getattr(self, name), high=1)
        for name in ("first_content", "silence", "call_seconds"):
            if (value := getattr(self, name)) is not None:
                require_number(f"Limits.{name}", value, low=0.001)
        if isinstance(self.routes, str) or not self.routes:
            raise ConfigError(f"Limits.routes is {self.routes!r}. Give a tuple of one or more of {ROUTE_KINDS}.")
        for kind in self.routes:
            require_choice("kind of route", kind, ROUTE_KINDS)
        object.__setattr__(self, "routes", tuple(self.routes))


def require_budget(budget: object) -> None:
    if budget is not None and not isinstance(budget, Budget):
        raise ConfigError(f"budget is {budget!r}. Give a Budget, such as Budget(seconds=10).")
