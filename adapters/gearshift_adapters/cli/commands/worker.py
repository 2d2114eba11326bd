"""`gearshift worker`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gearshift_adapters.cli.exits import run_until_stopped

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
    run_until_stopped(_serve(_load(agent), temporal, concurrency, grace))


def _load(name: str) -> Worker:
    import pkgutil

    from gearshift import ConfigError
    from gearshift_adapters.temporal import Worker

    if ":" not in name:
        raise ConfigError(f"{name!r} is not module:attribute. For `agent` in app.py, give app:agent.")
    sys.path.append(str(Path.cwd()))  # last, so that no file here stands in for an installed module
    try:
        found = pkgutil.resolve_name(name)
    except Exception as error:
        raise ConfigError(f"Cannot load {name}: {type(error).__name__}: {error}") from error
    return found if isinstance(found, Worker) else Worker(found)


async def _serve(served: Worker, address: str, concurrency: int, grace: float) -> None:
    import logging

    import anyio

    errors = logging.StreamHandler()
    errors.setLevel(logging.ERROR)
    logging.getLogger("gearshift").addHandler(errors)
    async with served.serve(address, concurrency=concurrency, grace=grace):
        typer.echo(f"Serving {address}, up to {concurrency} runs at once.", err=True)
        await anyio.sleep_forever()
