"""`gearshift batch`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gearshift_adapters.cli.exits import FAILED, run_until_stopped
from gearshift_adapters.cli.options import AgentOptions, Temporal, state_folder

if TYPE_CHECKING:
    from gearshift import Orchestrator
    from gearshift_adapters.batch import Batch
    from gearshift_adapters.temporal import Client


def batch(
    tasks: Annotated[
        Path, typer.Argument(metavar="TASKS", help="JSON Lines, CSV with a task column, or a task a line.")
    ],
    out: Annotated[
        Path, typer.Option(metavar="RESULTS", help="Where results go: CSV if it ends .csv, else JSON Lines.")
    ],
    options: AgentOptions,
    total_usd: Annotated[float | None, typer.Option(metavar="N", help="The most that this pass may spend.")] = None,
    concurrency: Annotated[int | None, typer.Option(metavar="N", help="The most tasks at once.")] = None,
    flex: Annotated[bool, typer.Option("--flex/--no-flex", help="Use a slower, cheaper lane if time allows.")] = True,
    temporal: Temporal = None,
) -> None:
    """Do a file of tasks.

    --seconds, --risk and --usd apply to each task. Run it again to go on: it skips the tasks that succeeded and have
    not changed. The exit status is 0 only if every task is ok.
    """
    from gearshift_adapters.batch import open_batch
    from gearshift_adapters.task_files import count_tasks

    # Its many traces would push the user's own out of the recent ones.
    agent, budget = options.build(exporters=[]) if temporal is None else options.remote(temporal)
    count_tasks(tasks)
    settings = {"budget": budget, "usd": total_usd, "concurrency": concurrency, "flex": flex}
    with open_batch(tasks, out, state_folder(options.state)) as work:
        run_until_stopped(_work(agent, work, settings))
    if work.tally["ok"] < work.todo:
        raise typer.Exit(FAILED)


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
