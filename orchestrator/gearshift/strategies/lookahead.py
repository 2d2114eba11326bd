"""Lookahead: a quicker model guesses a turn's tool calls while the working model writes them."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from anyio import CancelScope

from gearshift.inference.client import ModelClient
from gearshift.models.call import Listener, ModelCall
from gearshift.runtime.run import Run
from gearshift.runtime.step import Attempt
from gearshift.runtime.tool_call import ToolExecution
from gearshift.tools.guesses import Guesses
from gearshift.types.reply import CallDraft


class Lookahead(Listener):
    """One request, which is shown what the working model is. Nothing that becomes of it matters to the run."""

    def __init__(self, models: ModelClient, guesses: Guesses) -> None:
        self.scope = CancelScope()
        self._models = models
        self._guesses = guesses

    async def run(self, real: ModelCall, tier: str) -> None:
        models = self._models
        endpoint, worker = models.endpoints(tier)[0], models.endpoints(real.tier, real._prefer)[0]
        shares_processor = endpoint.profile.host and endpoint.profile.host == worker.profile.host
        if shares_processor or not models.has_room_to_spare(endpoint):
            return
        call = replace(
            real,
            tier=tier,
            messages=tuple(real.messages),
            purpose="lookahead",
            lane=None,
            _scope=None,
            _listener=self,
            _prefer=endpoint,
            _avoid=[each for each in models.allowed if each is not endpoint],
        )
        with self.scope, models.run.span("draft", "lookahead", guess=True, background=True), suppress(Exception):
            for draft in (await models.complete(call)).calls:
                self.call(draft)

    def call(self, draft: CallDraft) -> None:
        if (arguments := draft.arguments()) is not None and not self.scope.cancel_called:
            self._guesses.start(draft.name, arguments)


def time_tools(run: Run, attempt: Attempt, calls: Sequence[ToolExecution], waited: float, model_seconds: float) -> None:
    """Add a turn to its attempt's times. A turn waits for its longest call, so only a head start on that saves any."""
    longest = max(call.seconds for call in calls)
    others = max((call.seconds for call in calls if not (call.tool and call.tool.guessable)), default=0.0)
    saved = longest - max(call.seconds - call.head_start for call in calls)
    attempt.tool_seconds += waited + saved
    attempt.guessable_seconds += min(longest - others, model_seconds)
    if saved > 0:
        attempt.saved_seconds = (attempt.saved_seconds or 0.0) + saved
        run.notice("lookahead", f"A right guess saved {saved:.2f} s.")
