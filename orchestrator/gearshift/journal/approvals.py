"""Approvals in the journal: each call that was put off, as it was shown, and the answer that came for it."""

from __future__ import annotations

import json
from typing import Any

from gearshift._util.text import to_jsonable
from gearshift.errors import ConfigError
from gearshift.journal.log import ANSWERS, PAUSED, JournalLog
from gearshift.runtime.tool_call import ToolExecution
from gearshift.types.approval import REFUSED, Approvals, Pause, refusal_in

_CHANGED = "Not run: this is no longer the call that was approved, since the tool or its inputs have changed."


class ApprovalLog:
    """The calls of a run that were put off, over all its executions. An answer is a refusal, or None for a yes."""

    def __init__(self, log: JournalLog) -> None:
        self._log = log
        with log.reading():
            self.answers: dict[str, str | None] = {
                id: each for given in log.marks[ANSWERS] for id, each in given.items()
            }
            self._shown = [call["call_id"] for pending in log.marks[PAUSED] for call in pending]

    def answer(self, approvals: Approvals) -> None:
        """Store all of these answers, or none. One that is given again must agree with the first."""
        fresh = {}
        for call_id, answer in approvals.items():
            if not (call_id in self._shown or call_id in self.answers or self.has(call_id)):
                waiting = ", ".join(each for each in dict.fromkeys(self._shown) if each not in self.answers)
                raise ConfigError(
                    f"Run {self._log.run_id!r} has no call {call_id!r} that waits for approval. "
                    + (f"These do: {waiting}." if waiting else "None does.")
                )
            refusal = refusal_in(answer)
            if call_id not in self.answers:
                fresh[call_id] = refusal
            elif (self.answers[call_id] is None) != (refusal is None):
                raise ConfigError(
                    f"Call {call_id!r} of run {self._log.run_id!r} was {'approved' if refusal else 'refused'} before, "
                    "and that cannot be changed."
                )
        if fresh and self._log.result is None:
            self.answers |= fresh
            self._log.mark(ANSWERS, fresh)

    def inside(self, call_id: str) -> Approvals:
        """The answers for the calls of the run that this call started, by the ids that they have there."""
        return {
            id.removeprefix(f"{call_id}/"): True if refusal is None else refusal.removeprefix(REFUSED)
            for id, refusal in self.answers.items()
            if id.startswith(f"{call_id}/")
        }

    def has(self, call_id: str) -> bool:
        return f"shown {call_id}" in self._log.facts

    def put_off(self, call: ToolExecution) -> None:
        self._log.note(f"shown {call.id}", [call.name, to_jsonable(call.arguments), to_jsonable(call.values)])

    def require_tool(self, call_id: str, call: ToolExecution) -> None:
        """Refuse to resume without the tool of a paused call. The model would be told so, and the approval lost."""
        if call.resumable or self.answers.get(call_id) or f"ending {call_id}" in self._log.facts:
            return
        if (self.has(call_id) and not call.tool) or any(each.startswith(f"{call_id}/") for each in self._shown):
            raise ConfigError(
                f"Run {self._log.run_id!r} paused at a call of {call.name}, and there is no such tool here. "
                "Resume it with the tools that it had."
            )

    def ruling(self, call: ToolExecution) -> str | Pause | None:
        if refusal := self.answers.get(call.id):
            return refusal
        with self._log.reading():
            name, arguments, shown = self._log.facts[f"shown {call.id}"]
        if not (_same([name, arguments], [call.name, call.arguments]) and _restore_values(call, shown)):
            return _CHANGED
        return None if call.id in self.answers else Pause()


def _restore_values(call: ToolExecution, shown: dict[str, Any]) -> bool:
    """Give the call the values that were shown, where a default has changed or is made afresh each time."""
    assert call.tool
    if changed := {name: value for name, value in shown.items() if not _same(value, call.values.get(name))}:
        try:
            call.values = call.tool.signature.validate(call.arguments | changed)
        except Exception:
            return False
    return _same(_unordered(shown), _unordered(to_jsonable(call.values)))


def _same(one: Any, other: Any) -> bool:
    return json.dumps(to_jsonable(one), sort_keys=True) == json.dumps(to_jsonable(other), sort_keys=True)


def _unordered(data: Any) -> Any:
    """Data with its lists sorted, since a set is shown as a list, in an order that differs between processes."""
    if isinstance(data, dict):
        return {key: _unordered(value) for key, value in data.items()}
    return sorted(json.dumps(_unordered(each), sort_keys=True) for each in data) if isinstance(data, list) else data
