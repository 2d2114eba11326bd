"""Which lane holds a conversation's prompt cache, and how much of the prompt is in it."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence

from gearshift.types.messages import Message, message_tokens
from gearshift.types.model import Lane

_SMALLEST_CACHED = 1_024
_REMEMBERED_PROMPTS = 4_096


def latest_ask(messages: Sequence[Message]) -> Message:
    """The latest thing that the user said."""
    for message in reversed(messages):
        if message.role == "user":
            return message
    return Message("user")


class PromptCaches:
    """The prompts that left their model's usual lane. Lanes do not share a prompt cache."""

    def __init__(self) -> None:
        self._detours: OrderedDict[int, Lane] = OrderedDict()

    def sent(self, model: str, messages: Sequence[Message], lane: Lane, usual: Lane) -> None:
        if lane == usual and not self._detours:
            return
        key = _key(model, messages)
        self._detours.pop(key, None)
        if lane != usual:
            self._detours[key] = lane
            if len(self._detours) > _REMEMBERED_PROMPTS:
                self._detours.popitem(last=False)

    def warm(self, model: str, messages: Sequence[Message], tokens: int, lane: Lane, usual: Lane) -> int:
        """The leading part of the `tokens` that the model has been sent on that lane, and may have cached."""
        if tokens < _SMALLEST_CACHED:
            return 0
        end = next((index for index in reversed(range(len(messages))) if messages[index].model == model), 0)
        if not end or (sent := tokens - message_tokens(messages[end:])) < _SMALLEST_CACHED:
            return 0
        return sent if self._detours.get(_key(model, messages[:end]), usual) == lane else 0


def _key(model: str, messages: Sequence[Message]) -> int:
    return hash((model, messages[0].text if messages else "", latest_ask(messages).text))
