"""A folder of code for an orchestrator to work on."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from gearshift import ConfigError
from gearshift.internal import in_thread, paragraphs, prompt, require_choice
from gearshift_adapters.coding.files import Files, WorkspaceSettings, require_command
from gearshift_adapters.coding.folder import wait_briefly
from gearshift_adapters.coding.fork import Fork
from gearshift_adapters.coding.hooks import WorkspaceHooks
from gearshift_adapters.coding.layout import Layout
from gearshift_adapters.coding.real import RealFolder
from gearshift_adapters.coding.rules import root_rules, tree_map
from gearshift_adapters.coding.snapshot import Snapshot, fork_warnings
from gearshift_adapters.coding.tools import NAMES
from gearshift_adapters.coding.views import Views
from gearshift_adapters.coding.whole_file import EDIT_FORMATS, WholeFileFormat
from gearshift_adapters.coding.working_copy import WorkingCopy

_SNAPSHOT_SECONDS = 0.03


class Workspace(Files):
    """A folder of code. As an orchestrator's `workspace`, it changes only when a run ends ok.

    Args:
        root: The folder.
        exclude: Patterns, written as in .gitignore, for what forks should not copy and tools should not change.
        env: Variables to set for commands, which otherwise get ours without any that look secret.
        tools: The names of the tools to offer, if not all of them. A small model does better with few.
        test: A command that models may run without approval, with the tool `run_tests`.
        edit_format: "tools"; "whole", to show a model each file and ask for it back; or "auto", to choose by model.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        *,
        exclude: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        tools: Sequence[str] = NAMES,
        test: str | None = None,
        edit_format: str = "auto",
    ) -> None:
        if not isinstance(root, str | os.PathLike) or not os.path.isdir(root):  # noqa: PTH112 - Path("") is a folder
            raise ConfigError(f"{root!r} is not a folder. Give Workspace the folder that holds the project.")
        for option, value in {"exclude": exclude, "tools": tools}.items():
            if isinstance(value, str) or not isinstance(value, Iterable):
                raise ConfigError(f"{option} takes a list of text, such as {option}=[{str(value)!r}].")
        wanted = list(tools)
        for name in wanted:
            require_choice("workspace tool", name, NAMES)
        require_choice("edit format", edit_format, EDIT_FORMATS)
        if test is not None and "{path}" in require_command(test):
            raise ConfigError("The test command runs all the tests, so it cannot hold {path}.")
        try:
            layout = Layout(Path(root).resolve(), list(exclude))
        except (ValueError, TypeError) as error:
            raise ConfigError(f"exclude takes patterns as in .gitignore. {error}") from None
        if not all(isinstance(each, str) for pair in (env or {}).items() for each in pair):
            raise ConfigError("env takes text for each name and value.")
        offered = [name for name in NAMES if name in wanted and (test or name != "run_tests")]
        super().__init__(folder := RealFolder(layout), WorkspaceSettings(dict(env or {}), offered, test), Views(folder))
        self._edit_format = edit_format

    @property
    def root(self) -> Path:
        """The real folder, as an absolute path."""
        return self._folder.layout.root

    @cached_property
    def instructions(self) -> str:
        """The instructions that an orchestrator adds to its own: how to work here, the tree, and AGENTS.md."""
        test = self._settings.test and prompt("code_test", command=self._settings.test)
        how = [prompt("code_instructions"), test, tree_map(self._folder.layout)] if self._settings.tools else []
        return paragraphs(*how, self._rules)

    @cached_property
    def hooks(self) -> Sequence[object]:
        """The hooks that an orchestrator adds to its own: for nested AGENTS.md files, stale writes and small models."""
        whole_file = WholeFileFormat(self._edit_format, self.instructions, self._rules)
        return [WorkspaceHooks(lambda fork: fork._state if isinstance(fork, Fork) else None, whole_file)]

    def warnings(self) -> list[str]:
        """What forks of this folder cannot isolate or provide. Raises `WorkspaceError` if it is too large to fork."""
        return fork_warnings(self._folder.layout)

    async def fork(self) -> Fork:
        """A private copy. A large folder goes on being copied in the background, while the model starts."""
        snapshot = Snapshot(self._folder.layout)
        fork = Fork(WorkingCopy(snapshot), self)
        try:
            await wait_briefly(in_thread(snapshot.taken.exception), _SNAPSHOT_SECONDS)
            if snapshot.taken.done():
                snapshot.taken.result()
            await self._prepare(fork)
        except BaseException:
            await fork.discard()
            raise
        return fork

    async def commit(self) -> None:
        """Does nothing: work on the real folder takes effect at once."""

    async def discard(self) -> None:
        """Does nothing: only a fork's work can be thrown away."""

    async def _prepare(self, fork: Fork) -> None:
        """A subclass may give a new fork changes to start with."""

    @cached_property
    def _rules(self) -> str:
        return root_rules(self._folder.layout)
