"""What a workspace and its forks have in common: tools, and checks that run a test command."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from gearshift import ConfigError, Context, Tool, ToolError, Verdict
from gearshift.internal import prompt, require_number
from gearshift_adapters.coding.baseline import program_lookup, require_runnable
from gearshift_adapters.coding.folder import Folder, run_command
from gearshift_adapters.coding.readers import NO_RUN
from gearshift_adapters.coding.real import RealFolder
from gearshift_adapters.coding.shell import Command, CommandResult, environment
from gearshift_adapters.coding.tools import Toolbox
from gearshift_adapters.coding.views import Views

_FEEDBACK_CHARACTERS = 3_000
_TEST_SECONDS = 600
_PATH = re.compile(r"""(["']?)\{path\}\1""")


@dataclass(frozen=True, slots=True)
class WorkspaceSettings:
    """What a workspace hands on to its forks."""

    env: Mapping[str, str] = field(repr=False)
    tools: Sequence[str]
    test: str | None


class Files:
    """The base of `Workspace` and `Fork`."""

    def __init__(self, folder: Folder, settings: WorkspaceSettings, views: Views) -> None:
        self._folder = folder
        self._settings = settings
        self._views = views

    @cached_property
    def tools(self) -> Sequence[Tool[..., Any]]:
        """Tools that read and change the files and run commands. Only `shell` needs approval."""
        return Toolbox(self._folder, self._views, self._settings.env, self._test).tools(self._settings.tools)

    def check(
        self, command: str, *, timeout: float = 600, require_change: bool = True
    ) -> Callable[..., Awaitable[Verdict]]:
        """A check that passes when `command` does, in the fork of the candidate that is being judged.

        It runs without approval. If `command` holds `{path}`, the check takes a `path` argument that goes there. A run
        that has changed no file is refused, since a pass then proves nothing, unless `require_change` is False.
        """
        require_command(command)
        require_number("The timeout of a check", timeout)

        async def judge(context: Context[Any], path: str | None = None) -> Verdict:
            files, shown = self._judged_in(context), command.replace("{path}", path or "")
            try:
                made = files._command(command, timeout, path)
            except ToolError as error:
                return Verdict(False, str(error))
            if (outcome := await run_command(files._folder, made, keep=False)).failure:
                return Verdict(False, _describe(shown, outcome))
            if require_change and files is context.workspace and await files._passes_unchanged(made):
                return Verdict(False, prompt("code_unchanged", command=shown))
            return Verdict(True)

        async def check(answer: object, context: Context[Any] = NO_RUN) -> Verdict:
            return await judge(context)

        async def check_path(answer: object, path: str, context: Context[Any] = NO_RUN) -> Verdict:
            return await judge(context, path)

        async def baseline(task: str, context: Context[Any]) -> str:
            outcome = await self._judged_in(context)._try_first(command, timeout, task)
            return prompt("code_baseline", outcome=_describe(command, outcome))

        made: Callable[..., Awaitable[Verdict]] = check_path if "{path}" in command else check
        made.__doc__ = f"The command `{' '.join(command.split())}` succeeds."
        # The router learns how long a check takes by its name, so each project's command has its own.
        made.__name__ = f"test_{hashlib.sha256(os.fsencode(f'{self._folder.layout.root} {command}')).hexdigest()[:8]}"
        vars(check)["baseline"] = baseline
        return made

    def _judged_in(self, context: Context[Any]) -> Files:
        fork = context.workspace
        return fork if isinstance(fork, Files) and fork._folder.layout.root == self._folder.layout.root else self

    def _command(self, text: str, timeout: float, path: str | None = None) -> Command:
        inner = [] if path is None else [self._folder.locate(path)]
        arguments = tuple(f"./{each}" if each.startswith(("-", "@")) else each for each in inner)
        return Command(_PATH.sub('"$1"', text), timeout, environment(self._settings.env), arguments)

    async def _test(self) -> CommandResult:
        assert self._settings.test
        return await run_command(self._folder, self._command(self._settings.test, _TEST_SECONDS), keep=False)

    async def _try_first(self, command: str, timeout: float, task: str) -> CommandResult:
        """The baseline's run of `command`. Raises `ConfigError` if it cannot run."""
        if lookup := program_lookup(command):  # in the real folder, since a large one takes time to copy
            found = await run_command(RealFolder(self._folder.layout), self._command(lookup, timeout), keep=False)
            require_runnable(command, found, task)
        outcome = await run_command(self._folder, self._command(command, timeout), keep=False)
        require_runnable(command, outcome, task)
        return outcome

    async def _passes_unchanged(self, command: Command) -> bool:
        return False


def require_command(command: str) -> str:
    if not isinstance(command, str) or not command.strip() or "\0" in command:
        raise ConfigError(f'{command!r} is not a command. Give one as text, such as "pytest -q".')
    return command


def _describe(command: str, outcome: CommandResult) -> str:
    if outcome.failure is None:
        return f"`{command}` passed."
    output = outcome.output.rstrip()
    end = output if len(output) <= _FEEDBACK_CHARACTERS else f"...{output[-_FEEDBACK_CHARACTERS:]}"
    return f"`{command}` failed. {outcome.failure}\n{end}".rstrip()
