"""The settings of one model call."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, Literal

from gearshift.errors import ConfigError

if TYPE_CHECKING:
    from gearshift.types.backend import ToolSpec


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelSettings:
    """How a reply is to be written, in the terms of OpenAI's chat API. What is set wins over `Model.params`."""

    temperature: float | None = None
    top_p: float | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    seed: int | None = None
    reasoning_effort: str | None = None
    verbosity: str | None = None
    stop: Sequence[str] | None = None
    """The text ends before the first of these. A provider that does not stop there is hung up on."""
    tool_choice: Literal["auto", "none", "required"] | ToolSpec | None = None
    """Whether the model may, may not or must call a tool; or the one that it must call."""
    parallel_tool_calls: bool | None = None

    def __post_init__(self) -> None:
        if isinstance(self.stop, str) or not all(each and isinstance(each, str) for each in self.stop or ()):
            raise ConfigError(f"stop is {self.stop!r:.80}. Give a list of strings, none of them empty.")

    def as_params(self) -> dict[str, Any]:
        """Those that are set, as a chat request spells them."""
        params = {each.name: value for each in fields(self) if (value := getattr(self, each.name)) is not None}
        if stop := params.pop("stop", None):
            params["stop"] = list(stop)
        if self.tool_choice is not None and not isinstance(self.tool_choice, str):
            params["tool_choice"] = {"type": "function", "function": {"name": self.tool_choice.name}}
        return params
