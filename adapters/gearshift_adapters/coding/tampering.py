"""The parts of a patch that could make tests pass without fixing anything."""

from __future__ import annotations

import re

_SECTION = re.compile(r'^diff --git (?:"a/(.*?)" |a/(\S*) )', re.MULTILINE)
_TEST = re.compile(
    r"(^|/)(tests?|specs?|__tests__|__snapshots__|testdata)/|(^|/)(test_[^/]*|tests?\.\w+)$"
    r"|([._](test|spec)|[a-z]Tests?)\.\w+$"
)
_RUNNER = re.compile(r"(^|/)(conftest\.py|\.?pytest\.(ini|toml|py)|sitecustomize\.py|(jest|vitest)\.config\.\w+)$")
_SETTINGS = re.compile(r"(^|/)(pyproject\.toml|setup\.cfg|tox\.ini|noxfile\.py|package\.json|Makefile)$")


def is_test(path: str) -> bool:
    """Whether its name is that of a test, or of a test runner's settings."""
    return bool(_TEST.search(path) or _RUNNER.search(path))


def changed_tests(patch: str, command: str) -> list[str]:
    """Tests that were changed or deleted, settings of test runners, and files that `command` names.

    A new test file cannot make an old test pass, so it does not count.
    """
    named = {word.removeprefix("./") for word in re.split(r"""[\s;&|'"=:]+""", command)}
    pieces = _SECTION.split(patch)[1:]
    found = []
    for quoted, plain, body in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
        path = quoted or plain
        existed = "\nnew file mode " not in body
        if (
            _RUNNER.search(path)
            or (_SETTINGS.search(path) and re.search("test|addopts", body))
            or (existed and (_TEST.search(path) or path in named))
        ):
            found.append(path)
    return found
