"""How a command ends when it fails or is stopped: one line, no traceback, and the conventional exit status."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Callable, Coroutine, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NoReturn, TypeVar

T = TypeVar("T")

FAILED, BAD_INPUT, PAUSED = 1, 2, 3
_SIGNALLED = 128
_BROKEN_PIPE = _SIGNALLED + 13

until_exit = ExitStack()
"""Holds what must stay open for the whole command, such as MCP servers."""


class _Stopped(KeyboardInterrupt):
    """Ctrl-C or SIGTERM, with the signal's number."""

    def __init__(self, number: int) -> None:
        self.number = number


@contextmanager
def clean_exit() -> Iterator[None]:
    """Turn a `GearshiftError`, Ctrl-C, SIGTERM or a closed pipe into `SystemExit`."""
    try:
        with _on_signals(_stop), until_exit:
            yield
            sys.stdout.flush()
    except KeyboardInterrupt as stop:
        number = stop.number if isinstance(stop, _Stopped) else signal.SIGINT
        _exit(_SIGNALLED + number, "interrupted" if number == signal.SIGINT else "terminated")
    except BrokenPipeError:
        for stream in (sys.stdout, sys.stderr):  # or Python's last flush would complain
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        sys.exit(_BROKEN_PIPE)
    except Exception as error:
        from gearshift import ConfigError, GearshiftError
        from gearshift_adapters.terminal.text import one_line

        if not isinstance(error, GearshiftError):
            raise
        _exit(BAD_INPUT if isinstance(error, ConfigError) else FAILED, one_line(str(error)))


def run_until_stopped(work: Coroutine[Any, Any, T]) -> T:
    """Run a command's event loop. A first Ctrl-C or SIGTERM cancels `work` and lets it clean up; a second does not."""
    import asyncio

    import anyio

    signals: list[int] = []

    async def supervise() -> T:
        loop, scope = asyncio.get_running_loop(), anyio.CancelScope()

        def cancel(number: int) -> None:
            if signals:
                _abandon(number)
            signals.append(number)
            loop.call_soon_threadsafe(scope.cancel)

        with _on_signals(cancel), scope:
            value = await work
            if not signals:
                return value
        raise _Stopped(signals[0])

    return asyncio.run(supervise())


@contextmanager
def _on_signals(handle: Callable[[int], None]) -> Iterator[None]:
    numbers = [number for number in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, lambda number, _: handle(number)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _stop(number: int) -> NoReturn:
    raise _Stopped(number)


def _abandon(number: int) -> NoReturn:
    """Leave at once. Local model servers notice that their parent has gone."""
    if os.isatty(2):
        os.write(2, b"\x1b[?25h\n")  # the spinner hides the cursor
    os._exit(_SIGNALLED + number)


def _exit(status: int, message: str) -> NoReturn:
    with suppress(OSError):
        sys.stderr.write(f"gearshift: {message}\n")
    sys.exit(status)
