"""`gearshift run`."""

from __future__ import annotations

from typing import Annotated, Any

import typer

from gearshift_adapters.cli.options import AgentOptions, Json, Pausing, TaskOptions, Temporal


def run(
    task: TaskOptions,
    options: AgentOptions,
    run_id: Annotated[
        str | None, typer.Option(metavar="ID", help="Journal the run under this id. The same command then resumes it.")
    ] = None,
    pause: Pausing = False,
    as_json: Json = False,
    temporal: Temporal = None,
) -> None:
    """Do a task.

    The answer goes to stdout; the steps, routes, time and cost go to stderr. The exit status is 0 only if the run
    ends ok.
    """
    from gearshift.internal import run_id_of
    from gearshift_adapters.cli.running import approver, await_worker, finish, follow

    approve, run_id = approver(pause, temporal), run_id_of(run_id) if pause else run_id
    if temporal is None:
        agent, budget = options.build(approve=approve)
        finish(follow(agent, agent.stream(task.read(), **(task.run_options(budget) | {"run_id": run_id})), as_json))
    else:
        client, budget = options.remote(temporal)
        settings: dict[str, Any] = {**task.run_options(budget), "run_id": run_id}
        finish(await_worker(client.run(task.read(), **settings), as_json))
