"""`gearshift serve`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from gearshift_adapters.cli.exits import run_until_stopped, until_exit
from gearshift_adapters.cli.options import RoutingOptions, tell

if TYPE_CHECKING:
    from gearshift import Orchestrator, Trace

_ATTEMPTS = 4
"""One more than a run's, since a client cannot try again once a stream has begun."""


def serve(
    options: RoutingOptions,
    first_token: Annotated[float | None, Option(metavar="N", min=0, help="Seconds until the first text.")] = None,
    host: Annotated[str, Option(metavar="ADDRESS", help="Any but loopback needs a key.")] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65_535, help="0 takes a free one.")] = 8000,
    key: Annotated[
        str | None, Option(metavar="TEXT", envvar="GEARSHIFT_SERVER_KEY", help="The API key that clients must give.")
    ] = None,
    alias: Annotated[list[str] | None, Option(metavar="NAME", help="Another name for the model gearshift.")] = None,
    allow_origin: Annotated[list[str] | None, Option(metavar="ORIGIN", help="A web page that may call it.")] = None,
    allow_host: Annotated[
        list[str] | None, Option(metavar="NAME", help="A name by which it may be reached without a key.")
    ] = None,
    max_requests: Annotated[int, Option(metavar="N", min=1, help="The most requests in flight.")] = 2_048,
    max_body_mb: Annotated[int, Option(metavar="N", min=1, help="The largest request, in MiB.")] = 32,
    grace: Annotated[
        float, Option(metavar="N", min=0, help="Seconds that requests get to finish once it is stopped.")
    ] = 30,
) -> None:
    """Route the requests of any OpenAI client.

    Give the client this server's address, and the model gearshift. --seconds, --first-token, --risk and --usd are each
    request's budget. Its x-gearshift-* headers can change them, but cannot raise --usd.
    """
    from gearshift_adapters.server import Server
    from gearshift_adapters.server.access import require_safe_address

    require_safe_address(host, keyed=key is not None)  # before any model is fetched
    agent, budget = options.build(_traces, limits=options.settings._limits_over(attempts=_ATTEMPTS))
    server = Server(
        agent,
        budget=budget if first_token is None else replace(budget, first_token=first_token),
        key=key,
        aliases=alias or (),
        allow_origins=allow_origin or (),
        allow_hosts=allow_host or (),
        max_requests=max_requests,
        max_body=max_body_mb * 2**20,
    )
    _allow_many_sockets()
    with suppress(KeyboardInterrupt):  # being stopped is how a server ends well
        run_until_stopped(_serve(agent, server.listen(host, port, grace=grace)))


async def _serve(agent: Orchestrator, listening: AbstractAsyncContextManager[str]) -> None:
    import gc
    import logging

    import anyio

    from gearshift_adapters.cli.running import warmed

    failures = logging.StreamHandler()
    failures.setLevel(logging.WARNING)
    logging.getLogger("gearshift").addHandler(failures)
    async with warmed(agent), listening as url:
        gc.freeze()  # so that full collections do not walk the modules again
        tell(f"Serving {url}")
        await anyio.sleep_forever()


def _traces(state: Path) -> Callable[[Trace], None]:
    from gearshift_adapters.reports.files import BatchedTraces

    until_exit.callback((traces := BatchedTraces(state)).flush)
    return traces


def _allow_many_sockets() -> None:
    """A stream takes two or more, and many systems start a process with room for 1,024."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            most = 65_536 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))
