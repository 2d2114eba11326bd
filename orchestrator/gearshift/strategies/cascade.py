"""Try routes in turn until one is accepted."""

from __future__ import annotations

from dataclasses import replace

from gearshift.routing.routes import Cascade, Route
from gearshift.strategies.drafts import Execute
from gearshift.strategies.job import Attempt, Job, keep_changes


async def cascade(route: Cascade, job: Job, execute: Execute) -> Attempt:
    job = replace(job, live=False)
    attempt = await _rung(route.routes[0], job, execute)
    for rung in route.routes[1:]:
        if attempt.accepted or attempt.final:
            break
        job.run.notice("escalation", f"Escalating from {attempt.tier} to {rung}: {attempt.reason}")
        attempt = await _rung(rung, job.after(attempt), execute)
    return attempt


async def _rung(route: Route, job: Job, execute: Execute) -> Attempt:
    if job.fork is None:
        return await execute(route, job)
    fork = await job.fork.branch()
    try:
        return await keep_changes(await execute(route, replace(job, fork=fork)), fork)
    finally:
        await fork.discard()
