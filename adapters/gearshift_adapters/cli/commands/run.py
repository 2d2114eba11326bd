"""`gearshift run`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

import typer

from gearshift_adapters.cli.exits import FAILED, run_until_stopped
from gearshift_adapters.cli.options import AgentOptions, Json, TaskOptions, Temporal

if TYPE_CHECKING:
    from collections.abc import Awaitable

    from gearshift import Orchestrator, Result
    from gearshift.internal import RunStream


def run(
    task: TaskOptions,
    options: AgentOptions,
    run_id: Annotated[
        str | None, typer.Option(metavar="ID", help="Journal the run under this id. The same command then resumes it.")
    ] = None,
    as_json: Json = False,
    temporal: Temporal = None,
) -> None:
    """Do a task.

    The answer goes to stdout; the steps, routes, time and cost go to stderr. The exit status is 0 only if the run
    ends ok.
    """
    if temporal is None:
        agent, budget = options.build()
        work = _follow(agent, agent.stream(task.read(), **(task.run_options(budget) | {"run_id": run_id})), as_json)
    else:
        client, budget = options.remote(temporal)
        settings: dict[str, Any] = {**task.run_options(budget), "run_id": run_id}
        work = _await_worker(client.run(task.read(), **settings), as_json)
    if run_until_stopped(work).status != "ok":
        raise typer.Exit(FAILED)


async def _await_worker(running: Awaitable[Result[str]], as_json: bool) -> Result[str]:
    from gearshift import GearshiftError
    from gearshift_adapters.cli.running import print_json
    from gearshift_adapters.terminal import print_summary
    from gearshift_adapters.terminal.answer import AnswerWriter

    result = None
    try:
        result = await running
    except GearshiftError as error:
        result = error.result
        raise
    finally:
        if result is not None:
            if as_json:
                print_json(result)
            else:
                (answer := AnswerWriter()).write(result.output or "")
                answer.end_line()
            print_summary(result)
    return result


async def _follow(agent: Orchestrator, stream: RunStream[str], as_json: bool) -> Result[str]:
    """A run that fails or is stopped has still done and spent something, so it is reported too."""
    import asyncio
    from contextlib import suppress

    from gearshift import GearshiftError
    from gearshift_adapters.cli.running import print_json, warmed
    from gearshift_adapters.terminal import print_summary, watch
    from gearshift_adapters.terminal.answer import AnswerWriter

    answer = AnswerWriter()

    def report(result: Result[str]) -> None:
        if as_json:
            print_json(result)
        elif result.status != "ok" and result.output is not None:
            answer.complete(result.output)
            answer.end_line()
        print_summary(result)

    async with warmed(agent):
        try:
            async with stream:
                await watch(stream, answer=None if as_json else answer)
        except (GearshiftError, asyncio.CancelledError):
            with suppress(GearshiftError):  # it ended before it had a result
                report(stream.result)
            raise
        report(stream.result)
    return stream.result
