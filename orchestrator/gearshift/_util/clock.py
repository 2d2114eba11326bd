"""The clock of the running event loop."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable


def loop_clock() -> Callable[[], float]:
    """What `anyio.current_time` reads. It is read for every chunk, and asyncio's own only passes the call on."""
    loop = asyncio.get_running_loop()
    return time.monotonic if getattr(loop.time, "__func__", None) is asyncio.BaseEventLoop.time else loop.time
