"""The tools with which a model passes the conversation to a specialist."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from zlib import crc32

from gearshift.prompts import prompt
from gearshift.runtime.tool_call import ToolExecution
from gearshift.types.specialist import Specialist
from gearshift.types.tool import Toolset, tool

_LONGEST_NAME = 64


@dataclass(frozen=True, slots=True)
class _Transfer:
    """The function of one such tool. It is the call itself that counts, so that a replayed one does too."""

    specialist: str

    async def __call__(self) -> str:
        return f"Asked for {self.specialist}."


def handoff_tools(specialists: Mapping[str, Specialist]) -> Toolset:
    """A tool for each specialist that takes hand-offs, by the specialist's name."""
    return {
        name: tool(
            _Transfer(name),
            name=_tool_name(name),
            description=prompt("handoff_tool", name=name, description=each.description),
            read_only=True,
        )
        for name, each in specialists.items()
        if each.handoff
    }


def _tool_name(specialist: str) -> str:
    """The name of a specialist's tool. One that is changed to suit providers gets a checksum, to keep it apart."""
    name = f"transfer_to_{specialist.replace(' ', '_')}"
    plain = re.sub(r"[^a-zA-Z0-9_-]", "", name)[:_LONGEST_NAME]
    return name if plain == name else f"{plain[: _LONGEST_NAME - 8]}{crc32(ascii(name).encode()):08x}"


def recipient(calls: Sequence[ToolExecution]) -> str | None:
    """The first specialist that a turn's calls ask for."""
    functions = (call.tool.function for call in calls if call.tool and not call.is_error)
    return next((each.specialist for each in functions if isinstance(each, _Transfer)), None)
