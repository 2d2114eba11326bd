"""A user's own orchestrator as the subject of an evaluation."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gearshift import ApprovalRequest, ConfigError, Model, Orchestrator, Pause
from gearshift.internal import TIERS, ModelPool, engine_of, threads
from gearshift_adapters.evaluation.scoring import known_columns
from gearshift_adapters.task_files import Row

OWN_POLICY = "agent"
"""The contender that routes by the orchestrator's own policy."""


class OwnAgent:
    """The maker of each contender's copy of an orchestrator. The original learns, stores and exports nothing."""

    def __init__(self, agent: Orchestrator, deps: Callable[[dict[str, Any]], Any] | None) -> None:
        if not isinstance(agent, Orchestrator):
            raise ConfigError(f"The agent must be an Orchestrator, not a {type(agent).__name__}.")
        if deps is not None and not callable(deps):
            raise ConfigError(f"deps must be a function of a task's row, not a {type(deps).__name__}.")
        self._engine = engine_of(agent)
        self._deps = deps
        if self._engine.config.workspace is not None:
            raise ConfigError("The agent has a workspace, which each run would change for the next. Leave it out.")

    @property
    def state(self) -> Path | None:
        return self._engine.config.state

    def pool(self) -> ModelPool:
        return self._engine.pool.copy()

    def contender(
        self, models: Mapping[str, Sequence[Model]], policy: Any, state: Path | None, hooks: Sequence[object]
    ) -> Orchestrator:
        """The agent on these models and this state, inside its own hooks. With no `policy` it keeps its own."""
        theirs = self._engine.config
        specialists = {
            name: replace(each, model=models[name][0]) if name in models else each
            for name, each in theirs.specialists.items()
        }
        tiers: dict[str, Any] = {tier: models[tier] for tier in TIERS}
        agent = Orchestrator(**tiers, specialists=specialists, policy=policy or "adaptive", state=state, hooks=hooks)
        engine = engine_of(agent)
        ours = engine.config
        engine.config = replace(
            theirs,
            policy=ours.policy if policy else _unshared(theirs.policy),
            hooks=theirs.hooks.around(ours.hooks),
            approve=theirs.approve and self._approve,
            stats=ours.stats,
            state=ours.state,
            journal=None,
            exporters=ours.exporters,
        )
        return agent

    async def deps(self, row: Row) -> Any:
        if self._deps is None:
            return {name: value for name, value in known_columns(row).items() if name not in ("id", "task")} or None
        try:
            return await threads.call(self._deps, known_columns(row))
        except Exception as error:
            raise ConfigError(f"The deps function raised {type(error).__name__} on task {row.id!r}: {error}") from error

    async def _approve(self, request: ApprovalRequest) -> Any:
        assert self._engine.config.approve
        answer = await threads.call(self._engine.config.approve, request)
        return "Nobody is there to approve it." if isinstance(answer, Pause) else answer


def _unshared(policy: Any) -> Any:
    """A copy, so that what it learns at one deadline does not help it at the next."""
    try:
        return copy.deepcopy(policy)
    except TypeError:  # it holds a lock or a connection
        return policy
