"""`gearshift batch`."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_origin

import typer

from gearshift_adapters.cli.exits import FAILED, run_until_stopped
from gearshift_adapters.cli.options import AgentOptions, Pausing, PinnedRoute, Planning, Temporal, state_folder, tell
from gearshift_adapters.cli.table_options import TableOptions
from gearshift_adapters.cli.user_code import load

if TYPE_CHECKING:
    from gearshift import Orchestrator
    from gearshift_adapters.batch import Batch
    from gearshift_adapters.temporal import Client


def batch(
    tasks: Annotated[Path, typer.Argument(metavar="TASKS", help="JSON, CSV, or a task a line.")],
    out: Annotated[
        Path, typer.Option(metavar="RESULTS", help="Where results go: CSV if it ends .csv, else JSON Lines.")
    ],
    table: TableOptions,
    options: AgentOptions,
    check: Annotated[
        str | None, typer.Option(metavar="MODULE:FUNCTION", help="Judges each answer: (answer) or (answer, row).")
    ] = None,
    plan: Planning = None,
    route: PinnedRoute = None,
    keep: Annotated[
        bool | None,
        typer.Option(
            "--keep/--afresh", help="Keep the results of other settings, or set all results aside and start again."
        ),
    ] = None,
    total_usd: Annotated[float | None, typer.Option(metavar="N", help="The most that this pass may spend.")] = None,
    job_usd: Annotated[float | None, typer.Option(metavar="N", help="The most that all passes may spend.")] = None,
    concurrency: Annotated[int | None, typer.Option(metavar="N", help="The most tasks at once.")] = None,
    flex: Annotated[bool, typer.Option("--flex/--no-flex", help="Use a slower, cheaper lane if time allows.")] = True,
    pause: Pausing = False,
    temporal: Temporal = None,
) -> None:
    """Do a file of tasks.

    --seconds, --risk and --usd apply to each task. Run it again to go on: it skips the tasks that succeeded and have
    not changed. The exit status is 0 only if every task is ok.
    """
    from gearshift import ConfigError
    from gearshift_adapters.batch import open_batch
    from gearshift_adapters.cli.running import approver
    from gearshift_adapters.task_files import count_tasks
    from gearshift_adapters.terminal.batch_progress import print_job_report
    from gearshift_adapters.terminal.console import console

    if job_usd is not None and temporal is not None:
        raise ConfigError(
            "Workers share no count of spending, so --job-usd cannot go with --temporal. Use --total-usd."
        )
    template, output, judge = table.task_template(), table.output_type(), load("--check", check)
    approve = approver(pause, temporal)
    # Its many traces would push the user's own out of the recent ones.
    agent, budget = options.build(exporters=[], approve=approve) if temporal is None else options.remote(temporal)
    count_tasks(tasks, tell, template=template)
    settings: dict[str, Any] = {"budget": budget, "usd": total_usd, "concurrency": concurrency, "flex": flex}
    settings |= {"plan": "auto" if plan is None else plan, "route": route, "output": output, "check": judge}
    deciding = {"--plan": plan, "--route": route, "--template": template, "--output": table.output, "--check": check}
    deciding |= _agent_settings(options) if temporal is None else {}
    state, spread = state_folder(options.state), (get_origin(output) or output) is not dict
    with open_batch(tasks, out, state, deciding, keep=keep, note=tell, template=template, spread=spread) as work:
        if temporal is None:  # every pass is counted, so that a cap can be set later
            settings["job_usd"] = math.inf if job_usd is None else job_usd
            settings["check"] = judge and _with_row(judge, work)
        run_until_stopped(_run_pass(agent, work, settings))
    print_job_report(work.results.report(), console())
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


def _with_row(check: Callable[..., Any], work: Batch) -> Callable[..., Any]:
    """A check with a second parameter, other than a `Context`, is given the task's columns there."""
    from gearshift import Context
    from gearshift.internal import Check, threads

    if not Check.of(check).signature.names:
        return check

    async def judge(answer: Any, context: Any) -> Any:
        row = work.row_of(context.run_id)
        return await threads.call(check, answer, {**row.columns, "id": row.id, "task": row.task})

    judge.__name__, judge.__annotations__["context"] = getattr(check, "__name__", "check"), Context
    return judge


async def _run_pass(agent: Orchestrator | Client, work: Batch, settings: dict[str, Any]) -> None:
    from gearshift import Orchestrator
    from gearshift_adapters.cli.running import warmed
    from gearshift_adapters.terminal.batch_progress import batch_progress

    async def do(usd: float | None) -> None:
        tasks = work.tasks(with_deps=isinstance(agent, Orchestrator))
        options: dict[str, Any] = {**settings, "usd": usd}
        async with agent.map(tasks, run_id=work.run_id, **options) as results:
            results.on_notice = tell
            async for result in results:
                if record := work.record(result):
                    advance(record)

    with batch_progress(work) as advance:
        if work.todo:
            ready = warmed(agent) if isinstance(agent, Orchestrator) else nullcontext()
            async with ready:
                await do(settings["usd"])
                while work.restarts:
                    await do(settings["usd"] and max(0.0, settings["usd"] - (work.usd or 0.0)))
