import asyncio
import os
import sys
from dataclasses import dataclass

import pytest
from tests.provider import Provider
from typer.testing import CliRunner

from gearshift_adapters.cli.app import build


@dataclass
class Ended:
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def _own_surroundings(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.endswith(("_API_KEY", "_API_BASE", "_BASE_URL")) or name in ("FORCE_COLOR", "TTY_COMPATIBLE"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.chdir(tmp_path)


@pytest.fixture
async def provider():
    async with Provider() as provider:
        yield provider


@pytest.fixture
def models(provider):
    return ["--base-url", f"{provider.url}/v1", "--fast", "small", "--standard", "org/large"]


@pytest.fixture
def invoke():
    """Runs a command in this process, which is quick, but cannot reach `provider`."""

    def invoke(*arguments, stdin=None):
        result = CliRunner().invoke(build(), arguments, input=stdin, catch_exceptions=False)
        return Ended(result.exit_code, result.stdout, result.stderr)

    return invoke


@pytest.fixture
async def start():
    processes = []

    async def start(*arguments, **streams):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE) | streams
        # -P keeps the working folder off the path, as it is for the console script.
        command = (sys.executable, "-P", "-m", "gearshift_adapters.cli", *arguments)
        processes.append(await asyncio.create_subprocess_exec(*command, **pipes))
        return processes[-1]

    yield start
    for process in processes:
        if process.returncode is None:
            process.kill()
        await process.wait()


@pytest.fixture
def gearshift(start):
    async def gearshift(*arguments, stdin=b"", **streams):
        process = await start(*arguments, **streams)
        out, err = await process.communicate(stdin)
        return Ended(process.returncode, (out or b"").decode(), (err or b"").decode())

    return gearshift
