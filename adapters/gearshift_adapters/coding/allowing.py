"""Shell commands that are approved in advance, by pattern."""

from __future__ import annotations

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

# Quoted text and plain characters: nothing that could chain, substitute or redirect.
_ONE_COMMAND = re.compile(r"""(?:'[^']*'|"(?:\\.|[^"\\$`])*"|\\.|[^'"\\$`;&|<>()])*+""")
_HARMLESS = re.compile(r"(?: +(?:2>&1|[12]?> ?/dev/null))+$")
_QUOTED = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.""")
_COMMENT_OR_BRACES = re.compile(r"(?:^| )#|\{\S*(?:,|\.\.)\S*\}")
# Bash's builtins expand the subscript in a variable's name, quoted or not, as in `test -v 'a[$(rm x)]'`.
_SUBSCRIPT = re.compile(r"\[.*(?:\$\(|`)")
_ASSIGNMENT = re.compile(r"\w+(\[.*\])?\+?=")


def is_allowed(command: str, patterns: Iterable[str]) -> bool:
    """Whether `command` is one simple command that matches a glob. `git log *` also matches `git log`."""
    command = _HARMLESS.sub("", command.strip(" "))
    if not (command.isprintable() and _ONE_COMMAND.fullmatch(command)):
        return False
    if _COMMENT_OR_BRACES.search(_QUOTED.sub("_", command)) or _SUBSCRIPT.search(re.sub(r"""['"\\]""", "", command)):
        return False
    return any(
        (fnmatchcase(command, pattern) or fnmatchcase(command, pattern.removesuffix(" *")))
        and (_ASSIGNMENT.match(pattern) or not _ASSIGNMENT.match(command))  # `pytest*` is not `pytest=1 rm x`
        for pattern in patterns
    )
