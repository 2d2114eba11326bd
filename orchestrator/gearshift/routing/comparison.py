"""Whether two models' answers to one step are the same, where that can be told."""

from __future__ import annotations

import json
import re
from typing import Any

from gearshift._util.text import to_jsonable
from gearshift.runtime.step import Attempt

_SHORT = re.compile(r"[-+$€£]?\d[\d,]*(?:\.\d+)?%?|[^\W_]{1,20}(?:[ '_-][^\W_]{1,20}){0,2}")
"""A number, or up to three words. Anything longer can be right in many ways."""
_WRAPPING = " \n.!。\"'`*()"


def same_answer(one: Attempt, other: Attempt, asked: int) -> bool | None:
    """Whether they agree: in their answers, or else in the calls of their first turn, after `asked` messages."""
    if one.valid and other.valid and not (one.messages[-1].calls or other.messages[-1].calls):
        return _same(to_jsonable(one.value), to_jsonable(other.value))
    calls = [each.messages[asked].calls if len(each.messages) > asked else () for each in (one, other)]
    if not all(calls):
        return None
    first, second = (sorted((call.name, call.arguments) for call in each) for each in calls)
    if [name for name, _ in first] != [name for name, _ in second]:
        return False
    return _same(*([json.loads(arguments) for _, arguments in each] for each in (first, second)))


def _same(one: Any, other: Any) -> bool | None:
    """Whether two JSON values agree, or None when they differ only in prose or code."""
    if one == other:
        return True
    if isinstance(one, str) and isinstance(other, str):
        return _same_words(one, other)
    if isinstance(one, dict) and isinstance(other, dict):
        parts = [_same(one.get(key), other.get(key)) for key in one.keys() | other.keys()]
    elif isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
        parts = list(map(_same, one, other))
    else:
        return None if _has_prose(one) and _has_prose(other) else False  # lists of prose may differ in length
    return False if False in parts else None if None in parts else True


def _has_prose(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_prose, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and not _SHORT.fullmatch(value.strip(_WRAPPING))


def _same_words(one: str, other: str) -> bool | None:
    texts = [each.strip(_WRAPPING).casefold() for each in (one, other)]
    if not all(map(_SHORT.fullmatch, texts)):
        return None
    try:
        return len({float(each.replace(",", "").strip("$€£%")) for each in texts}) == 1
    except ValueError:
        first, second = (set(each.split()) for each in texts)
        return True if first == second else None if first < second or second < first else False
