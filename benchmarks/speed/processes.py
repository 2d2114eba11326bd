"""Starts the provider and the contenders, with nothing in their environment that would lead off this machine."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]
ENVIRONMENT = {
    **{name: os.environ[name] for name in ("PATH", "HOME", "LANG", "TMPDIR") if name in os.environ},
    "AGNO_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_MODE": "PRODUCTION",
    "LITELLM_OFFLINE_MODE": "true",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}


class Process:
    """A module that talks in lines, and ends when its input closes."""

    def __init__(self, module: str, *arguments: object, python: str | Path = sys.executable) -> None:
        command = [str(python), "-m", module, *map(str, arguments)]
        self._child = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=ROOT, env=ENVIRONMENT
        )

    def read(self) -> str:
        if not (line := self._child.stdout.readline()):
            raise SystemExit(f"{' '.join(self._child.args)} failed.")
        return line.strip()

    def ask(self, line: str) -> str:
        print(line, file=self._child.stdin, flush=True)
        return self.read()

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind:
            self._child.kill()
        self._child.communicate()


@contextmanager
def provider() -> Iterator[str]:
    with Process("tests.provider", "--respond", "benchmarks.speed.model:respond") as process:
        yield f"{process.read()}/v1"
