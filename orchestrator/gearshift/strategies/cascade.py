"""Try routes in turn until one is accepted."""

from __future__ import annotations

from dataclasses import replace

from gearshift.runtime.step import Attempt
from gearshift.strategies.context import Job, keep_changes
from gearshift.strategies.drafts import Execute
from gearshift.types.routes import Cascade, Route


async def cascade(route: Cascade, job: Job, execute: Execute) -> Attempt:
    job = replace(job, live=False)
    attempt = await _rung(route.routes[0], job, execute)
    for rung in route.routes[1:]:
        if attempt.accepted or attempt.final:
            break
        if _already_down(rung, attempt, job):
            continue
        job.run.notice("escalation", f"Escalating from {attempt.tier} to {rung}: {attempt.reason}")
        attempt = await _rung(rung, job.after(attempt), execute)
    return attempt


def _already_down(rung: Route, failed: Attempt, job: Job) -> bool:
    """Whether failover has just used up its tries of every model that `rung` could call."""
    if failed.error is None or not (failed.error.retryable or failed.error.fault in ("auth", "billing")):
        return False
    tried = job.run.endpoints(failed.tier)
    return all(endpoint in tried for tier in rung.tiers() for endpoint in job.run.endpoints(tier))


async def _rung(route: Route, job: Job, execute: Execute) -> Attempt:
    if job.fork is None:
        return await execute(route, job)
    fork = await job.fork.branch()
    try:
        return await keep_changes(await execute(route, replace(job, fork=fork)), fork)
    finally:
        await fork.discard()
