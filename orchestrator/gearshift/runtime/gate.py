"""The effect gate, and the two things that it waits for: signals, and the choice of a draft."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

import anyio

from gearshift.runtime.draft import Draft, Proposal

if TYPE_CHECKING:
    from gearshift.runtime.run import Run
    from gearshift.runtime.tool_call import ToolExecution


class Signal(NamedTuple):
    """Something that must happen before any effect does. `name` is that of the span in which it is awaited."""

    name: str
    event: anyio.Event
    holds_approvals: bool = True
    """Until then, nobody is asked to approve a read either."""

    async def wait(self, run: Run) -> None:
        if not self.event.is_set():
            with run.span("wait", self.name):
                await self.event.wait()


@dataclass(frozen=True, slots=True)
class EffectGate:
    """The one answer to "may this effect run yet?". Plans and drafts each pass a stricter copy to the work in them."""

    signals: tuple[Signal, ...] = ()
    """Those beyond the run's own."""
    draft: Draft | None = None
    """The draft that must be chosen before any effect outside its fork."""
    made: list[ToolExecution] = field(default_factory=list)
    """The calls that a council has just made for its members, which its merger does not make again."""

    def after(self, signal: Signal) -> EffectGate:
        return replace(self, signals=(*self.signals, signal))

    async def wait(self, run: Run, calls: Sequence[ToolExecution]) -> None:
        """Return once all of `calls` may run. A draft's become effects of the run only then."""
        for signal in (*run.signals, *self.signals):
            if any(call.has_effects or (call.needs_approval and signal.holds_approvals) for call in calls):
                await signal.wait(run)
        for call in (call for call in calls if call.has_effects) if self.made else ():
            self._recall(call)
        if self.draft is None:
            return
        outside = [call for call in calls if call.pending and call.has_effects and not call.in_fork]
        if held := outside or [call for call in calls if call.needs_approval and not self.draft.asks_approval]:
            await self._propose(run, self.draft, held)

    async def wait_to_pause(self, run: Run, call: ToolExecution) -> None:
        """Wait until the call's draft is chosen. A pause stops the whole step, so it is held back like an effect."""
        if self.draft and not call.proposed:
            later = (each for each in call.turn if each.pending and each.needs_approval and each is not call)
            await self._propose(run, self.draft, [call, *later])

    async def _propose(self, run: Run, draft: Draft, calls: Sequence[ToolExecution]) -> None:
        with run.span("wait", "choice"):
            made = await draft.propose(Proposal(calls))
        for call in (*calls, *calls[0].turn):
            call.proposed = True
        for call, first in zip(calls, made.calls, strict=True):
            if first is call:
                call.list_effect()
            else:
                with run.span("wait", "shared call"):
                    await first.wait()
                    if first.held:  # its draft is about to pause the step
                        await anyio.sleep_forever()
                call.take_result(first)

    def _recall(self, call: ToolExecution) -> None:
        """Give a call the result of the same one in `made`. After any other effect, each is made anew."""
        if first := next((each for each in self.made if Proposal([each]) == Proposal([call])), None):
            self.made.remove(first)
            call.take_result(first)
        else:
            self.made.clear()
