"""A copy of what one call sends and receives, without its secrets, for a bug report."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from gearshift_adapters.models.history import Json
from gearshift_adapters.models.stream_reader import StreamReader
from gearshift_adapters.models.target import ProviderTarget

_PLAIN_HEADERS = ("accept", "accept-encoding", "content-type", "anthropic-version", "anthropic-beta")
_LEFT_OUT = ("api_key", "api_base", "client", "extra_headers")
_log: ContextVar[list[Json] | None] = ContextVar("wire_log", default=None)


@contextmanager
def wire_log() -> Iterator[list[Json]]:
    """The requests that are made inside the block, each with the events that answered it."""
    requests: list[Json] = []
    token = _log.set(requests)
    try:
        yield requests
    finally:
        _log.reset(token)


def note_request(
    via: str, headers: Mapping[str, str], body: Json, reader: StreamReader, target: ProviderTarget
) -> None:
    """Inside `wire_log`, keep the request and make `reader` keep what it reads. Elsewhere, do nothing."""
    if (requests := _log.get()) is None:
        return
    events: list[Any] = []
    requests.append(
        {
            "via": via,
            "headers": {name: value if name in _PLAIN_HEADERS else "[hidden]" for name, value in headers.items()},
            "body": _redacted({name: value for name, value in body.items() if name not in _LEFT_OUT}, target),
            "events": events,
        }
    )
    read = reader.read

    def keep_and_read(event: Json) -> bool | None:
        events.append(_redacted(event, target))
        return read(event)

    reader.read = keep_and_read  # type: ignore[method-assign]


def _redacted(value: Any, target: ProviderTarget) -> Any:
    if isinstance(value, Mapping):
        return {target.redact(str(name)): _redacted(each, target) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_redacted(each, target) for each in value]
    if isinstance(value, str):
        return target.redact(value)
    return value if value is None or isinstance(value, int | float) else type(value).__name__
