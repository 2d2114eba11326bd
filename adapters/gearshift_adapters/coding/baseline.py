"""The reading of a test command's first run: did the tests fail, or could the command not even start them?"""

from __future__ import annotations

import re

from gearshift import ConfigError
from gearshift_adapters.coding.shell import CommandResult

_BAD_SYNTAX = re.compile(r"^sh: (?:-c: line )?\d+: (?:syntax error|unexpected EOF).*", re.MULTILINE | re.IGNORECASE)
_NO_PROGRAM = re.compile(
    r"^sh: (?:line )?(?:\d+: )?(.+?): (?:(?:command )?not found|No such file or directory|Permission denied"
    r"|Is a directory|cannot execute.*)$",
    re.MULTILINE,
)
_NO_TARGET = re.compile(
    r"^\S*python[\d.]*: No module named ([\w.]+)"
    r"|can't open file '(.+?)'"
    r"|^ERROR: file or directory not found: (.+)"
    r"|error: unrecognized arguments: (\S+)"
    r"|(?:Missing script|Unknown command|no such command|Command):? [\"`]?([\w:.-]+)"
    r"|No rule to make target [`'](.+?)'\.  Stop"
    r"|^(?:\S*/)?(?:(?:ba|da|z)?sh|env): (?:\d+: cannot open )?['\u2018]?([^\s:'\u2019]+)['\u2019]?: No such file"
    r"|^Error: Cannot find module '(.+?)'"
    r"|^Could not find '(.+?)'"
    r"|^error: Failed to spawn: `(.+?)`"
    r"|^go (\S+): unknown command",
    re.MULTILINE,
)
_NO_PROJECT = re.compile(
    r"^.*(?:Could not read package\.json|could not find `Cargo\.toml`|no makefile found|go\.mod file not found).*",
    re.MULTILINE,
)


def program_lookup(command: str) -> str | None:
    """A command that fails as `command` would if its first word names no program, and otherwise does nothing."""
    program = re.match(r"\s*(\w[\w.+-]*)(\s|$)", command)
    return f"command -v {program[1]} || {program[1]}" if program and "||" not in command else None


def require_runnable(command: str, outcome: CommandResult, task: str) -> None:
    if cause := _cannot_run(command, outcome, task):
        raise ConfigError(f"The test command `{command}` cannot run, so the run was stopped. It said: {cause}")


def _cannot_run(command: str, outcome: CommandResult, task: str) -> str | None:
    """The line of output that shows that `command` cannot run, if there is one.

    What is missing may be the very thing to write, so nothing counts that the task names. Nor does a complaint from
    inside one of the project's scripts, which may be the bug.
    """
    if outcome.failure and (found := _BAD_SYNTAX.search(outcome.output)):
        return found[0]
    if outcome.failure and (found := _NO_PROJECT.search(outcome.output)) and not _names_a_project_file(task):
        return found[0]
    words = {word.removeprefix("./") for word in re.split(r"""[\s;&|()'"]+""", command)}
    piped = "|" in command and "||" not in command  # a pipeline hides the status of all but its last command
    not_started = outcome.failure in ("Exit status 126.", "Exit status 127.")
    for pattern in (_NO_PROGRAM, _NO_TARGET) if outcome.failure or piped else ():
        for found in pattern.finditer(outcome.output):
            name = next(filter(None, found.groups())).removeprefix("cd: ").removeprefix("./")
            if (name in words or (pattern is _NO_PROGRAM and not_started)) and not _mentions(task, name):
                return outcome.output[outcome.output.rfind("\n", 0, found.start()) + 1 :].partition("\n")[0]
    return None


def _mentions(task: str, name: str) -> bool:
    return bool(re.search(rf"(?<![\w-]){re.escape(name.rpartition('/')[2] or name)}(?![\w-])", task))


def _names_a_project_file(task: str) -> bool:
    return any(_mentions(task, name) for name in ("package.json", "Cargo.toml", "Makefile", "go.mod"))
