"""`gearshift code`."""

from __future__ import annotations

import json
import shlex
import sys
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from gearshift_adapters.cli.exits import FAILED, run_until_stopped
from gearshift_adapters.cli.options import AgentOptions, Json, PinnedRoute, Planning, TaskOptions, state_folder

if TYPE_CHECKING:
    from collections.abc import Callable

    from gearshift import Limits, Orchestrator, Result
    from gearshift.internal import RunStream
    from gearshift_adapters.coding.sessions import Session
    from gearshift_adapters.terminal.approval import ApprovalPrompt

_TURNS = 200
_GO_ON = "Go on with the task, and finish it."


def code(
    options: AgentOptions,
    task: Annotated[str, Argument(metavar="TASK", help="What to do, or - to read it from stdin.")] = "",
    plan: Planning = None,
    route: PinnedRoute = None,
    test: Annotated[
        str | None,
        Option(metavar="COMMAND", help="Must pass before anything is applied. It runs without asking."),
    ] = None,
    yes: Annotated[bool, Option("--yes", "-y", help="Approve every command and tool call.")] = False,
    allow: Annotated[
        list[str] | None,
        Option(metavar="PATTERN", help="Approve single commands that match, as in 'git log *'. May be repeated."),
    ] = None,
    exclude: Annotated[
        list[str] | None,
        Option(metavar="PATTERN", help="Leave this out of the copies, as in .gitignore. May be repeated."),
    ] = None,
    turns: Annotated[
        int | None, Option(metavar="N", min=1, help=f"The most turns in a step, over all models. By default {_TURNS}.")
    ] = None,
    edit_format: Annotated[
        str, Option(metavar="NAME", help="How models edit: tools, whole (files in code blocks) or auto.")
    ] = "auto",
    continuing: Annotated[
        bool, Option("--continue", help="Go on with this folder's last conversation, and its kept patch.")
    ] = False,
    undo: Annotated[bool, Option("--undo", help="Revert the last patch that was applied here.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the patch, and apply nothing.")] = False,
    as_json: Json = False,
) -> None:
    """Change the code in this folder.

    Models work on copies, and the folder changes only if the run ends ok. The diff goes to stdout, and everything else
    to stderr. Commands run with your permissions: this is not a sandbox.
    """
    from gearshift import ConfigError

    if sys.platform == "win32":
        raise ConfigError("gearshift code needs Linux or macOS. On Windows, run it in WSL.")

    from gearshift_adapters.coding.allowing import is_allowed
    from gearshift_adapters.coding.sessions import Session, changes_of
    from gearshift_adapters.coding.staging import StagedWorkspace
    from gearshift_adapters.terminal.approval import ApprovalPrompt

    root, state = Path.cwd(), state_folder(options.state)
    if undo:
        if task or continuing:
            raise ConfigError("--undo takes no task, and does not go with --continue.")
        _undo(root, state, dry_run=dry_run, as_json=as_json)
        return
    session = Session.load(state, root) if continuing else Session(folder=str(root))
    if continuing and not session.messages:
        raise ConfigError(f"There is no conversation to continue in {root}. Give a task, without --continue.")
    if not (task or continuing):
        raise ConfigError("The task is missing. Say what should be done, or give --continue or --undo.")
    if test is None and (test := session.test):
        _say(f"Testing with `{test}`, as before.")
    session.test = test
    workspace = StagedWorkspace(
        root, changes_of(session.kept), dry_run=dry_run, exclude=exclude or (), test=test, edit_format=edit_format
    )
    prompt = ApprovalPrompt(partial(is_allowed, patterns=allow or ()))
    agent, budget = options.build(
        workspace=workspace, limits=_limits(options, turns), approve=(lambda _: True) if yes else prompt.approve
    )
    wanted = TaskOptions(task=task or _same_task(session), plan=plan, route=route)
    run_options = wanted.run_options(budget)
    run_options["check"], run_options["history"] = workspace.check(test) if test else None, session.messages
    stream = agent.stream(wanted.read(), **run_options)
    for warning in workspace.warnings():
        _say(f"Warning: {warning}", "bold yellow")
    report = partial(_report, began=session, state=state, dry_run=dry_run, as_json=as_json)
    if run_until_stopped(_follow(agent, stream, prompt, report)).status != "ok":
        raise Exit(FAILED)


def _same_task(session: Session) -> str:
    """The last task in full, since a model in the whole-file format is shown no history."""
    last = next((each.text for each in reversed(session.messages) if each.role == "user"), "")
    return last if last.startswith(_GO_ON) else f"{_GO_ON}\n\n{last}".rstrip()


