"""The public face: a workspace and its forks."""

from __future__ import annotations

import asyncio
import math
import os
import re
import threading
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import anyio

from gearshift import ConfigError, Context, Tool, ToolError, Verdict, WorkspaceError
from gearshift.internal import in_thread, require_choice, require_number
from gearshift_adapters.coding.folder import Folder, briefly, run_command
from gearshift_adapters.coding.layout import Layout
from gearshift_adapters.coding.real import RealFolder
from gearshift_adapters.coding.shell import Command, environment
from gearshift_adapters.coding.snapshot import Snapshot
from gearshift_adapters.coding.tools import NAMES, Toolbox
from gearshift_adapters.coding.working_copy import WorkingCopy

_FEEDBACK_CHARACTERS = 3_000
_SNAPSHOT_SECONDS = 0.03
_PATH = re.compile(r"""(["']?)\{path\}\1""")
_NO_RUN = Context(deps=None)


class _Files:
    def __init__(self, place: Folder, env: Mapping[str, str], offered: Sequence[str]) -> None:
        self._place = place
        self._env = env
        self._offered = offered

    @cached_property
    def tools(self) -> Sequence[Tool[..., Any]]:
        """`read_file`, `list_files`, `search`, `write_file`, `edit_file` and `shell`, which needs approval."""
        return Toolbox(self._place, self._env).tools(self._offered)

    def check(self, command: str, *, timeout: float = 600) -> Callable[..., Awaitable[Verdict]]:
        """A check that passes when `command` does, in the fork of the candidate that is being judged.

        It runs without approval. If `command` holds `{path}`, the check takes a `path` argument that goes there.
        """
        if not isinstance(command, str) or not command.strip() or "\0" in command:
            raise ConfigError(f'{command!r} is not a command. Give one as text, such as "pytest -q".')
        require_number("The timeout of a check", timeout)

        async def check(answer: object, context: Context[Any] = _NO_RUN) -> Verdict:
            return await self._judge(context, command, timeout)

        async def check_path(answer: object, path: str, context: Context[Any] = _NO_RUN) -> Verdict:
            return await self._judge(context, command, timeout, path)

        made: Callable[..., Awaitable[Verdict]] = check_path if "{path}" in command else check
        made.__doc__ = f"The command `{' '.join(command.split())}` succeeds."
        return made

    async def _judge(self, context: Context[Any], text: str, timeout: float, path: str | None = None) -> Verdict:
        fork, layout = context.workspace, self._place.layout
        place = fork._place if isinstance(fork, Fork) and fork._place.layout.root == layout.root else self._place
        arguments: tuple[str, ...] = ()
        if path is not None:
            try:
                inner = layout.locate(place.peek(), path)
            except ToolError as error:
                return Verdict(False, str(error))
            arguments = (f"./{inner}" if inner.startswith(("-", "@")) else inner,)
        command = Command(_PATH.sub('"$1"', text), timeout, environment(self._env), arguments)
        outcome = await run_command(place, command, keep=False)
        if outcome.failure is None:
            return Verdict(True)
        output = outcome.output.rstrip()
        end = output if len(output) <= _FEEDBACK_CHARACTERS else f"...{output[-_FEEDBACK_CHARACTERS:]}"
        return Verdict(False, f"`{text.replace('{path}', path or '')}` failed. {outcome.failure}\n{end}".rstrip())


