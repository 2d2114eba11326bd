"""A reader of the steps in a planner's reply, while that is still being written."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from gearshift._util.json_scanner import JsonScanner
from gearshift._util.model_json import decode
from gearshift.errors import PlanError
from gearshift.types.plan import Step

_OPENING = re.compile(r'"steps"\s*:\s*\[')
_BETWEEN = re.compile(r"[\s,]*")
_FIELDS = ("id", "task", "tool", "args", "needs", "check", "check_args", "tools", "specialist", "difficulty", "kind")


class PlanReader:
    def __init__(self) -> None:
        self._before: str | None = ""
        self._scanner: JsonScanner | None = None
        self._fragments: list[str] = []
        self._closed = False

    def feed(self, text: str) -> Iterator[Step]:
        """The steps that `text` completes. Raises `PlanError` at the first that is malformed."""
        if self._before is not None:
            text = self._before + text
            if (opening := _OPENING.search(text)) is None:
                self._before = text[-200:]
                return
            text, self._before = text[opening.end() :], None
        position = 0
        while position < len(text) and not self._closed:
            if self._scanner is None:
                position = between.end() if (between := _BETWEEN.match(text, position)) else position
                if text[position : position + 1] != "{":
                    self._between_steps(text[position : position + 1])
                    return
                self._scanner = JsonScanner()
            end = self._scanner.feed(text, position)
            self._fragments.append(text[position:end])
            if end is None:
                return
            written, position = "".join(self._fragments), end
            self._scanner, self._fragments = None, []
            yield _step(written)

    def finish(self) -> None:
        if self._before is not None:
            raise PlanError('The reply is not JSON of the form {"steps": [...]}.')
        if not self._closed:
            raise PlanError("The plan breaks off before its end. Write a shorter one.")

    def _between_steps(self, mark: str) -> None:
        if mark not in ("", "]"):
            raise PlanError('Each step must be a JSON object, such as {"id": "a", "task": "...", "needs": []}.')
        self._closed = mark == "]"


def _step(written: str) -> Step:
    try:
        data = decode(written)
    except ValueError as error:
        raise PlanError(f"A step is not valid JSON: {error}.") from None
    fields: dict[str, Any] = {name: data[name] for name in _FIELDS if data.get(name) not in (None, "")}
    fields["id"] = _name(fields.get("id"))
    if isinstance(fields.get("needs"), list):
        fields["needs"] = [_name(need) for need in fields["needs"]]
    if "tool" in fields:
        fields.pop("task", None)  # planners like to describe their tool steps
    if not isinstance(fields.get("tools", []), list) or not isinstance(fields.get("kind", ""), str):
        raise PlanError(f"In step {fields['id']!r}, tools must be a list of names and kind must be a word.")
    return Step(**fields)


def _name(value: Any) -> Any:
    return str(value) if isinstance(value, int) else value
