"""The set-up of an evaluation: live, recorded or replayed."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from gearshift import Budget, ConfigError, Limits, Model, Orchestrator
from gearshift.backend import Backend, Profile, Reply, Request
from gearshift.internal import TIERS, Endpoint, LoadedPolicy, ModelPool, require_count
from gearshift_adapters.evaluation.clock import VirtualClock
from gearshift_adapters.evaluation.learned_state import copy_of
from gearshift_adapters.evaluation.own_agent import OWN_POLICY, OwnAgent
from gearshift_adapters.evaluation.report import Report, Score
from gearshift_adapters.evaluation.scoring import Judge
from gearshift_adapters.evaluation.trials import TrialSetup, fresh_policy
from gearshift_adapters.models.recording import Recording
from gearshift_adapters.models.replay import Recorder, ReplayBackend, describe_tiers
from gearshift_adapters.task_files import Row

CONTENDERS = ("adaptive", "fast", "standard")
_Path = str | PathLike[str]


async def evaluate(
    tasks: Iterable[Row],
    *,
    models: Mapping[str, Any] | None = None,
    agent: Orchestrator | None = None,
    deps: Callable[[dict[str, Any]], Any] | None = None,
    contenders: Sequence[str] = CONTENDERS,
    budgets: Sequence[Budget] = (Budget(),),
    scorer: Callable[..., Any] | None = None,
    check: Callable[..., Any] | None = None,
    output: Any = str,
    record: _Path | None = None,
    replay: _Path | None = None,
    state: _Path | None = None,
    seed: bool = False,
    concurrency: int = 1,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Report:
    """Run every task with every contender under every budget.

    Args:
        tasks: As `read_tasks` gives them.
        models: `fast`, `standard`, `planner` and `preset`, as `Orchestrator` takes them. A replay needs none.
        agent: In place of `models`: an orchestrator, with its instructions, plans and tools, which really run.
            Without it, each task runs as one step with no tools.
        deps: With `agent`, a function of a task's row that gives the run's `deps`. By default, its other columns.
        contenders: Policies by name or "module:attribute", the routes "fast", "standard", "planner" and "ensemble",
            and "agent" for the agent's own policy. By default "adaptive" or "agent", "fast" and "standard".
        budgets: One for each deadline.
        scorer: Says whether an answer is right, in place of `matches`. No run sees it.
        check: The check of every run.
        output: The type of each answer.
        record: A file to keep calls in. A call that it holds already is not made again.
        replay: A recording to take every call from.
        state: The folder of what the router has learned; by default, the agent's. Each contender starts from a copy.
        seed: Afterwards, run each tier on each task and teach `state` the outcomes.
        concurrency: Tasks at once, when models are called.
        progress: Told how many runs are done, and of how many.
    """
    rows = _vetted(tasks, scored=scorer is not None)
    scoring, checking = scorer and Judge("scorer", scorer), check and Judge("check", check)
    require_count("concurrency", concurrency)
    if agent is not None and models:
        raise ConfigError("An agent brings its own models. Give one or the other.")
    if agent is None and deps is not None:
        raise ConfigError("deps are for an agent's tools and instructions. Give the agent too.")
    own_agent = None if agent is None else OwnAgent(agent, deps)
    if own_agent and contenders is CONTENDERS:
        contenders = (OWN_POLICY, *CONTENDERS[1:])
    for contender in contenders:
        if not (own_agent and contender == OWN_POLICY):
            LoadedPolicy(fresh_policy(contender))
    state = own_agent.state if own_agent and state is None else state
    if record and replay:
        raise ConfigError("Choose record or replay. Recording replays the calls that its file holds already.")
    if seed and state is None:
        raise ConfigError("There is no state to seed. Name its folder.")
    folder = None if state is None else Path(state).expanduser()

    async with AsyncExitStack() as stack:
        learned = stack.enter_context(copy_of(folder))
        clock, recorder, recording = VirtualClock(paced=bool(own_agent)) if record or replay else None, None, None
        make_pool = own_agent.pool if own_agent else partial(_pool, models or {})
        if replay:
            recording = Recording.read(Path(replay))
            if models or own_agent:
                recording.require_models(describe_tiers(await make_pool().load()))
        else:
            pool = await (await stack.enter_async_context(aclosing(make_pool()))).warm()
            if record:
                recording = stack.enter_context(Recording.writing(Path(record), describe_tiers(pool)))
                recorder = Recorder(recording, pool)
        if recording and clock:
            tiers = ReplayBackend(recording, partial(clock.outside, recorder.record) if recorder else None).tiers()
            tiers = _with_keys(tiers, pool) if recorder else tiers
        else:
            tiers = _borrowed(pool)

        distinct = [tier for number, tier in enumerate(TIERS) if tiers[tier] not in map(tiers.get, TIERS[:number])]
        sampled = distinct if recorder and not own_agent else []  # an agent's tools run no more often than they must
        total = len(rows) * (len(contenders) * len(budgets) + len(distinct) * seed + len(sampled))
        done = itertools.count(1)
        progress(0, total)
        setup = TrialSetup(
            rows=rows,
            tiers=tiers,
            scorer=scoring,
            check=checking,
            output=output,
            concurrency=1 if clock else concurrency,
            advance=lambda: progress(next(done), total),
            clock=clock,
            own_agent=own_agent,
        )
        if recording and recorder and sampled:
            untimed = _with_keys(ReplayBackend(recording, recorder.record, timed=False).tiers(), pool)
            sampling = replace(setup, tiers=untimed, concurrency=concurrency)
            for tier in sampled:
                await sampling.sample(tier, Limits().drafts if check else 1)

        async def compare() -> Report:
            scores = []
            for budget, contender in itertools.product(budgets, contenders):
                with copy_of(learned) as its_state:
                    scores.append(await setup.score(contender, budget, its_state))
            seeded = [await setup.score(tier, Budget(), folder, teach=True) for tier in distinct if seed]
            return Report(scores=scores, seeded=seeded, warnings=_warnings([*scores, *seeded], recording))

        return await (clock.run(compare) if clock else compare())


def _vetted(tasks: Iterable[Row], *, scored: bool) -> list[Row]:
    rows = list(tasks)
    if not rows:
        raise ConfigError("There are no tasks.")
    if not scored and (row := next((row for row in rows if row.expected is None), None)):
        where = f"The task on line {row.line}" if row.line else f"Task {row.id!r}"
        raise ConfigError(f"{where} has no expected answer. Give it one under 'expected', or give a scorer.")
    return rows


def _pool(models: Mapping[str, Any]) -> ModelPool:
    return ModelPool({tier: models.get(tier) for tier in TIERS}, models.get("preset"), {})


class _Borrowed(Backend):
    """A warm backend that stays open when a contender's orchestrator closes."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint

    def describe(self, model: Model) -> Profile:
        return self._endpoint.profile

    async def stream(self, request: Request, reply: Reply) -> None:
        await self._endpoint.backend.stream(replace(request, model=self._endpoint.model), reply)


