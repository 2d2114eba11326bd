"""The fit of a call to a context window: it moves to a larger model, or its history is compacted."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from gearshift.errors import ModelError
from gearshift.inference.histories import KnownHistory
from gearshift.inference.retries import complete
from gearshift.models.call import Completion, ModelCall, needs_of, preamble_tokens
from gearshift.models.endpoints import Endpoint, Needs
from gearshift.prompts import prompt
from gearshift.types.messages import Message

if TYPE_CHECKING:
    from gearshift.inference.client import ModelClient
    from gearshift.runtime.run import Run

_NOTE = "window"
"""The entry of a reply's `opaque` that says how its prompt was fitted. It travels with the history, to later runs."""
_REPLY_TOKENS = 8_192
_SHRINK = (0.7, 0.5, 0.5, 0.5, 0.5)
"""What is kept of a prompt each time a provider says that it is too long."""
_NOTABLE_TOKENS = 2_000


async def complete_in_window(client: ModelClient, call: ModelCall) -> Completion:
    """`complete`, for a call whose history may have outgrown its model. `call.messages` is left as it is."""
    needs, history = client.histories.measure(call)
    abilities = Needs(tools=needs.tools, images=needs.images, documents=needs.documents)
    endpoints = client.endpoints(call.tier, call._prefer)
    able = [each for each in endpoints if not each.misfit(abilities)]
    if not able and (kind := _unreadable(call.messages, abilities, endpoints)):
        client.run.notice(kind, f"No model takes {kind}, so those that tools returned are left out.")
        return await complete_in_window(client, replace(call, messages=[_hide(kind, each) for each in call.messages]))
    if not able or client.run.request.turn:  # a caller that keeps its own history decides what to leave out of it
        return await complete(client, call, needs)
    fit = _WindowFit(client.run, call, able, needs.tokens, history)
    fit.choose()
    shares, first = iter(_SHRINK), None
    while True:
        fit.announce()
        try:
            completion = await complete(client, fit.call, needs if fit.call is call else needs_of(fit.call))
        except ModelError as error:
            if error.fault == "window":
                shorter = (share := next(shares, None)) is not None and fit.shrink(share)
            else:
                shorter, first = fit.step_down(), first or error
            if not shorter or call._listener.failed():
                raise (failure := first or error) from failure.__cause__
        else:
            return fit.close(completion)


class _WindowFit:
    """One call, in the form and for the model in which it is to be sent."""

    def __init__(self, run: Run, call: ModelCall, able: Sequence[Endpoint], tokens: int, history: KnownHistory) -> None:
        self._run = run
        self._history = history
        self._whole = self.call = call
        self._whole_tokens = self._tokens = tokens
        self._able = able
        self._target = able[0]
        note, same_run = _last_note(call.messages)
        self._ceilings: dict[str, int] = dict(note.get("ceilings", {}))
        """By model id: the largest prompt to send, in our estimate, since its provider refused a larger one."""
        self._cuts = [0, 0]
        self._announced = note.get("cuts") if same_run else None

    def choose(self) -> None:
        """The first model with room for everything, or else the one with the most room and as much as it takes."""
        whole, able = self._whole, self._able
        for each in able:
            if self._room(each) >= self._whole_tokens:
                self._target = each
                if each is not able[0]:
                    self.call = replace(whole, _prefer=each)
                return
        self._target = max(able, key=self._room)
        room = int(self._room(self._target)) - preamble_tokens(whole.system, whole.tools)
        short = self._history.compact(whole.messages, room)
        self.call = replace(whole, messages=short.messages, _prefer=self._target)
        self._cuts, self._tokens = [short.left_out, short.clipped], needs_of(self.call).tokens

    def shrink(self, share: float) -> bool:
        """Every model that seemed large enough has failed. Returns whether there is a shorter prompt to try."""
        refused = self._tokens
        for each in self._able:
            self._ceilings[each.model.id] = int(min(self._room(each), share * refused))
        self._able = [self._target, *self._able]
        self.choose()
        return self._tokens < refused

    def step_down(self) -> bool:
        """Every model that is large enough is down. Returns whether the prompt can be made to fit one of the rest."""
        down = [each for each in self._able if (each.profile.window or math.inf) >= self._tokens]
        self._able = [each for each in self._able if each not in down]
        if not self._able:
            return False
        self._whole = replace(self._whole, _avoid=[*self._whole._avoid, *down])
        self.choose()
        return self._tokens <= (self._target.profile.window or math.inf)

    def announce(self) -> None:
        name = self._target.model.id
        if self._target is not self._able[0]:
            first = self._able[0].model.id
            self._run.notice("window", f"About {self._whole_tokens:,} tokens are too many for {first}. Using {name}.")
        if any(self._cuts) and self._cuts != self._announced:
            self._announced = left_out, clipped = self._cuts
            self._run.notice(
                "compacted",
                f"The history was compacted for {name} from about {self._whole_tokens:,} tokens to {self._tokens:,} "
                f"(messages left out: {left_out}, shortened: {clipped}).",
            )

    def close(self, completion: Completion) -> Completion:
        too_few = self._tokens >= _NOTABLE_TOKENS and 0 < completion.usage.input < self._tokens / 2
        # What a page costs varies too much between providers to judge by.
        if too_few and completion._endpoint and not any(each.documents for each in self.call.messages):
            self._run.notice(
                "truncated",
                f"{completion._endpoint.model.id} read {completion.usage.input:,} tokens of about {self._tokens:,}, so "
                "its server may have cut the prompt. Raise the server's context size, or state it: Model(window=...).",
            )
        if self._ceilings or any(self._cuts):
            return replace(
                completion, opaque={**completion.opaque, _NOTE: {"ceilings": self._ceilings, "cuts": self._cuts}}
            )
        return completion

    def _room(self, endpoint: Endpoint) -> float:
        """The tokens of prompt that leave room for a reply."""
        window, params = endpoint.profile.window, endpoint.model.params
        ceiling = self._ceilings.get(endpoint.model.id, math.inf)
        if window is None:
            return ceiling
        limits = (self._whole.max_tokens, params.get("max_tokens"), params.get("max_completion_tokens"))
        reply = min((each for each in limits if isinstance(each, int)), default=min(_REPLY_TOKENS, window // 4))
        return min(ceiling, window - min(reply, window // 2))


def _unreadable(messages: Sequence[Message], needs: Needs, endpoints: Sequence[Endpoint]) -> str | None:
    """The kind of attachment to leave out of tools' results: one that is enough to leave out, if there is one."""
    without = {"documents": replace(needs, documents=False), "images": replace(needs, images=False)}
    returned = [kind for kind in without if any(getattr(each, kind) and each.role != "user" for each in messages)]
    return min(returned, key=lambda kind: all(each.misfit(without[kind]) for each in endpoints), default=None)


def _hide(kind: str, message: Message) -> Message:
    if not getattr(message, kind) or message.role == "user":
        return message
    emptied: dict[str, Any] = {kind: ()}
    return replace(message, text=f"{message.text}\n{prompt(f'{kind}_hidden')}", **emptied)


def _last_note(messages: Sequence[Message]) -> tuple[Mapping[str, Any], bool]:
    """How the last reply's prompt was fitted, and whether that reply belongs to the present task."""
    same_run = True
    for message in reversed(messages):
        if message.role == "assistant":
            return message.opaque.get(_NOTE) or {}, same_run
        same_run = same_run and message.role != "user"
    return {}, False
