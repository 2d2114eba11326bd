"""One contender's trials on the tasks."""

from __future__ import annotations

import copy
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import anyio

from gearshift import Budget, Context, Model, ModelError, Orchestrator, Result
from gearshift.internal import TIERS, as_text, registry
from gearshift_adapters.evaluation.clock import Pace, VirtualClock
from gearshift_adapters.evaluation.own_agent import OWN_POLICY, OwnAgent
from gearshift_adapters.evaluation.report import Score, Trial
from gearshift_adapters.evaluation.scoring import Judge, equals, matches
from gearshift_adapters.models.replay import NotRecorded, playback
from gearshift_adapters.task_files import Row

T = TypeVar("T")
ROUTES = (*TIERS, "ensemble")


@dataclass(frozen=True, slots=True, kw_only=True)
class TrialSetup:
    """What every contender has in common."""

    rows: Sequence[Row]
    tiers: Mapping[str, Sequence[Model]]
    scorer: Judge | None
    check: Judge | None
    output: Any = str
    concurrency: int
    advance: Callable[[], None]
    """Called after each task."""
    clock: VirtualClock | None = None
    own_agent: OwnAgent | None = None
    """Without it, each task runs as one step with no tools."""

    async def score(self, contender: str, budget: Budget, state: Path | None, *, teach: bool = False) -> Score:
        """Run every task. Only with `teach` does the router hear which answers were right, after each run."""
        trials: dict[int, Trial] = {}

        async def attempt(number: int) -> None:
            trials[number] = await self._trial(agent, contender, budget, self.rows[number], teach)
            self.advance()

        async with self._agent(contender, state) as agent:
            await _each(range(len(self.rows)), attempt, self.concurrency)
        return Score.of(contender, budget.seconds, [trials[number] for number in sorted(trials)])

    async def sample(self, tier: str, samples: int) -> None:
        """Have a tier answer each task `samples` times, with no deadline."""

        async def ask(row: Row) -> None:
            with playback():
                for _ in range(samples):
                    await _settled(agent.run(row.task, output=self.output, plan=False, **self._pin(tier)))
            self.advance()

        async with self._agent(tier, None) as agent:
            await _each(self.rows, ask, self.concurrency)

    @asynccontextmanager
    async def _agent(self, contender: str, state: Path | None) -> AsyncIterator[Orchestrator]:
        with ExitStack() as stack:
            if self.own_agent:
                policy = None if contender in (OWN_POLICY, *ROUTES) else fresh_policy(contender)
                hooks = [stack.enter_context(Pace())] if self.clock else []
                agent = self.own_agent.contender(self.tiers, policy, state, hooks)
            else:
                tiers: dict[str, Any] = dict(self.tiers)
                agent = Orchestrator(**tiers, policy=fresh_policy(contender), state=state)
            async with agent:
                yield agent

    def _pin(self, contender: str) -> dict[str, Any]:
        """Options that pin a route. A tier may not fail over to another, which would be scored under its name."""
        if contender in TIERS:
            return {"route": contender, "allow": lambda model: model in self.tiers[contender]}
        return {"route": contender} if contender in ROUTES else {}

    async def _trial(self, agent: Orchestrator, contender: str, budget: Budget, row: Row, teach: bool) -> Trial:
        options = self._pin(contender) | (
            {"deps": await self.own_agent.deps(row)} if self.own_agent else {"plan": False}
        )
        with playback() as played:
            running = agent.run(row.task, output=self.output, budget=budget, check=self._check_for(row), **options)
            result, error = await _settled(running)
        outcome: Any
        if isinstance(error, NotRecorded):
            outcome = "not_recorded"
        elif result.output is None:
            outcome = "late" if result.status == "deadline" else "failed"
        else:
            correct = await self._is_right(result.output, row)
            outcome = "right" if correct else "wrong"
            if teach:
                result.feedback(correct=correct)
        decision = result.steps[-1].decision if result.steps else None
        return Trial(
            id=row.id,
            outcome=outcome,
            answer=None if result.output is None else as_text(result.output),
            route=str(decision.route) if decision else None,
            seconds=round(result.timing.wall, 4),
            usd=result.cost.usd,
            reason=str(error) if error else result.reason,
            stand_ins=played.stand_ins,
        )

    async def _is_right(self, answer: Any, row: Row) -> bool:
        if self.scorer is None:
            return matches(answer, row.expected) if self.output is str else equals(answer, row)
        if self.clock:
            return await self.clock.outside(self.scorer.score, answer, row)
        return await self.scorer.score(answer, row)

    def _check_for(self, row: Row) -> Callable[..., Awaitable[Any]] | None:
        if (judge := self.check) is None:
            return None

        async def check(answer: Any, context: Context[Any]) -> Any:
            if self.clock is None:
                return await judge.check(answer, row, context)
            started = time.perf_counter()
            verdict = await self.clock.outside(judge.check, answer, row, context)
            await anyio.sleep(round(time.perf_counter() - started, 1))  # coarsely, so that replays agree
            return verdict

        return check


def fresh_policy(contender: str) -> Any:
    """What to give as `policy=`. An instance that learns is copied, or one deadline would teach the next."""
    if contender in ROUTES:
        return "adaptive"
    found = registry.find("policy", contender)
    return copy.deepcopy(found) if hasattr(found, "observe") and not isinstance(found, type) else contender


async def _settled(run: Awaitable[Result[str]]) -> tuple[Result[str], Exception | None]:
    """A run's result, and its error if that concerns this task alone."""
    try:
        return await run, None
    except (ModelError, NotRecorded) as error:
        if error.result is None or (isinstance(error, ModelError) and error.fault in ("auth", "billing")):
            raise
        return error.result, error


async def _each(items: Iterable[T], do: Callable[[T], Awaitable[None]], concurrency: int) -> None:
    waiting = iter(items)

    async def work() -> None:
        for item in waiting:
            await do(item)

    try:
        async with anyio.create_task_group() as workers:
            for _ in range(concurrency):
                workers.start_soon(work)
    except ExceptionGroup as group:
        raise group.exceptions[0] from group.exceptions[0].__cause__