def _limits(options: AgentOptions, turns: int | None) -> Limits:
    """The settings file's, with more turns where it states none, since the default is too few for real jobs."""
    limits = options.settings._limits_over(turns=_TURNS)
    if turns:
        return replace(limits, turns=turns, step_turns=turns)
    return replace(limits, step_turns=limits.step_turns or max(limits.turns, _TURNS))


def _undo(root: Path, state: Path, *, dry_run: bool, as_json: bool) -> None:
    from gearshift import WorkspaceError
    from gearshift_adapters.coding.sessions import Session, changes_of
    from gearshift_adapters.coding.staging import revert

    session = Session.load(state, root)
    if not session.applied:
        raise WorkspaceError(f"There is no applied patch to undo in {root}.")
    patch = revert(root, changes := changes_of(session.applied.pop()), dry_run=dry_run)
    if not dry_run:
        session.tell(f"The user has undone the last changes that were applied, to {', '.join(changes)}.")
        session.save(state)
    if as_json:
        sys.stdout.write(json.dumps({"patch": patch}) + "\n")
    else:
        _print_patch(patch)
    _say("Nothing was undone: this is a dry run." if dry_run else "The last patch was undone.")


async def _follow(
    agent: Orchestrator, stream: RunStream[str], prompt: ApprovalPrompt, report: Callable[[Result[str]], None]
) -> Result[str]:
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


def _report(result: Result[str], *, began: Session, state: Path, dry_run: bool, as_json: bool) -> None:
    from gearshift_adapters.cli.running import print_json
    from gearshift_adapters.coding.tampering import changed_tests
    from gearshift_adapters.terminal import print_summary

    test, patch, applied = began.test, result.patch or "", result.status == "ok" and not dry_run
    forgotten = _remember(result, began, state, applied=applied)  # first, since printing may fail
    if not patch:
        ending = "No files were changed."
    elif applied:
        ending = "The changes were applied." if test else "The changes were applied, untested: no --test was given."
    else:
        ending = f"Nothing was applied{': this is a dry run' * dry_run}. {_keep(patch, result.run_id, state)}"
    if result.output:
        _say(f"\n{result.output}\n")
    if as_json:
        print_json(result)
    else:
        _print_patch(patch)
    print_summary(result)
    _say(f"\n{ending}")
    if forgotten:
        _say(f"Warning: --continue and --undo will not know of this run. {forgotten}", "bold yellow")
    if test and result.status == "ok" and (tests := changed_tests(patch, test)):
        _say(f"Warning: the tests passed, but they or their settings were changed: {', '.join(tests)}", "bold yellow")


def _remember(result: Result[str], began: Session, state: Path, *, applied: bool) -> str | None:
    """Record the run for `--continue` and `--undo`. Returns why not, if that fails."""
    from gearshift import StorageError
    from gearshift_adapters.coding.sessions import Session

    if not (result.patch or result.output or any(each.calls for each in result.messages)):
        return None  # it got nowhere, so the last conversation is still the one to go on with
    try:
        session = Session.load(state, Path.cwd())
        session.record(result, began, applied=applied)
        session.save(state)
    except StorageError as error:
        return str(error)
    return None


def _print_patch(patch: str) -> None:
    from gearshift_adapters.terminal import printable
    from gearshift_adapters.terminal.console import console

    if sys.stdout.isatty():
        for line in printable(patch).split("\n")[:-1]:
            style = {"+": "green", "-": "red", "@": "cyan", "d": "bold"}.get(line[:1])
            console(stderr=False).print(line, style=style, soft_wrap=True)
    else:
        sys.stdout.buffer.write(patch.encode())
        sys.stdout.buffer.flush()


def _say(text: str, style: str | None = None) -> None:
    from gearshift_adapters.terminal import printable
    from gearshift_adapters.terminal.console import console

    console().print(printable(text), style=style, soft_wrap=True)


def _keep(patch: str, run_id: str, state: Path) -> str:
    """Save a patch, and say how to apply it."""
    from gearshift_adapters.coding.git import top_of

    file = state / "patches" / f"{run_id}.patch"
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        file.write_bytes(patch.encode())
    except OSError as error:
        return f"The patch could not be saved ({error}), so the only copy is on stdout."
    top = top_of(here := Path.cwd())
    below = [f"--directory={here.relative_to(top)}"] if top != here else []  # or git would skip every file
    command = shlex.join(["git", "apply", *below, str(file)])
    return f"The patch is kept, and --continue goes on from it. To apply it: {command}"