class Workspace(_Files):
    """A folder of code. As an orchestrator's `workspace`, it changes only when a run ends ok.

    Args:
        root: The folder.
        exclude: Patterns, written as in .gitignore, for what forks should not copy and tools should not change.
        env: Variables to set for commands, which otherwise get ours without any that look secret.
        tools: The names of the tools to offer, if not all of them. A small model does better with few.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        *,
        exclude: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        tools: Sequence[str] = NAMES,
    ) -> None:
        if not isinstance(root, str | os.PathLike) or not os.path.isdir(root):  # noqa: PTH112 - Path("") is a folder
            raise ConfigError(f"{root!r} is not a folder. Give Workspace the folder that holds the project.")
        for option, value in {"exclude": exclude, "tools": tools}.items():
            if isinstance(value, str) or not isinstance(value, Iterable):
                raise ConfigError(f"{option} takes a list of text, such as {option}=[{str(value)!r}].")
        offered = list(tools)
        for name in offered:
            require_choice("workspace tool", name, NAMES)
        try:
            layout = Layout(Path(root).resolve(), list(exclude))
        except (ValueError, TypeError) as error:
            raise ConfigError(f"exclude takes patterns as in .gitignore. {error}") from None
        if not all(isinstance(each, str) for pair in (env or {}).items() for each in pair):
            raise ConfigError("env takes text for each name and value.")
        super().__init__(RealFolder(layout), dict(env or {}), [name for name in NAMES if name in offered])

    @property
    def root(self) -> Path:
        return self._place.layout.root

    async def fork(self) -> Fork:
        """A private copy. A large folder goes on being copied in the background, while the model starts."""
        snapshot = Snapshot(self._place.layout)
        fork = Fork(WorkingCopy(snapshot, {}), self)
        try:
            await briefly(in_thread(snapshot.taken.exception), _SNAPSHOT_SECONDS)
            if snapshot.taken.done():
                snapshot.taken.result()
        except BaseException:
            await fork.discard()
            raise
        return fork

    async def commit(self) -> None:
        """Does nothing: work on the real folder takes effect at once."""

    async def discard(self) -> None:
        """Does nothing: only a fork's work can be thrown away."""


class Fork(_Files):
    """A private copy of a workspace, made by `fork()` and ended by `commit()` or `discard()`."""

    def __init__(self, copy: WorkingCopy, parent: _Files) -> None:
        super().__init__(copy, parent._env, parent._offered)
        self._copy = copy
        self._parent = parent._place
        self._start = copy.changes

    @property
    def root(self) -> Path:
        """The copy's folder, for tools and checks of your own. It blocks until the copy is complete."""
        folder = self._copy.open()
        self._copy.lent = True
        return folder

    async def fork(self) -> Fork:
        """A private copy of this one, changes included."""
        self._copy.go_on()
        if self._copy.behind:
            await in_thread(self._copy.catch_up)
        copy = WorkingCopy(self._copy.snapshot, self._copy.changes)
        threading.Thread(target=_prepare, args=[copy], name="gearshift-copy", daemon=True).start()
        return Fork(copy, self)

    async def diff(self) -> str:
        """How it differs from the real folder as that was when first forked, as a patch for `git apply`."""
        if self._copy.behind and not self._copy.ended:
            scan = in_thread(self._copy.catch_up)
            patient = self._copy.lent and anyio.current_effective_deadline() == math.inf
            await (scan if patient else briefly(scan))  # if not lent, a command was cut short
        return "".join(change.patch for _, change in sorted(self._copy.changes.items()))

    async def commit(self) -> None:
        """Apply its changes to what it was forked from and end it, or raise `WorkspaceError` and apply none."""
        await asyncio.shield(in_thread(self._hand_over))
        await self.discard()

    async def discard(self) -> None:
        """End it without applying it. A large copy goes on being deleted in the background."""
        if not self._copy.ended:
            self._copy.ended = True
            removal = threading.Thread(target=self._copy.remove, name="gearshift-removal", daemon=False)
            removal.start()
            if isinstance(self._parent, RealFolder):
                await briefly(in_thread(removal.join))

    def _hand_over(self) -> None:
        copy = self._copy
        copy.go_on()
        if copy.snapshot.taken.done():
            copy.snapshot.taken.result()
        copy.catch_up()
        self._parent.adopt(self._start, copy.changes)


def _prepare(copy: WorkingCopy) -> None:
    with suppress(WorkspaceError):  # whoever needs the folder will try again, and hear why it fails
        copy.open()
