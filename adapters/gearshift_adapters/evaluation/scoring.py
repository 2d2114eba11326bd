"""The judgement of whether an answer is right."""

from __future__ import annotations

import inspect
import json
import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any

from gearshift import CheckError, ConfigError, Context, Verdict
from gearshift.internal import as_text, threads, to_jsonable
from gearshift_adapters.task_files import Row

_MARKED = re.compile(r"\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}|(?:\banswer(?: is\b ?:?| ?:)|####(?= *-?\d[\d,.]*$))\s*(.+)")
_NUMBER = re.compile(r"(?<![\w.])-?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?=\.\d))(?:\.\d+)?(?:e[-+]?\d{1,4})?(?:/\d+)?")
_CLAUSE_END = re.compile(r"[.,:;!)](?:\s|$)|\n")
_DOUBT = re.compile(r"\b(?:not|never|or|nor)\b|n['\u2019]t\b")
_FENCE = re.compile(r"```\w*\n(.*?)```", re.DOTALL)
_WRAPPING = " \n.!。\"'“”()"


def matches(answer: str, expected: Any) -> bool:
    """Whether `answer` gives `expected`: a number, some text, a bool, or a list or object as JSON."""
    if isinstance(expected, list | dict):
        try:
            return bool(json.loads([answer, *_FENCE.findall(answer)][-1]) == expected)
        except (ValueError, RecursionError):
            return False
    reply, wanted = _plain(answer), _plain(str(expected))
    if reply == wanted:
        return True
    marked = [boxed or rest for boxed, rest in _MARKED.findall(reply)]
    if _NUMBER.fullmatch(number := wanted.removesuffix("%").strip()):
        given = _NUMBER.findall(marked[-1])[:1] if marked else _NUMBER.findall(reply)[-1:]
        return bool(given) and _value(given[0]) == _value(number)
    final, wanted = marked[-1] if marked else reply, wanted.strip(_WRAPPING)
    last_line = final.rpartition("\n")[2].strip(_WRAPPING)
    if not wanted or wanted in (final.strip(_WRAPPING), last_line):
        return bool(wanted)
    opening = _CLAUSE_END.split(final, maxsplit=1)[0].strip(_WRAPPING)
    if opening == wanted:
        return not final.partition(wanted)[2].lstrip(", ").startswith("or ")
    lead = last_line.removesuffix(wanted)
    return lead != last_line and lead[-1] in " \"'“(" and not _DOUBT.search(_CLAUSE_END.split(lead)[-1])


def equals(answer: Any, row: Row) -> bool:
    """Whether a typed answer is the expected value. Of an object, only the fields that are expected count."""
    given, expected = to_jsonable(answer), row.expected
    if isinstance(given, list | dict) and isinstance(expected, str) and expected[0] in "[{":
        with suppress(ValueError, RecursionError):
            expected = json.loads(expected)
    if isinstance(given, dict) and not isinstance(expected, dict):
        if len(given) != 1:
            raise ConfigError(
                f"Task {row.id!r} expects one value, and its answer has the fields {', '.join(given)}. "
                f'Name the field, as in {{"{next(iter(given), "name")}": ...}}, or give a scorer.'
            )
        (given,) = given.values()
    if isinstance(expected, dict):
        return isinstance(given, dict) and all(
            name in given and _same(given[name], expected[name]) for name in expected
        )
    return _same(given, expected)


def _same(given: Any, expected: Any) -> bool:
    if isinstance(given, list | dict):
        return bool(given == expected)
    one, other = _plain(as_text(given)), _plain(as_text(expected))
    return _value(one) == _value(other) if _NUMBER.fullmatch(one) and _NUMBER.fullmatch(other) else one == other


def _plain(text: str) -> str:
    """Without case, Markdown emphasis, currency signs or uneven spacing."""
    text = unicodedata.normalize("NFKC", text).casefold().replace("\u2212", "-")
    text = re.sub(r"\*\*|`|\\?[$€£]", "", text)
    return "\n".join(" ".join(line.split()) for line in text.splitlines() if line.strip())


def _value(number: str) -> Decimal | str:
    return number if "/" in number else Decimal(number.replace(",", ""))


def known_columns(row: Row) -> dict[str, Any]:
    """What a run may know of its row, which is all but the expected answer."""
    columns = {name: value for name, value in row.extra.items() if name != "answer"}
    return {**columns, "id": row.id, "task": row.task}


class Judge:
    """A user's scorer or check: a function of an answer and, if it takes a second argument, the task's columns."""

    def __init__(self, role: str, function: Callable[..., Any]) -> None:
        self._function = function
        self._name = f"The {role} {getattr(function, '__name__', function)!r}"
        for self._arguments in (2, 1):
            try:
                bound = inspect.signature(function).bind(*range(self._arguments))
                hints = (str(bound.signature.parameters[name].annotation) for name in list(bound.arguments)[1:])
                self._takes_context = any(re.search(r"\bContext\b", hint) for hint in hints)
                return
            except (TypeError, ValueError):
                continue
        raise ConfigError(f"{self._name} must be a function of (answer) or (answer, row).")

    async def check(self, answer: Any, row: Row, context: Context[Any]) -> Any:
        """Its verdict, reached without the expected answer."""
        return await self._call(answer, context if self._takes_context else known_columns(row))

    async def score(self, answer: Any, row: Row) -> bool:
        try:
            verdict = await self._call(answer, {**row.extra, "id": row.id, "task": row.task, "expected": row.expected})
        except Exception as error:
            raise CheckError(
                f"{self._name} raised {type(error).__name__} on task {row.id!r}: {error}. "
                "Return False for an answer that it cannot read."
            ) from error
        if not isinstance(verdict, Verdict) and type(verdict).__name__ != "bool":  # by name, so numpy's passes too
            raise CheckError(f"{self._name} returned {type(verdict).__name__} on task {row.id!r}. Return a bool.")
        return bool(verdict)

    async def _call(self, answer: Any, columns: object) -> Any:
        return await threads.call(self._function, *(answer, columns)[: self._arguments])
