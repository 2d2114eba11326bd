"""Checks: functions that judge a candidate answer."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from gearshift._util import threads
from gearshift.errors import CheckError, ConfigError, ToolError
from gearshift.types.context import Context
from gearshift.types.signature import Signature


@dataclass(frozen=True, slots=True)
class Verdict:
    """A check's or approver's answer. The `feedback` on a refusal goes to the model."""

    ok: bool
    feedback: str = ""

    def __bool__(self) -> bool:
        return bool(self.ok)


CheckFunction = Callable[..., Any]


@dataclass(frozen=True, slots=True)
class Check:
    """A check function, and the arguments that it takes after the candidate."""

    name: str
    function: CheckFunction
    signature: Signature
    values: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, function: CheckFunction, name: str | None = None) -> Check:
        if not callable(function):
            raise ConfigError(f"The check {name or function!r} is not a function. Give one that takes the answer.")
        name = name or str(getattr(function, "__name__", "check")).replace("<lambda>", "check")
        return cls(name, function, Signature(function, f"Check {name!r}", takes_candidate=True))

    def given(self, arguments: Mapping[str, Any]) -> Check:
        try:
            return replace(self, values=self.signature.validate(arguments))
        except ToolError as error:
            raise ConfigError(f"Check {self.name!r} cannot be called. {error}") from None

    async def judge(self, candidate: Any, context: Context[Any], raised: Callable[[Exception], str]) -> Verdict:
        """A check that raises has rejected the candidate, as `int(answer) == 4` does on prose. `raised` words that."""
        try:
            verdict = await threads.call(self.signature.bind(self.function, self.values, context, candidate))
        except Exception as error:
            return Verdict(False, raised(error))
        if isinstance(verdict, Verdict):
            return verdict
        if type(verdict).__name__ != "bool":  # by name, so that numpy's passes too
            raise CheckError(f"Check {self.name!r} returned {type(verdict).__name__}. Return a bool or a Verdict.")
        return Verdict(bool(verdict))


def guard_of(function: CheckFunction | None) -> Check | None:
    if function is not None and not callable(function):
        raise ConfigError(f"The guard {function!r} is not a function. Give one that takes the task.")
    return None if function is None else Check.of(function).given({})
