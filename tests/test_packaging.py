"""The package as users get it: built, installed into a fresh environment, and run from somewhere else."""

import asyncio
import os
import shutil
import sys
from pathlib import Path

import pytest
from openai import AsyncOpenAI
from tests.provider import Provider

ROOT = Path(__file__).parents[1]
UV = shutil.which("uv") or shutil.which("uv", path=ROOT / ".tools" / "bin")
EXTRAS = "local,mcp,otel,plot,temporal"
NEEDS_EXTRA = {
    "local": "Orchestrator(preset='local-tiny').run_sync('hi')",
    "mcp": "from gearshift_adapters.mcp import McpServer; McpServer(command='x')",
    "otel": "from gearshift_adapters.otel import OpenTelemetry; OpenTelemetry()",
    "plot": "from gearshift_adapters.evaluation import plot_deadlines; plot_deadlines({}, 'plot.png')",
    "temporal": "import gearshift_adapters.temporal",
}


def environment():
    return {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}


async def call(*command, check=True):
    pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE}
    process = await asyncio.create_subprocess_exec(*map(str, command), env=environment(), **pipes)
    out, err = (stream.decode() for stream in await process.communicate())
    assert not (check and process.returncode), err
    return out if check else err


async def served(*command):
    """The answer of the server that the command starts."""
    process = await asyncio.create_subprocess_exec(
        *map(str, command), env=environment(), stderr=asyncio.subprocess.PIPE
    )
    try:
        url = (await process.stderr.readuntil(b"/v1")).decode().split()[-1]
        async with AsyncOpenAI(base_url=url, api_key="unused") as client:
            reply = await client.chat.completions.create(model="gearshift", messages=[{"role": "user", "content": "?"}])
        return reply.choices[0].message.content
    finally:
        process.terminate()
        await process.communicate()


@pytest.mark.timeout(400)
@pytest.mark.skipif(UV is None, reason="uv is not installed")
@pytest.mark.parametrize("source", ["wheel", "git"])
async def test_it_installs_and_runs_with_and_without_extras(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if source == "wheel":
        await call(UV, "build", "--quiet", "--wheel", "--out-dir", tmp_path, ROOT)
        url = next(tmp_path.glob("*.whl")).as_uri()
    elif (ROOT / ".git").exists():
        url = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this is not a git checkout")
    programs = tmp_path / "env" / "bin"
    await call(UV, "venv", "--quiet", "--python", sys.executable, "env")
    install = UV, "pip", "install", "--quiet", "--python", "env", "--constraints", ROOT / "constraints.txt"

    async with Provider("bare", "served", "full") as provider:
        run = programs / "gearshift", "run", "Say it.", "--base-url", f"{provider.url}/v1", "--standard", "m"
        await call(*install, f"gearshift @ {url}")
        assert await call(*run) == "bare"
        await call(programs / "gearshift", "report", "--html", "page.html")
        assert await served(programs / "gearshift", "serve", "--port", 0, *run[3:]) == "served"
        for extra, code in NEEDS_EXTRA.items() if source == "wheel" else ():
            error = await call(programs / "python", "-c", f"from gearshift import Orchestrator; {code}", check=False)
            assert f"gearshift[{extra}]" in error
        await call(*install, f"gearshift[{EXTRAS}] @ {url}")
        assert await call(*run) == "full"
        await call(programs / "python", "-c", f"{NEEDS_EXTRA['otel']}; {NEEDS_EXTRA['temporal']}")
