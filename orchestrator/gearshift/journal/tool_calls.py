"""Tool calls in the journal, by id: that an effect is about to start, and how each call ended."""

from __future__ import annotations

import json
import typing
from base64 import b64decode, b64encode
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from pydantic import TypeAdapter

from gearshift._util.text import to_jsonable
from gearshift.errors import ConfigError
from gearshift.journal.log import JournalLog
from gearshift.prompts import clip
from gearshift.runtime.locks import Key, LockRequest
from gearshift.runtime.tool_call import EffectStatus, ToolExecution
from gearshift.types.content import Formatted
from gearshift.types.document import Document
from gearshift.types.messages import Attachment, Image
from gearshift.types.result import Effect


@dataclass(frozen=True, slots=True)
class ToolOutcome:
    """How a tool call ended. It is stored as a list of these fields, in this order."""

    output: str
    is_error: bool
    status: EffectStatus
    seconds: float = 0.0
    value: Any = None

    def typed_value(self, function: Callable[..., Any]) -> Any:
        """The value as the type that the tool says it returns, or failing that as JSON data."""
        if self.value is not None:
            with suppress(Exception):  # no annotation, or one that pydantic cannot build
                return TypeAdapter(typing.get_type_hints(function)["return"]).validate_json(json.dumps(self.value))
        return self.value


_IN_FLIGHT = ToolOutcome(
    "Interrupted while running. It may have taken effect; its outcome is unknown.", True, "unknown"
)
_RESTATED = ToolOutcome(
    "Not run: the same call was interrupted before, and may have taken effect.", True, "not_started"
)


class ToolCallLog:
    """The tool calls of a run, over all its executions."""

    def __init__(self, log: JournalLog) -> None:
        self._log = log
        self._unreached = {
            key.removeprefix("effect "): self._effect(key.removeprefix("effect "), started)
            for key, started in log.facts.items()
            if key.startswith("effect ") and started
        }
        self._earlier = dict(self._unreached)
        self._doubtful = [(each.tool, each.arguments) for each in self._earlier.values() if each.status == "unknown"]
        self._changed: set[Key] = set()
        """What now reads otherwise in the workspace than it did when the model saw it."""
        self.stale: set[str] = set()
        """The edits that were meant for the files as they were before the run was resumed."""

    @property
    def unreached(self) -> list[Effect]:
        """The effects of earlier executions that this one has not come to."""
        return list(self._unreached.values())

    @property
    def workspace_changed(self) -> bool:
        """Whether the run's fork has been applied to the real files, or may have been."""
        return "commit" in self._log.facts

    def used_ids(self) -> list[str]:
        facts = self._log.facts
        ended = [key.removeprefix("ending ") for key in facts if key.startswith("ending ")]
        return ended + [value for key, value in facts.items() if "/call#" in key and isinstance(value, str)]

    def recall(self, call: ToolExecution) -> ToolOutcome | None:
        """How the call ended before. A fork dies with its process, so the calls in it are made again."""
        ending = self._ending(call.id)
        if ending and ending.status != "not_started" and call.in_fork:
            return ending if self.workspace_changed else None
        self._unreached.pop(call.id, None)
        if ending is _IN_FLIGHT and call.resumable:
            del self._earlier[call.id]
            return None
        if ending is None and call.step.state.step.tool and self._in_doubt(call):
            return _RESTATED  # a planner retries what failed, and unlike a model with tools it cannot look first
        return ending

    async def starting(self, effect: Effect) -> None:
        key = f"effect {effect.call_id}"
        self._log.note(key, [effect.tool, to_jsonable(effect.arguments), effect.step_id])
        try:
            await self._log.flush()
        except BaseException:
            self._log.note(key, None)
            raise

    def ended(self, call: ToolExecution) -> None:
        before = self._ending(call.id) if call.in_fork else None
        first = before if before and before.status == "done" else None
        if call.in_fork and call.lock:
            self._compare(call, call.lock, first)
        if not first and call.id not in self._earlier:
            value = to_jsonable(call.value) if call.step.state.step.tool else None
            if value is not None and isinstance(call.value, bytes):
                self._log.note(f"bytes {call.id}", b64encode(call.value).decode())
            if images := [each.url for each in call.attachments if isinstance(each, Image)]:
                self._log.note(f"images {call.id}", images)
            if documents := [asdict(each) for each in call.attachments if isinstance(each, Document)]:
                self._log.note(f"documents {call.id}", documents)
            self._log.note(f"ending {call.id}", [call.output, call.is_error, call.status, call.seconds, value])

    def value(self, call: ToolExecution, outcome: ToolOutcome) -> Any:
        """What a tool step returned. JSON cannot hold bytes, so they have a fact of their own."""
        assert call.tool
        if (encoded := self._log.facts.get(f"bytes {call.id}")) is None:
            return _with_documents(outcome.typed_value(call.tool.function))
        with self._log.reading():
            return b64decode(encoded)

    def attachments(self, call_id: str) -> tuple[Attachment, ...]:
        images, documents = (self._log.facts.get(f"{kind} {call_id}", ()) for kind in ("images", "documents"))
        with self._log.reading():
            return (*map(Image, images), *(Document(**each) for each in documents))

    def add_unreached(self, effects: list[Effect]) -> None:
        """Add the unreached effects to a run's own."""
        effects[:] = [*self._unreached.values(), *(each for each in effects if each.call_id not in self._unreached)]

    def _compare(self, call: ToolExecution, lock: LockRequest, first: ToolOutcome | None) -> None:
        """Note the reads that now differ, and the edits that rest on them.

        A new fork has whatever was done to the real files meanwhile, which replayed replies know nothing of. The first
        release journalled reads in their plain form.
        """
        if call.has_effects:
            if self._changed.intersection(lock.writes) or (first and call.is_error and not first.is_error):
                self.stale.add(call.id)
        elif first is None:
            self._changed.difference_update(lock.reads)
        elif first.output not in (call.output, call.value.plain if isinstance(call.value, Formatted) else None):
            self._changed.update(lock.reads)

    def _in_doubt(self, call: ToolExecution) -> bool:
        return bool(self._doubtful) and (call.name, to_jsonable(call.arguments)) in self._doubtful

    def _ending(self, call_id: str) -> ToolOutcome | None:
        if kept := self._log.facts.get(f"ending {call_id}"):
            with self._log.reading():
                return ToolOutcome(*kept)
        return _IN_FLIGHT if self._log.facts.get(f"effect {call_id}") else None

    def _effect(self, call_id: str, started: list[Any]) -> Effect:
        tool, arguments, step_id = started
        ending = self._ending(call_id) or _IN_FLIGHT
        return Effect(tool, arguments, ending.status, step_id, call_id, clip(ending.output, 1_000), ending.is_error)


def _with_documents(data: Any) -> Any:
    """JSON data with its documents as they were before it was stored."""
    if type(data) is list:
        return list(map(_with_documents, data))
    if type(data) is not dict:
        return data
    if data.keys() == {"url", "name", "pages"}:
        with suppress(ConfigError):
            return Document(**data)
    return {key: _with_documents(item) for key, item in data.items()}
