"""Lazy results, such as generators and cursors. Their work is the tool's own, so it is done inside the call."""

from __future__ import annotations

import asyncio
import copy
import dataclasses
import inspect
import io
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Iterator, Sized
from concurrent.futures import Future
from typing import Any

import anyio
from pydantic import BaseModel

from gearshift.errors import ToolError

_MOST_ITEMS = 1_000_000
_DEEPEST = 8
_PLAIN = frozenset({str, int, float, bool, bytes, type(None)})


def drain(value: Any, stopped: Callable[[], bool], depth: int = _DEEPEST) -> Any:
    """`value` with each iterator in it run to its end. It blocks, so it belongs in the tool's thread."""
    if _is_iterator(value):
        if isinstance(value, io.IOBase):
            return value.getvalue() if isinstance(value, io.BytesIO | io.StringIO) else value.read()
        items: list[Any] = []
        for item in value:
            if stopped():
                break
            _append(items, drain(item, stopped, depth - 1))
        return items
    if not _holds(value, _is_iterator, depth):
        return value
    return _rebuilt(value, [drain(part, stopped, depth - 1) for part in _parts(value)])


async def consume(value: Any, in_thread: Callable[[Any], Awaitable[Any]], depth: int = _DEEPEST) -> Any:
    """`value` with nothing lazy left in it. `in_thread` drains a value off the event loop."""
    if not _holds(value, _is_lazy, depth):
        return value
    if isinstance(value, Future) or inspect.isawaitable(value):
        value = await (asyncio.wrap_future(value) if isinstance(value, Future) else value)
    elif isinstance(value, AsyncIterable):
        value = await _collect(value)
    elif type(value).__module__ == "sqlite3":  # its cursors work only in the thread that made them
        value = list(value)
    elif _is_iterator(value):
        value = await in_thread(value)
    else:
        return _rebuilt(value, [await consume(part, in_thread, depth - 1) for part in _parts(value)])
    return await consume(value, in_thread, depth)


async def _collect(stream: AsyncIterable[Any]) -> list[Any]:
    items: list[Any] = []
    try:
        async for item in stream:
            _append(items, item)
            if not len(items) % 1_000:
                await anyio.lowlevel.checkpoint()
    finally:
        if inspect.isasyncgen(stream):
            await stream.aclose()
    return items


def _append(items: list[Any], item: Any) -> None:
    if len(items) == _MOST_ITEMS:
        raise ToolError(f"It was stopped after giving {_MOST_ITEMS:,} items. Ask for fewer.", uncertain=True)
    items.append(item)


def _is_iterator(value: Any) -> bool:
    """Whether it is an iterator or a pager. What has a size, fields or a text of its own is a value."""
    return isinstance(value, Iterator) or (
        isinstance(value, Iterable)
        and not isinstance(value, Sized | BaseModel | Awaitable)
        and not dataclasses.is_dataclass(value)
        and not any("__str__" in vars(base) for base in type(value).__mro__[:-1])
    )


def _is_lazy(value: Any) -> bool:
    is_stream = isinstance(value, AsyncIterable) and not isinstance(value, Sized)
    return is_stream or isinstance(value, Future) or inspect.isawaitable(value) or _is_iterator(value)


def _holds(value: Any, test: Callable[[Any], bool], depth: int) -> bool:
    if type(value) in _PLAIN or depth < 0:
        return False
    if type(value) not in (dict, list, tuple) and test(value):
        return True
    return any(_holds(part, test, depth - 1) for part in _parts(value) if part is not value)


def _fields(value: Any) -> list[str]:
    if isinstance(value, BaseModel):
        return list(vars(value))
    if dataclasses.is_dataclass(type(value)):
        return [field.name for field in dataclasses.fields(value) if hasattr(value, field.name)]
    return []


def _parts(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, list | tuple) else [getattr(value, name) for name in _fields(value)]


def _rebuilt(value: Any, parts: list[Any]) -> Any:
    if isinstance(value, dict):
        return dict(zip(value, parts, strict=True))
    if isinstance(value, list | tuple):
        return parts if isinstance(value, list) else getattr(value, "_make", tuple)(parts)
    record = copy.copy(value)
    for name, part in zip(_fields(value), parts, strict=True):
        object.__setattr__(record, name, part)  # it may be frozen
    return record
