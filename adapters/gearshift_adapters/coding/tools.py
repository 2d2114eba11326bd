"""The tools of a workspace, with what each declares, and those that run something. The model reads their docstrings."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from gearshift import Context, Tool, ToolError, tool
from gearshift.internal import delegate, in_thread, prompt
from gearshift_adapters.coding.folder import Folder, run_command
from gearshift_adapters.coding.readers import NO_RUN, Readers, as_tool_errors
from gearshift_adapters.coding.shell import Command, CommandResult, environment
from gearshift_adapters.coding.views import Views
from gearshift_adapters.coding.writers import Edit, Writers

READERS = ("read_file", "list_files", "search")
WRITERS = ("write_file", "edit_file", "edit_files", "delete_file", "move_file")
NAMES = (*READERS, "explore", *WRITERS, "run_tests", "shell")
_LONGEST_FINDING = 4_000
_definitions: dict[str, Tool[..., Any]] = {}


class Toolbox(Readers, Writers):
    """All the tools of one folder. `test` runs the project's test command in it."""

    def __init__(
        self, folder: Folder, views: Views, env: Mapping[str, str], test: Callable[[], Awaitable[CommandResult]]
    ) -> None:
        super().__init__(folder, views)
        self._env = env
        self._test = test

    def tools(self, names: Iterable[str]) -> list[Tool[..., Any]]:
        """The tools of these names. Schemas are slow to build, so every fork's are copies of the first ones made."""
        options: dict[str, dict[str, Any]] = {
            **{name: {"reads": self._keys, "read_only": True, "guessable": True} for name in READERS},
            **{name: {"writes": self._keys} for name in WRITERS},
            "explore": {"read_only": True},
            "run_tests": {"exclusive": True},
            "shell": {"exclusive": True, "approval": True},
        }
        if not _definitions:
            _definitions.update({name: tool(getattr(self, name)) for name in NAMES})
        return [replace(_definitions[name], function=getattr(self, name), **options[name]) for name in names]

    async def explore(self, question: str) -> str:
        """Have a fast assistant search and read the code to answer a question, briefly and with paths and lines.

        It sees only the question. Ask several in one turn, and they are answered at once.
        """
        answer = await delegate(prompt("code_explore", question=question), "fast", self.tools(READERS))
        return answer if len(answer) <= _LONGEST_FINDING else f"{answer[:_LONGEST_FINDING]}\n[The rest was cut.]"

    async def run_tests(self) -> str:
        """Run the project's tests. It needs no approval."""
        with as_tool_errors("The tests"):
            outcome = await self._test()
        if outcome.failure:
            raise ToolError(f"The tests failed. {outcome.failure}\n{outcome.output}".rstrip())
        return f"The tests passed.\n{outcome.output}".rstrip()

    async def shell(
        self, command: str, timeout: Annotated[float, Field(gt=0, le=3_600)] = 120, run: Context[Any] = NO_RUN
    ) -> str:
        """Run a command in the project's root for up to `timeout` seconds. Not a sandbox: stay in the project."""
        with as_tool_errors("The command"):
            watch = await in_thread(partial(self._views.watch, run))
            outcome = await run_command(self._folder, Command(command, timeout, environment(self._env)), keep=True)
            notes = await in_thread(partial(self._views.review, run, watch))
        output = "\n".join(filter(None, [*notes, outcome.output]))
        if outcome.failure:
            raise ToolError(f"{outcome.failure}\n{output}".rstrip())
        return output or "It succeeded, with no output."

    def _keys(self, path: str | None = None, to: str | None = None, edits: Iterable[Edit] = ()) -> list[Path]:
        """The files that a call touches. One that cannot be located takes the whole folder, and the tool says why."""
        root, paths = self._folder.layout.root, [path, to, *(edit.path for edit in edits)]
        try:
            return [root / self._folder.locate(each) for each in paths if each is not None]
        except (ToolError, OSError):
            return [root]
