"""A function's docstring, as a tool's description and the notes on its parameters."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from functools import partial
from typing import Any

_MARKUP = {"args", "arguments", "parameters", "params", "param", "type", "optional"}


def read_docstring(function: Callable[..., Any]) -> tuple[str, dict[str, str]]:
    """The description, and the note on each parameter. Whatever the notes leave out is in the description."""
    text = inspect.getdoc(function.func if isinstance(function, partial) else function) or ""
    if "\n" not in text:
        return text, {}
    import docstring_parser

    try:
        parsed, names = docstring_parser.parse(text), inspect.signature(function).parameters
    except (docstring_parser.ParseError, ValueError, IndexError):
        return text, {}
    parameters = [each for each in parsed.params if each.arg_name in names]
    summary = (parsed.description or "").strip()
    told = " ".join([summary, *(f"{each.arg_name} {each.type_name} {each.description}" for each in parameters)])
    untold = _words(text) - _words(told) - _MARKUP - {name.lower() for name in names}
    return text if untold else summary, {each.arg_name: each.description for each in parameters if each.description}


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))
