"""The hooks that a workspace puts round a run's calls, and the state that they work on."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from gearshift import Completion, ModelCall, ToolInvocation
from gearshift.internal import in_thread, result_content
from gearshift_adapters.coding.patch import Changes
from gearshift_adapters.coding.rules import nested_rules, with_nested_rules
from gearshift_adapters.coding.shell import CommandResult
from gearshift_adapters.coding.tools import NAMES
from gearshift_adapters.coding.views import Views
from gearshift_adapters.coding.whole_file import Next, Project, WholeFileFormat
from gearshift_adapters.coding.working_copy import WorkingCopy


@dataclass(slots=True)
class RunState:
    """What the forks of one run share."""

    carried: Changes
    """The changes that it began with."""
    first_test: asyncio.Future[CommandResult] | None = None
    rules: dict[str, str] | None = None
    """The nested AGENTS.md files, once they have been read."""
    poor_callers: set[object] = field(default_factory=set)
    """The models that have shown that they cannot work with tools."""


@dataclass(frozen=True, slots=True)
class ForkState:
    """The insides of one fork."""

    copy: WorkingCopy
    views: Views
    run: RunState


class WorkspaceHooks:
    """The hooks of one workspace. `state_of` gives the state of a context's `workspace`, if that is a fork."""

    def __init__(self, state_of: Callable[[object], ForkState | None], whole_file: WholeFileFormat) -> None:
        self._state_of = state_of
        self._whole_file = whole_file

    async def model_call(self, call: ModelCall, next: Next) -> Completion:
        if (fork := self._state_of(call.context.workspace)) is None:
            return await next(call)
        fork.views.of(call.context)  # the step has begun, so what others change from now on is news to it
        rules: dict[str, str] = {}
        if any(message.role == "tool" for message in call.messages):
            rules = fork.run.rules if fork.run.rules is not None else await in_thread(partial(_read_rules, fork))
        if rules:
            call = replace(call, messages=with_nested_rules(call.messages, rules, fork.copy.layout.root))
        project = Project(fork.copy, partial(_read_rules, fork))
        return await self._whole_file.complete(call, next, project, fork.run.poor_callers)

    async def tool_call(self, call: ToolInvocation, next: Callable[[ToolInvocation], Awaitable[Any]]) -> Any:
        """The user's own tools may write in the fork's folder, so they are watched as the shell is."""
        fork = self._state_of(call.context.workspace)
        if fork is None or call.read_only or call.name in NAMES or not fork.copy.snapshot.taken.done():
            return await next(call)
        watch = await in_thread(partial(fork.views.watch, call.context))
        try:
            result = await next(call)
        except Exception:
            await in_thread(partial(fork.views.review, call.context, watch))
            raise
        notes = await in_thread(partial(fork.views.review, call.context, watch))
        if not notes:
            return result
        shown = result_content(result)
        text = "\n".join([*notes, shown.text])
        return [text, *shown.attachments] if shown.attachments else text


def _read_rules(fork: ForkState) -> dict[str, str]:
    if fork.run.rules is None:
        snapshot = fork.copy.snapshot
        fork.run.rules = nested_rules(snapshot.layout, snapshot.folder, snapshot.listing(fork.copy.require_open).files)
    return fork.run.rules
