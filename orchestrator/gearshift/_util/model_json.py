"""JSON as models write it: the one decoder, and the search for values among prose and fences."""

from __future__ import annotations

import json
import math
import re
from dataclasses import dataclass, field
from typing import Any

from gearshift._util.json_scanner import JsonScanner

_OPENING = re.compile(
    r"""```(?P<language>[\w+-]{0,20})[ \t]{0,20}\r?\n?
      | \{(?=\s*+(?:["'“}]|//|\w++\s*+:[\s"']|\Z))
      | \[(?=\s*+(?:["'{\[\]\d-]|true\b|false\b|null\b|\Z))""",
    re.VERBOSE,
)
_CONTAINER = re.compile(r"\s*+[{\[]")
_LINE_END = re.compile(r"[ \t.`*]*+(?:\r?\n|\Z)")
_BRACKET = re.compile(r"[{}\[\]]")
_AFTER_A_KEY = re.compile(r'(?:\A\s*+|,\s*+)"[^"\n]*+"\s*+:\s*+\Z')
_MORE_MEMBERS = re.compile(r'[\s\]}]*+,\s*+["{\[]')
_JSON_FENCES = ("", "json", "jsonc", "json5")
_DEEPEST = 200


class Number(float):
    """A number that remembers how it was written, since a float would lose some of its digits."""

    written: str


def _number(written: str) -> float:
    value = float(written)
    if not math.isfinite(value):
        raise ValueError(f"{written[:40]} is not a finite number")
    if repr(value) == written:
        return value
    number = Number(value)
    number.written = written
    return number


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs) and (twice := [key for key, item in pairs if value[key] != item]):
        raise ValueError(f"the key {twice[0]!r} has two values")
    return value


_DECODER = json.JSONDecoder(strict=False, parse_float=_number, parse_constant=_number, object_pairs_hook=_object)


def decode(text: str) -> Any:
    """The one value that `text` is. Strings may hold raw line breaks. Raises `ValueError`."""
    try:
        value = _DECODER.decode(text.strip())
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if text.count("[") + text.count("{") <= _DEEPEST:
        return value
    level = [value]
    for _ in range(_DEEPEST):  # so that whatever walks the value has the stack for it
        inner = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        if not (level := [item for items in inner for item in items]):
            return value
    raise ValueError("it is nested too deeply")


@dataclass(slots=True)
class Found:
    """The JSON in a reply."""

    values: list[Any] = field(default_factory=list)
    broken: list[tuple[str, str]] = field(default_factory=list)
    """Each stretch that begins like JSON and is not, with what is wrong."""
    fenced_text: list[str] = field(default_factory=list)
    """What stands in plain fences and is not JSON."""
    whole: bool = False
    """The reply is one value and nothing else."""
    mentioned: list[Any] = field(default_factory=list)
    """Those of `values` that stand in the middle of a sentence."""


def find_json(text: str) -> Found:
    """The outermost values in `text`, in linear time. A part of a broken value is never taken for a value."""
    try:
        return Found([decode(text)], whole=True)
    except ValueError:
        found, position, in_fence, depth = Found(), 0, False, 0
    while opening := _OPENING.search(text, position):
        before = text[position : opening.start()]
        for bracket in _BRACKET.findall(before):
            depth = depth + 1 if bracket in "{[" else max(0, depth - 1)
        start, position, language = opening.start(), opening.end(), opening["language"]
        if language is None:
            position = JsonScanner().feed(text, start) or len(text)
            if _is_aside(text, start, position):
                continue
            if depth or _AFTER_A_KEY.search(before) or _MORE_MEMBERS.match(text, position):
                found.broken.append((text[start:position], "its brackets or quotes do not make one value"))
            else:
                in_sentence = before.rstrip(" `")[-1:].isalnum() and not _LINE_END.match(text, position)
                _add(found, text[start:position], mentioned=in_sentence)
        elif in_fence or (language.lower() in _JSON_FENCES and _CONTAINER.match(text, position)):
            in_fence, depth = not in_fence, 0
        elif (end := text.find("```", position)) >= 0:  # code, whose braces are not JSON unless all of it is
            body, position = text[position:end].strip(), end + 3
            try:
                found.values.append(decode(body))
            except ValueError:
                found.fenced_text += [body] if language.lower() in (*_JSON_FENCES, "text") else []
    return found


def only_value(text: str) -> Any:
    """The one value in `text`, whatever surrounds it. Raises `ValueError` if there is none, or any doubt."""
    found = find_json(text)
    if found.broken or not found.values or any(value != found.values[0] for value in found.values):
        raise ValueError("it is not one JSON value")
    return found.values[0]


def _add(found: Found, written: str, *, mentioned: bool) -> None:
    try:
        found.values.append(decode(written))
        found.mentioned += found.values[-1:] if mentioned else []
    except ValueError as error:
        if written[0] == "{" or any(mark in written for mark in "\"',"):  # and not a link such as [2024 report]
            found.broken.append((written, str(error)))


def _is_aside(text: str, start: int, end: int) -> bool:
    """Whether a short pair of brackets is part of a sentence, as the citation [1] and the placeholder {} are."""
    if any(mark in text[start:end] for mark in "\"',:"):
        return False
    before = text[max(0, start - 40) : start].rstrip(" \t`*")
    leads = ("\n", "json") if text[start:end].replace(" ", "") == "{}" else (":", "\n", "json")  # defaults would fit it
    return not (before.endswith(leads) or not before) or not _LINE_END.match(text, end)
