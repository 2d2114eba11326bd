"""Model calls in the journal: what was said, what it answered, and what it cost."""

from __future__ import annotations

from dataclasses import asdict
from itertools import accumulate, count
from typing import Any

import anyio

from gearshift.errors import ModelError, RunError
from gearshift.inference.client import ModelClient
from gearshift.journal.keys import JournalKeys
from gearshift.journal.log import JournalLog
from gearshift.models.call import Completion, ModelCall
from gearshift.models.spending import OverBudget
from gearshift.runtime.hooks import Next
from gearshift.telemetry.cost import Cost
from gearshift.telemetry.spans import Span, Usage
from gearshift.types.backend import DISPENSABLE
from gearshift.types.messages import Message
from gearshift.types.reply import CallDraft


class ModelCallLog:
    """The model calls of a run, over all its executions."""

    def __init__(self, models: ModelClient, log: JournalLog, keys: JournalKeys) -> None:
        self.starved = False
        """A call went unanswered for want of a model or of money, so another execution may get further."""
        self._models = models
        self._log = log
        self._keys = keys
        self._replayed: set[str] = set()
        """Every place that holds a reply which came from the journal."""
        self._bills = count()
        self._halted: tuple[str, Exception] | None = None

    async def complete(self, call: ModelCall, live: Next[ModelCall, Completion]) -> Completion:
        """The hook on model calls."""
        if call.purpose in DISPENSABLE:
            return await live(call)
        key = self._keys.take("reply")
        if (kept := self._log.facts.get(key)) is not None:
            self._replayed.update(accumulate(key.split("/"), "{}/{}".format))
            await anyio.lowlevel.checkpoint()
            with self._log.reading():
                return self._restore(kept, call)
        self._log.require_working()
        if self._halted:
            raise RunError(self._halted[0]) from self._halted[1]
        try:
            completion = await live(call)
        except (ModelError, OverBudget) as error:
            self.starved = True
            self._log.note(key, {"error": str(error), "fault": getattr(error, "fault", None)}, "tentative")
            raise
        self._log.note(key, _stored(completion), "reply")
        return completion

    def halt(self, reason: str, cause: Exception) -> None:
        """Let no model reply in this execution, since the reply would bind the next one to what went wrong."""
        self.starved, self._halted = True, (reason, cause)

    def hung_up(self, text: str) -> None:
        if (key := self._keys.peek("reply", -1)) not in self._log.facts:
            self._log.note(key, {"text": text}, "reply")

    def restore_prompt(self, messages: list[Message]) -> bool:
        """Put back the results and notices that a turn's journalled reply was written to. False if it has none.

        They hold times, and signed reasoning and prompt caches need them word for word.
        """
        key, start = self._keys.take("prompt"), _tail_start(messages)
        if self._keys.peek("reply") not in self._log.facts:
            return False
        with self._log.reading():
            kept = self._log.facts.get(key, ())
            attached = {each.call_id or _first_line(each.text): each.attachments for each in messages[start:]}
            messages[start:] = [
                Message(role, text, call_id=id, is_error=failed).attach(attached.get(id or _first_line(text), ()))
                for role, text, id, failed in kept
            ]
        return True

    def keep_prompt(self, messages: list[Message]) -> None:
        """Note the results and notices that a model is about to be sent."""
        tail = [[each.role, each.text, each.call_id, each.is_error] for each in messages[_tail_start(messages) :]]
        if tail or self._keys.peek("prompt", -1) in self._log.facts:
            self._log.note(self._keys.peek("prompt", -1), tail)

    def any_replayed_in(self, place: str) -> bool:
        return place in self._replayed

    def bill(self, span: Span) -> None:
        """Note what a request cost, even one that failed or was cancelled."""
        if span.usage:
            self._log.note(
                f"bill {self._log.execution}.{next(self._bills)}", {"usd": span.usd, "usage": asdict(span.usage)}
            )

    def carry_bills(self) -> None:
        """Count earlier executions' costs in this one's budget and result. As spans, they would count twice."""
        costs = [
            Cost(bill["usd"], 1, bill["usage"]["input"], bill["usage"]["output"], bill["usage"]["estimated"])
            for key, bill in self._log.facts.items()
            if key.startswith("bill ")
        ]
        if costs:
            self._models.run.recorder.spans[0].attributes["earlier"] = asdict(sum(costs[1:], costs[0]))
            self._models.spend.carry(sum(cost.usd or 0.0 for cost in costs))

    def _restore(self, kept: dict[str, Any], call: ModelCall) -> Completion:
        if "error" in kept:
            raise ModelError(kept["error"], fault=kept["fault"]) if kept["fault"] else OverBudget(kept["error"])
        endpoints = self._models.endpoints(call.tier, call._prefer)
        author = next((each for each in endpoints if each.name == kept.get("endpoint")), None)
        if not isinstance(kept["text"], str):
            raise TypeError("a reply is not text")
        calls = [
            CallDraft(id, name, [arguments], opaque, position=position, closed=True, cut=cut)
            for position, (id, name, arguments, opaque, cut) in enumerate(kept.get("calls", ()))
        ]
        usage, opaque = Usage(output=kept.get("tokens", 0)), dict(kept["opaque"]) if author else {}
        return Completion(kept["text"], calls, kept.get("finished", "stop"), usage, opaque, author)


def _tail_start(messages: list[Message]) -> int:
    """Where the results and notices that end a history begin."""
    start = len(messages)
    while start and messages[start - 1].role in ("tool", "notice"):
        start -= 1
    return start


def _first_line(text: str) -> str:
    """What tells one notice from another, since the times that it states come later."""
    return text.partition("\n")[0]


def _stored(reply: Completion) -> dict[str, Any]:
    return {
        "endpoint": reply._endpoint.name if reply._endpoint else None,
        "text": reply.text,
        "calls": [
            [each.provider_id, each.name, "".join(each.fragments), each.opaque, each.cut] for each in reply.calls
        ],
        "finished": reply.finish,
        "opaque": reply.opaque,
        "tokens": reply.usage.output,
    }
