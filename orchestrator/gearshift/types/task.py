"""One input of `Orchestrator.map`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gearshift.types.messages import Attachment


@dataclass(frozen=True, slots=True)
class Task:
    """A task with an `id`, which becomes its result's `task_id`. `deps`, if given, replace those of the whole map."""

    id: str
    input: str | Sequence[str | Attachment]
    deps: Any = None
