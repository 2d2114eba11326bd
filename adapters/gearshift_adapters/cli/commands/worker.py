"""`gearshift worker`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from gearshift_adapters.cli.exits import run_until_stopped
from gearshift_adapters.cli.user_code import load

if TYPE_CHECKING:
    from gearshift_adapters.temporal import Worker


def worker(
    agent: Annotated[str, typer.Argument(metavar="MODULE:AGENT", help="An Orchestrator or a Worker, in this folder.")],
    temporal: Annotated[
        str, typer.Option(metavar="ADDRESS", help="The Temporal server: host:port, or host:port/queue.")
    ] = "localhost:7233",
    concurrency: Annotated[int, typer.Option(metavar="N", help="The most runs at once.")] = 64,
    grace: Annotated[float, typer.Option(metavar="N", help="Seconds that runs get to finish once it is stopped.")] = 30,
) -> None:
    """Do the runs that are sent through Temporal.

    Start one on each machine, then give --temporal to run or batch. If a worker dies, another resumes its runs.
    """
    from gearshift_adapters.temporal import Worker

    found = load("the agent", agent, "module:name, such as app:agent")
    run_until_stopped(_serve(found if isinstance(found, Worker) else Worker(found), temporal, concurrency, grace))


async def _serve(served: Worker, address: str, concurrency: int, grace: float) -> None:
    import logging

    import anyio

    errors = logging.StreamHandler()
    errors.setLevel(logging.ERROR)
    logging.getLogger("gearshift").addHandler(errors)
    async with served.serve(address, concurrency=concurrency, grace=grace):
        typer.echo(f"Serving {address}, up to {concurrency} runs at once.", err=True)
        await anyio.sleep_forever()
