"""A reader of the steps in a planner's reply, while that is still being written."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from gearshift._util.json_scanner import JsonScanner
from gearshift._util.model_json import decode, find_json
from gearshift.errors import PlanError
from gearshift.planning.written_step import says_nothing

_OPENING = re.compile(r'"steps"\s*:\s*\[')
_BETWEEN = re.compile(r"[\s,]*")
_KEY = re.compile(r'"([^"\n]{1,80})"\s*:')
_RESTATES_THE_TASK = ("task", "goal", "plan")


class PlanReader:
    """One reply, split into its steps and what stands around them."""

    def __init__(self) -> None:
        self.expects_more = False
        """A comma has followed the latest step."""
        self._before: str | None = ""
        """The latest text, until the list of steps opens."""
        self._around: list[str] = []
        self._scanner: JsonScanner | None = None
        self._fragments: list[str] = []
        self._closed = False

    def feed(self, text: str) -> Iterator[dict[str, Any]]:
        """The steps that `text` completes. Raises `PlanError` at the first that is no JSON object."""
        if self._before is not None:
            text = self._before + text
            if (opening := _OPENING.search(text)) is None:
                self._around.append(text[:-200])
                self._before = text[-200:]
                return
            self._around.append(text[: opening.end()])
            text, self._before = text[opening.end() :], None
        position = 0
        while position < len(text) and not self._closed:
            if self._scanner is None:
                start, position = position, between.end() if (between := _BETWEEN.match(text, position)) else position
                self.expects_more |= "," in text[start:position]
                if text[position : position + 1] != "{":
                    self._between_steps(text[position : position + 1])
                    break
                self._scanner = JsonScanner()
            end = self._scanner.feed(text, position)
            self._fragments.append(text[position:end])
            if end is None:
                return
            written, position = "".join(self._fragments), end
            self._scanner, self._fragments, self.expects_more = None, [], False
            try:
                yield decode(written)
            except ValueError as error:
                raise PlanError(f"A step is not valid JSON: {error}.") from None
        if self._closed:
            self._around.append(text[position:])

    def finish(self) -> None:
        if self._before is not None:
            raise PlanError('The reply is not JSON of the form {"steps": [...]}.')
        if not self._closed:
            raise PlanError("The plan breaks off before its end. Write a shorter one.")

    def require_nothing_else(self) -> None:
        """Raise `PlanError` if the reply says more than its steps do, as with a second plan or an "answer"."""
        found = find_json("".join(self._around))
        strays = [key for value in found.values for key in _meaningful_keys(value)]
        for written, _ in found.broken:
            strays += _KEY.findall(_OPENING.sub("", written, count=1))
        if strays:
            raise PlanError(f'The reply has "{strays[0]}" beside its steps. Give one {{"steps": [...]}} and no more.')

    def _between_steps(self, mark: str) -> None:
        if mark not in ("", "]"):
            raise PlanError('Each step must be a JSON object, such as {"id": "a", "task": "...", "needs": []}.')
        self._closed = mark == "]"


def _meaningful_keys(value: Any) -> Iterator[str]:
    for key, each in value.items() if isinstance(value, dict) else ():
        if isinstance(each, dict):
            yield from _meaningful_keys(each)
        elif not (says_nothing(key, each) or (key in _RESTATES_THE_TASK and isinstance(each, str))):
            yield key
