"""Child processes that cannot outlive their parent.

The parent writes one line of JSON to the child's stdin and keeps the pipe open. The child answers with one line on
stdout, and exits when stdin closes, which the system sees to however the parent ends.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import subprocess
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import IO, Any

from gearshift.internal import after_fork

_GRACE_SECONDS = 3
_LOG_LINES = 4


class ChildProcess:
    """The parent's end. It belongs to no event loop, so any of them may wait for it."""

    def __init__(self, module: str, job: Mapping[str, Any], *, quiet: bool) -> None:
        self._process = process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.{module}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE if quiet else None,
            bufsize=0,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            start_new_session=True,  # Ctrl-C is the parent's to handle
        )
        self._finalize = weakref.finalize(self, _stop, process)
        self._log: deque[bytes] = deque(maxlen=_LOG_LINES)
        self._answer = _watch(_read_answer, process.stdout)
        self._exit = _watch(_wait, process, self._log)
        after_fork(self._disown)
        assert process.stdin
        with contextlib.suppress(OSError):  # a child that is already dead is reported by `answer`
            process.stdin.write(json.dumps(job).encode() + b"\n")

    @property
    def alive(self) -> bool:
        return not self._exit.done()

    async def answer(self) -> dict[str, Any]:
        """What the child answered. Failure, or death before an answer, gives `{"error": cause}`."""
        line = await asyncio.wrap_future(self._answer)
        answer: dict[str, Any] = json.loads(line) if line else {"error": await self.cause_of_death()}
        return answer

    async def cause_of_death(self) -> str:
        """Waits for the child to end."""
        status = await asyncio.wrap_future(self._exit)
        ending = f"killed by signal {-status}" if status < 0 else f"exit status {status}"
        log = [" ".join(line.decode(errors="replace").split())[:300] for line in self._log]
        return "; ".join([ending, *filter(None, log)])

    async def stop(self) -> None:
        _watch(self._finalize)
        await asyncio.wrap_future(self._exit)

    def _disown(self) -> None:
        """To a fork of the parent it has ended. The fork must neither stop it nor hold its stdin open."""
        assert self._process.stdin
        self._finalize.detach()
        self._process.stdin.close()
        self._exit = Future()
        self._exit.set_result(0)


def work(job: Callable[[dict[str, Any]], Mapping[str, Any]], cleanup: Callable[[], object] = lambda: None) -> None:
    """The child's end: do the job, answer, and stay until the parent lets go. `cleanup` runs just before exit."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # libraries print
    settings = json.loads(sys.stdin.buffer.readline() or "null")
    if settings is None:
        return

    def follow_parent() -> None:
        try:
            os.read(0, 1)
            cleanup()
        finally:
            os._exit(0)

    threading.Thread(target=follow_parent, daemon=True).start()
    answers.write(json.dumps(job(settings)) + "\n")
    answers.flush()
    threading.Event().wait()


def _watch(function: Callable[..., Any], *args: Any) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()  # so that one cancelled waiter does not cancel it for the others
    threading.Thread(target=lambda: future.set_result(function(*args)), name="gearshift-child", daemon=True).start()
    return future


def _read_answer(stdout: IO[bytes]) -> bytes:
    with stdout:
        return stdout.readline()


def _wait(process: subprocess.Popen[bytes], log: deque[bytes]) -> int:
    if process.stderr:
        with process.stderr:
            log.extend(process.stderr)
    return process.wait()


def _stop(process: subprocess.Popen[bytes]) -> None:
    assert process.stdin
    process.stdin.close()
    try:
        process.wait(_GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
