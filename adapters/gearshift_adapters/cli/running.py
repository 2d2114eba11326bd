"""What commands that run an agent have in common. It is heavy, so they import it inside their functions."""

from __future__ import annotations

import asyncio
import json
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import typer
from pydantic import TypeAdapter

from gearshift import ApprovalRequest, ConfigError, GearshiftError, Orchestrator, Pause, Result
from gearshift.internal import RunStream
from gearshift_adapters.cli.exits import FAILED, PAUSED, run_until_stopped
from gearshift_adapters.terminal import print_summary, watch
from gearshift_adapters.terminal.answer import AnswerWriter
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


async def always_pause(request: ApprovalRequest) -> Pause:
    return Pause()


def approver(pause: bool, temporal: str | None) -> Callable[[ApprovalRequest], Any] | None:
    if pause and temporal is not None:
        raise ConfigError("With --temporal the worker's agent decides whether to pause. Leave --pause out.")
    return always_pause if pause else None


def finish(work: Coroutine[Any, Any, Result[str]]) -> None:
    """Do a command's one run, and exit as its status says."""
    result = run_until_stopped(work)
    if result.pending:
        console().print("To go on: gearshift resume ID --approve CALL (or --refuse CALL), with the same options.")
    if result.status != "ok":
        raise typer.Exit(PAUSED if result.pending else FAILED)


async def await_worker(running: Awaitable[Result[str]], as_json: bool) -> Result[str]:
    """Wait for a run on a Temporal worker, and show how it ended."""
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


async def follow(agent: Orchestrator, stream: RunStream[str], as_json: bool) -> Result[str]:
    """Show a run as it goes, and then its summary: even if it fails or is stopped, since it has spent something."""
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


def print_json(value: object) -> None:
    """Print a pydantic model or a dataclass as one line of ASCII, which is safe on any terminal."""
    sys.stdout.write(json.dumps(json.loads(TypeAdapter(type(value)).dump_json(value))) + "\n")
    sys.stdout.flush()
