"""Hooks: functions that wrap each model call, tool call and check of a run."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from gearshift._util.threads import is_async
from gearshift.errors import ConfigError
from gearshift.models.call import Completion, ModelCall
from gearshift.runtime.nesting import inside
from gearshift.types.checks import Verdict
from gearshift.types.tool import ToolInvocation

CallT = TypeVar("CallT")
ResultT = TypeVar("ResultT")
Next = Callable[[CallT], Awaitable[ResultT]]
Hook = Callable[[CallT, Next[CallT, ResultT]], Awaitable[ResultT]]


@dataclass(frozen=True, slots=True)
class Hooks:
    """One function for each kind of call, made of every hook that wraps it; None where no hook does."""

    model_call: Hook[ModelCall, Completion] | None = None
    tool_call: Hook[ToolInvocation, Any] | None = None
    check: Hook[str, Verdict] | None = None
    """Wraps a check. What it passes on is the call id that the check is given."""

    @classmethod
    def of(cls, hooks: Iterable[object]) -> Hooks:
        """The user's hooks, checked and composed with the first outermost."""
        if not isinstance(hooks, Iterable) or isinstance(hooks, str):
            raise ConfigError("hooks takes a list, such as hooks=[Cache()].")
        composed = cls()
        for hook in hooks:
            model_call, tool_call = getattr(hook, "model_call", None), getattr(hook, "tool_call", None)
            methods = [each for each in (model_call, tool_call) if each is not None]
            if isinstance(hook, type) or not methods or not all(map(is_async, methods)):
                raise ConfigError(
                    f"{hook!r} is not a hook. Give an instance with `async def model_call(self, call, next)`, "
                    "`async def tool_call(self, call, next)` or both."
                )
            composed = composed.around(cls(model_call and partial(_checked, hook, model_call), tool_call))
        return composed

    def around(self, inner: Hooks) -> Hooks:
        return Hooks(
            _nest(self.model_call, inner.model_call),
            _nest(self.tool_call, inner.tool_call),
            _nest(self.check, inner.check),
        )


def _nest(outer: Hook[CallT, ResultT] | None, inner: Hook[CallT, ResultT] | None) -> Hook[CallT, ResultT] | None:
    if outer is None or inner is None:
        return outer or inner
    return lambda call, last: outer(call, lambda call: inner(call, last))


async def _checked(
    owner: object, hook: Hook[ModelCall, Any], call: ModelCall, next: Next[ModelCall, Any]
) -> Completion:
    """Call a user's `model_call`, and mark a completion that no model gave."""
    asked = False

    def ask(call: ModelCall) -> Awaitable[Any]:
        nonlocal asked
        asked = True
        return next(call)

    with inside(call.context):
        completion = await hook(call, ask)
    if not isinstance(completion, Completion):
        raise ConfigError(
            f"{type(owner).__name__}.model_call returned {type(completion).__name__}. "
            "Return a Completion, such as the one from `await next(call)`."
        )
    by_model = (asked and completion._endpoint) or completion._origin == "format"
    return completion if by_model else replace(completion, _origin="hook")