def _borrowed(pool: ModelPool) -> dict[str, list[Model]]:
    models = {endpoint: replace(endpoint.model, backend=_Borrowed(endpoint)) for endpoint in pool.endpoints}
    return {name: [models[endpoint] for endpoint in own] for name, own in pool.own_by_name().items()}


def _with_keys(recorded: Mapping[str, Sequence[Model]], pool: ModelPool) -> dict[str, list[Model]]:
    """The recorded models with the key functions of the real ones, for the calls that have yet to be made."""
    keys = {each.name: each.model.api_key for each in pool.endpoints if callable(each.model.api_key)}
    return {name: [replace(each, api_key=keys.get(each.id)) for each in own] for name, own in recorded.items()}


def _warnings(scores: Sequence[Score], recording: Recording | None) -> list[str]:
    trials = [trial for score in scores for trial in score.trials]
    warnings = []
    if recording and recording.truncated:
        warnings.append(f"The recording {recording.path} was truncated. The whole calls before the cut were used.")
    if missing := [trial for trial in trials if trial.outcome == "not_recorded"]:
        warnings.append(
            f"{len(missing):,} of {len(trials):,} runs needed a call that was not recorded, so their rows have no "
            f"score. Task {missing[0].id!r}: {missing[0].reason} Record to the same file to add only what it lacks."
        )
    if stand_ins := sum(trial.stand_ins for trial in trials):
        warnings.append(
            f"Retries after a rejected answer that were not recorded: {stand_ins:,}. Each was given one of the "
            "model's first tries at the task, written without the check's feedback."
        )
    if failed := [trial for trial in trials if trial.outcome == "failed"]:
        warnings.append(
            f"{len(failed):,} of {len(trials):,} runs failed, and count as not right. "
            f"Task {failed[0].id!r}: {failed[0].reason}"
        )
    return warnings
