"""`gearshift code`."""

from __future__ import annotations

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gearshift_adapters.cli.exits import FAILED, run_until_stopped
from gearshift_adapters.cli.options import AgentOptions, Json, TaskOptions, state_folder

if TYPE_CHECKING:
    from collections.abc import Callable

    from gearshift import Orchestrator, Result
    from gearshift.internal import RunStream
    from gearshift_adapters.terminal.approval import ApprovalPrompt

_INSTRUCTIONS = (
    "You change the code of a project by using tools. Paths are relative to its root. Read a file before you edit it, "
    "and make the smallest change that does the task. When the change is made, answer with a short summary of it."
)


def code(
    task: TaskOptions,
    options: AgentOptions,
    test: Annotated[
        str | None,
        typer.Option(metavar="COMMAND", help="Must pass before anything is applied. It runs without asking."),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Run the model's shell commands without asking.")] = False,
    exclude: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="Leave this out of the copies, as in .gitignore. May be repeated."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Change the code in this folder.

    Models work on copies, and the folder changes only if the run ends ok. The diff goes to stdout, and everything else
    to stderr. Commands run with your permissions: this is not a sandbox.
    """
    from gearshift import ConfigError

    if sys.platform == "win32":
        raise ConfigError("gearshift code needs Linux or macOS. On Windows, run it in WSL.")

    from gearshift_adapters.coding import Workspace
    from gearshift_adapters.coding.layout import Layout
    from gearshift_adapters.terminal.approval import ApprovalPrompt

    workspace, prompt = Workspace(".", exclude=exclude or ()), ApprovalPrompt()
    check = None if test is None else workspace.check(test)
    rule = f" The command `{test}` must then pass. Change tests only if the task asks for that." if test else ""
    agent, budget = options.build(
        workspace=workspace, instructions=_INSTRUCTIONS + rule, approve=(lambda _: True) if yes else prompt.approve
    )
    run_options = task.run_options(budget)
    run_options["check"] = check
    stream = agent.stream(task.read(), **run_options)
    Layout(workspace.root, exclude or ()).listing(workspace.root)  # refuse a huge folder before anything is spent
    state = state_folder(options.state)
    result = run_until_stopped(_follow(agent, stream, prompt, lambda result: _report(result, test, as_json, state)))
    if result.status != "ok":
        raise typer.Exit(FAILED)


async def _follow(
    agent: Orchestrator, stream: RunStream[str], prompt: ApprovalPrompt, report: Callable[[Result[str]], None]
) -> Result[str]:
    from contextlib import suppress

    from gearshift import GearshiftError
    from gearshift_adapters.cli.running import warmed

    async with warmed(agent):
        try:
            async with stream:
                await prompt.watch(stream)
        finally:
            with suppress(GearshiftError):  # it ended before it had a result
                report(stream.result)
    return stream.result


def _report(result: Result[str], test: str | None, as_json: bool, state: Path) -> None:
    from gearshift_adapters.cli.running import print_json
    from gearshift_adapters.coding.tampering import changed_tests
    from gearshift_adapters.terminal import print_summary, printable
    from gearshift_adapters.terminal.console import console

    out, patch = console(), result.patch or ""
    if not patch:
        ending = "No files were changed."
    elif result.status == "ok":
        ending = "The changes were applied." if test else "The changes were applied, untested: no --test was given."
    else:
        ending = f"Nothing was applied. {_keep(patch, result.run_id, state)}"  # first, since printing may fail
    if result.output:
        out.print(f"\n{printable(result.output)}\n", soft_wrap=True)
    if as_json:
        print_json(result)
    elif sys.stdout.isatty():
        for line in printable(patch).split("\n")[:-1]:
            style = {"+": "green", "-": "red", "@": "cyan", "d": "bold"}.get(line[:1])
            console(stderr=False).print(line, style=style, soft_wrap=True)
    else:
        sys.stdout.buffer.write(patch.encode())
        sys.stdout.buffer.flush()
    print_summary(result)
    out.print(f"\n{printable(ending)}", soft_wrap=True)
    if test and result.status == "ok" and (tests := changed_tests(patch, test)):
        warning = f"Warning: the tests passed, but they or their settings were changed: {', '.join(tests)}"
        out.print(printable(warning), style="bold yellow", soft_wrap=True)


def _keep(patch: str, run_id: str, state: Path) -> str:
    """Save a patch, and say how to apply it."""
    file = state / "patches" / f"{run_id}.patch"
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        file.write_bytes(patch.encode())
    except OSError as error:
        return f"The patch could not be saved ({error}), so the only copy is on stdout."
    here = Path.cwd()
    top = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)
    below = [f"--directory={here.relative_to(top)}"] if top != here else []  # or git would skip every file
    return f"The patch is kept. To apply it: {shlex.join(['git', 'apply', *below, str(file)])}"
