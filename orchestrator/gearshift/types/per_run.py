"""Settings that are text, or a function of the run's `Context` that gives text: instructions and keys."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from gearshift._util import threads
from gearshift.errors import ConfigError
from gearshift.types.context import Context

TextFunction = Callable[[Context[Any]], str | Awaitable[str]]
Instructions = str | TextFunction
KeyFunction = Callable[[Context[Any]], str | Awaitable[str | None] | None]


def instructions_of(given: Instructions | None) -> Instructions:
    if given is not None and not isinstance(given, str):
        require_text_function("instructions", given)
    return given or ""


def require_text_function(name: str, function: Any) -> None:
    try:
        inspect.signature(function).bind(None)
    except (TypeError, ValueError):
        what = "a function with other parameters" if callable(function) else f"a {type(function).__name__}"
        raise ConfigError(f"{name} must be a str, or a function that takes a Context, not {what}.") from None


async def instructions_for(given: Instructions, context: Context[Any]) -> str:
    if isinstance(given, str):
        return given
    try:
        text = await threads.call(given, context)
    except Exception as error:
        raise ConfigError(f"The instructions function raised {type(error).__name__}: {error}") from error
    if not isinstance(text, str):
        raise ConfigError(f"The instructions function returned a {type(text).__name__}. Return text.")
    return text


async def key_for(function: KeyFunction, context: Context[Any], model_id: str) -> str | None:
    """The run's key, or None if it has none. An error's own words are not repeated, since they could quote a key."""
    try:
        key = await threads.call(function, context)
    except Exception as error:
        raise ConfigError(f"The api_key function of {model_id} raised {type(error).__name__}.") from error
    if not isinstance(key, str | None):
        raise ConfigError(f"The api_key function of {model_id} returned a {type(key).__name__}. Return text or None.")
    key = (key or "").strip()
    if not (key.isascii() and key.isprintable()):
        raise ConfigError(f"The api_key function of {model_id} returned a key that is not one line of ASCII text.")
    return key or None
