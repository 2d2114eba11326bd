"""`gearshift run`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import typer

from gearshift_adapters.cli.exits import FAILED, run_until_stopped
from gearshift_adapters.cli.options import AgentOptions, Json, TaskOptions

if TYPE_CHECKING:
    from gearshift import Orchestrator, Result
    from gearshift.stream import RunStream


def run(task: TaskOptions, options: AgentOptions, as_json: Json = False) -> None:
    """Do a task.

    The answer goes to stdout; the steps, routes, time and cost go to stderr. The exit status is 0 only if the run
    ends ok.
    """
    agent, budget = options.build()
    stream = agent.stream(task.read(), **task.run_options(budget))
    if run_until_stopped(_follow(agent, stream, as_json)).status != "ok":
        raise typer.Exit(FAILED)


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
