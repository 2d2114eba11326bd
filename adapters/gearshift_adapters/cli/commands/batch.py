"""`gearshift batch`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gearshift_adapters.cli.exits import FAILED, run_until_stopped
from gearshift_adapters.cli.options import AgentOptions, Pausing, PinnedRoute, Planning, Temporal, state_folder, tell

if TYPE_CHECKING:
    from gearshift import Orchestrator
    from gearshift_adapters.batch import Batch
    from gearshift_adapters.temporal import Client


def batch(
    tasks: Annotated[Path, typer.Argument(metavar="TASKS", help="JSON, CSV with a task column, or a task a line.")],
    out: Annotated[
        Path, typer.Option(metavar="RESULTS", help="Where results go: CSV if it ends .csv, else JSON Lines.")
    ],
    options: AgentOptions,
    plan: Planning = None,
    route: PinnedRoute = None,
    keep: Annotated[
        bool | None,
        typer.Option(
            "--keep/--afresh", help="Keep the results of other settings, or set all results aside and start again."
        ),
    ] = None,
    total_usd: Annotated[float | None, typer.Option(metavar="N", help="The most that this pass may spend.")] = None,
    concurrency: Annotated[int | None, typer.Option(metavar="N", help="The most tasks at once.")] = None,
    flex: Annotated[bool, typer.Option("--flex/--no-flex", help="Use a slower, cheaper lane if time allows.")] = True,
    pause: Pausing = False,
    temporal: Temporal = None,
) -> None:
    """Do a file of tasks.

    --seconds, --risk and --usd apply to each task. Run it again to go on: it skips the tasks that succeeded and have
    not changed. The exit status is 0 only if every task is ok.
    """
    from gearshift_adapters.batch import open_batch
    from gearshift_adapters.cli.running import approver
    from gearshift_adapters.task_files import count_tasks

    approve = approver(pause, temporal)
    # Its many traces would push the user's own out of the recent ones.
    agent, budget = options.build(exporters=[], approve=approve) if temporal is None else options.remote(temporal)
    count_tasks(tasks, tell)
    settings: dict[str, Any] = {"budget": budget, "usd": total_usd, "concurrency": concurrency, "flex": flex}
    settings |= {"plan": "auto" if plan is None else plan, "route": route}
    deciding = {"--plan": plan, "--route": route, **(_agent_settings(options) if temporal is None else {})}
    with open_batch(tasks, out, state_folder(options.state), deciding, keep=keep, note=tell) as work:
        run_until_stopped(_work(agent, work, settings))
    if work.tally["ok"] < work.todo:
        raise typer.Exit(FAILED)


def _agent_settings(options: AgentOptions) -> dict[str, Any]:
    """What decides the answers. A budget, a key or a server's address may change between passes."""
    models = {
        tier: [getattr(each, "id", each) for each in (given if isinstance(given, list | tuple) else [given])]
        for tier, given in sorted(options.models().items())
    }
    return {
        "the instructions": options.settings.agent.get("instructions") or "",
        "the models": models,
        "the tools": [options.tools, sorted(options.settings.mcp)],
    }


async def _work(agent: Orchestrator | Client, work: Batch, settings: dict[str, Any]) -> None:
    from contextlib import nullcontext

    from gearshift import Orchestrator
    from gearshift_adapters.cli.running import warmed
    from gearshift_adapters.terminal.batch_progress import batch_progress

    with batch_progress(work) as advance:
        if work.todo:
            ready = warmed(agent) if isinstance(agent, Orchestrator) else nullcontext()
            async with ready, agent.map(work.tasks(), run_id=work.run_id, **settings) as results:
                async for result in results:
                    advance(work.record(result))
