"""A single turn: a run of one step, which ends at the model's first answer or tool calls."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from gearshift.engine.execution import Execution
from gearshift.events import TextDelta
from gearshift.forecast.stats import wall_clock
from gearshift.planning.solve import Answer, Solver
from gearshift.planning.steps import PreparedStep, best_answer, whole_task
from gearshift.runtime.step import Attempt
from gearshift.runtime.turn import RETURNED_AT, TurnTerms
from gearshift.strategies.context import RunContext
from gearshift.telemetry.caller_tools import after_tools
from gearshift.types.messages import Message
from gearshift.types.output import TEXT
from gearshift.types.result import Result


class TurnExecution(Execution):
    """The execution of a single turn. Its trace begins with the tools that the caller has run since the last one."""

    def __init__(self, ctx: RunContext, terms: TurnTerms) -> None:
        super().__init__(ctx)
        self._solver: _TurnSolver = _TurnSolver(ctx, terms)
        self._terms = terms
        self._began = wall_clock()

    def result(self) -> Result[Any]:
        result, terms, request = super().result(), self._terms, self._run.request
        best, last, whole = self._solver.best(), terms.last_calls, result.trace.spans[0]
        whole.attributes.pop("reason", None)  # it goes to the log, and may quote the caller's messages
        if self._withheld:
            return result
        if best and (best.accepted or best.cut) and not self._solver.has_said_other_than(best):
            *before, reply = best.messages
            result.messages = [*before, _stamped(reply)]
            whole.attributes["finish"] = "length" if best.cut else "tool_calls" if reply.calls else "stop"
            whole.status = "ok" if best.cut else whole.status
        else:
            result.messages = [*request.history, request.task, *terms.progress]
        if last and (since := last.opaque.get(RETURNED_AT)) is not None and since < self._began:
            result.trace = after_tools(result.trace, [(call.id, call.name) for call in last.calls], self._began - since)
        return result


def _stamped(reply: Message) -> Message:
    return replace(reply, opaque={**reply.opaque, RETURNED_AT: wall_clock()}) if reply.calls else reply


class _TurnSolver(Solver):
    """A solver whose one step is a single turn. Tool calls and a cut reply count as its answer."""

    def __init__(self, ctx: RunContext, terms: TurnTerms) -> None:
        super().__init__(ctx)
        self._terms = terms

    async def solve(self) -> None:
        run, ctx = self._run, whole_task(self._ctx).ctx
        ctx.messages, ctx.tools = (*ctx.messages, *self._terms.progress), {}  # there is none for it to run
        await self._as_one_step(PreparedStep(ctx))
        state, attempt = ctx.state, ctx.state.answer
        assert attempt
        if attempt.cut:
            self.status = state.result.status = "limit"
            self.reason = state.result.reason = "The reply was cut off at its token limit."
            state.result.model = attempt.messages[-1].model
        if attempt.cut or (attempt.accepted and attempt.messages[-1].calls):
            if not attempt.spoken and (words := self._words(attempt)):
                run.emit(TextDelta("\n\n" * run.spoke + words))
            attempt.spoken = True
        if run.too_late_after(attempt.error):
            self.status = "deadline"
        self._raise_if_unserved()

    def best(self) -> Attempt | None:
        if self.whole is None:
            return None
        return last if (last := self.whole.answer) and last.cut else best_answer(self._run, self.whole)

    def has_said_other_than(self, attempt: Attempt) -> bool:
        """Whether the caller has been given the start of another reply, which never ended."""
        return self.status != "ok" and self._run.spoke and not attempt.spoken

    def answer(self) -> Answer | None:
        if self.whole is None or (best := self.best()) is None:
            return None
        return Answer(best.value if best.valid and not best.messages[-1].calls else self._words(best), self.whole)

    def _words(self, attempt: Attempt) -> str | None:
        """The output of a reply that holds no whole answer."""
        return (attempt.messages[-1].text or None) if self._run.request.output is TEXT else None
