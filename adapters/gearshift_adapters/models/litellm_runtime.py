"""litellm, imported without its side effects and cleared up after."""

from __future__ import annotations

import asyncio
import atexit
import importlib
import logging
import os
import sys
from collections import Counter
from contextlib import suppress
from functools import cache
from typing import Any

from gearshift import ConfigError
from gearshift.internal import after_fork, disown, fork_safe_lock, shut_down_loop

# No .env file is read, and no price list, header list or tokenizer is fetched.
_SETTINGS = {"LITELLM_MODE": "PRODUCTION", "LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_OFFLINE_MODE": "true"}
# What the first call would otherwise import on the event loop.
_NEEDED_LATER = (
    "litellm.proxy.openai_files_endpoints.common_utils",
    "litellm.responses.streaming_iterator",
    "openai.resources.chat",
)
_FLUSH_SECONDS = 1

_importing = fork_safe_lock()
_users: Counter[asyncio.AbstractEventLoop] = Counter()


def load() -> Any:
    """The litellm module. The first call blocks for seconds."""
    with _importing:
        return _import()


@cache
def _import() -> Any:
    ours = "litellm" not in sys.modules  # an application that imported it first keeps its own set-up
    if ours:
        for name, value in _SETTINGS.items():
            os.environ.setdefault(name, value)
    try:
        litellm: Any = importlib.import_module("litellm")
    except ImportError as error:
        raise ConfigError(f"Cannot import litellm: {error}. Run: pip install litellm") from error
    for name in _NEEDED_LATER:
        with suppress(ImportError):
            importlib.import_module(name)
    litellm.suppress_debug_info = True
    if ours:
        _restore_logging()
        _rehearse(litellm)
    # The latest handler runs first. litellm's own would close our connections from a loop that is not theirs.
    atexit.register(shut_down_loop)
    return litellm


def _rehearse(litellm: Any) -> None:
    """A first call loads a tokenizer and a hundred modules, stalling the loop. Make it here, with a mock reply."""
    messages = [{"role": "user", "content": "hi"}]
    with suppress(Exception):
        litellm.token_counter(model="gpt-4o", text="hi")
        list(litellm.completion("openai/gpt-4o", messages, stream=True, api_key="none", mock_response="ok"))
        litellm.llms.custom_httpx.http_handler.get_ssl_configuration()


def _restore_logging() -> None:
    """litellm gives its loggers a handler that prints, and puts filters on other libraries' loggers."""
    for name, logger in list(logging.root.manager.loggerDict.items()):
        if not isinstance(logger, logging.Logger):
            continue
        if not name.startswith("LiteLLM"):
            logger.filters = [each for each in logger.filters if not type(each).__module__.startswith("litellm")]
        elif "LITELLM_LOG" not in os.environ:
            logger.handlers = [each for each in logger.handlers if not type(each).__module__.startswith("litellm")]
            logger.addHandler(logging.NullHandler())
            logger.setLevel(logging.CRITICAL)  # its records quote headers and providers' errors, and so may hold keys


def http_client() -> Any:
    """The running loop's client. litellm's default is shared by all loops, and follows redirects with the key."""
    from litellm.llms.custom_httpx.http_handler import get_async_httpx_client

    return get_async_httpx_client(llm_provider="gearshift", params={"follow_redirects": False})


@after_fork
def _disown_clients() -> None:
    """litellm closes the clients in its cache at exit, and in a forked child those are the parent's."""
    if _users and (litellm := sys.modules.get("litellm")):
        disown(dict(clients := litellm.in_memory_llm_clients_cache.cache_dict))
        clients.clear()
    _users.clear()


def join() -> asyncio.AbstractEventLoop:
    """Count one more user of litellm's connections on the running loop."""
    loop = asyncio.get_running_loop()
    _users[loop] += 1
    return loop


async def leave(loop: asyncio.AbstractEventLoop) -> None:
    """The last user of a loop ends litellm's background tasks and closes its connections there."""
    _users[loop] -= 1
    if _users[loop]:
        return
    del _users[loop]
    from litellm import in_memory_llm_clients_cache as clients
    from litellm.litellm_core_utils.logging_worker import GLOBAL_LOGGING_WORKER as WORKER
    from litellm.responses.streaming_iterator import drain_logging_tasks

    # litellm's own close_litellm_async_clients would also close those that other loops are using.
    suffix = clients.update_cache_key_with_event_loop("")
    idle = [clients.cache_dict.pop(key) for key in list(clients.cache_dict) if key.endswith(suffix)]
    for client in idle:
        with suppress(Exception):
            await client.close()
    with suppress(TimeoutError):
        async with asyncio.timeout(_FLUSH_SECONDS):
            await drain_logging_tasks()
            if not _users:
                await WORKER.flush()
    if not _users:
        await WORKER.stop(timeout=_FLUSH_SECONDS)
