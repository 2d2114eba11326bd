"""What commands that run an agent have in common. It is heavy, so they import it inside their functions."""

from __future__ import annotations

import asyncio
import json
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from pydantic import TypeAdapter

from gearshift import Orchestrator
from gearshift_adapters.terminal.console import console

_PATIENCE_SECONDS = 2


@asynccontextmanager
async def warmed(agent: Orchestrator) -> AsyncIterator[None]:
    """`async with agent`, saying so if the models are slow to start."""
    say = asyncio.get_running_loop().call_later(_PATIENCE_SECONDS, console().print, "Starting the models...")
    async with AsyncExitStack() as stack:
        try:
            await stack.enter_async_context(agent)
        finally:
            say.cancel()
        yield


def print_json(value: object) -> None:
    """Print a pydantic model or a dataclass as one line of ASCII, which is safe on any terminal."""
    sys.stdout.write(json.dumps(json.loads(TypeAdapter(type(value)).dump_json(value))) + "\n")
    sys.stdout.flush()
