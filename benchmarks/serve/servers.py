"""The servers under test, each a process on loopback, and a plain client of them."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
from benchmarks.speed.processes import ENVIRONMENT

_KEY = "sk-benchmark"
_LOCAL = ("ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")


@dataclass
class Heard:
    """What a client got. `finish` is None unless the reply said that it was whole."""

    text: str = ""
    calls: list[dict] = field(default_factory=list)
    finish: str | None = None
    error: str | None = None
    seconds: float = 0.0


@dataclass
class Served:
    url: str
    http: aiohttp.ClientSession
    pid: int = 0

    def cpu_seconds(self) -> float:
        """Of all its threads."""
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def resident_mb(self) -> float:
        return int(Path(f"/proc/{self.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6

    async def ask(
        self, script: str, *, seconds: float | None = None, on_text: Callable[[], object] | None = None, **fields
    ) -> Heard:
        body = {"model": "gearshift", "messages": [{"role": "user", "content": script}], **fields}
        headers = {"Authorization": f"Bearer {_KEY}"} | ({"x-gearshift-seconds": str(seconds)} if seconds else {})
        heard, started = Heard(), time.perf_counter()
        async with self.http.post(f"{self.url}/chat/completions", json=body, headers=headers) as response:
            if response.content_type == "text/event-stream":
                async for line in response.content:
                    if line.startswith(b"data: {"):
                        silent = not heard.text
                        _take(heard, json.loads(line[6:]), "delta")
                        if on_text and silent and heard.text:
                            on_text()
            else:
                _take(heard, await response.json(), "message")
        heard.seconds = time.perf_counter() - started
        return heard


def _take(heard: Heard, data: dict, part: str) -> None:
    if "error" in data:
        heard.error = data["error"]["code"]
    for choice in data.get("choices", ()):
        heard.text += choice[part].get("content") or ""
        heard.calls += (each for each in choice[part].get("tool_calls") or () if each.get("id"))
        heard.finish = choice.get("finish_reason") or heard.finish


def session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))


def gearshift(provider: str, tiers: tuple[str, ...] = ("fast", "standard")) -> AbstractAsyncContextManager[Served]:
    """With its defaults: the adaptive policy, and a new state folder for what it learns and its traces."""
    models = [f"--{tier}={tier}" for tier in tiers]
    return _running(
        lambda _: [sys.executable, "-m", "gearshift_adapters.cli", "serve", "--base-url", provider, *models]
    )


def litellm(provider: str, program: Path) -> AbstractAsyncContextManager[Served]:
    """With one worker, one model, no database and no callbacks."""

    def command(folder: Path) -> list[str]:
        model = {"model": "openai/standard", "api_base": provider, "api_key": "unused"}
        settings = {"model_list": [{"model_name": "gearshift", "litellm_params": model}]}
        (folder / "litellm.yaml").write_text(json.dumps(settings | {"general_settings": {"master_key": _KEY}}))
        (folder / "logs.json").write_text('{"version": 1}')  # which turns off its access log
        return [str(program.absolute()), "--config", "litellm.yaml", "--log_config", "logs.json"]

    return _running(command)


@asynccontextmanager
async def _running(command: Callable[[Path], list[str]]) -> AsyncIterator[Served]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as log:
        own = {"XDG_STATE_HOME": folder, "XDG_CONFIG_HOME": folder, "GEARSHIFT_SERVER_KEY": _KEY}
        own |= {"LITELLM_LOG": "ERROR", "LITELLM_TELEMETRY_DISABLED": "true"}
        own |= {f"LITELLM_LOCAL_{name}": "True" for name in _LOCAL}
        own |= {"PYTHONPATH": os.environ["PYTHONPATH"]} if "PYTHONPATH" in os.environ else {}
        arguments = [*command(Path(folder)), "--host", "127.0.0.1", "--port", str(port)]
        child = subprocess.Popen(arguments, cwd=folder, env=ENVIRONMENT | own, stdout=log, stderr=log)
        try:
            while child.poll() is None:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                await asyncio.sleep(0.1)
            async with session() as http:
                yield Served(f"http://127.0.0.1:{port}/v1", http, child.pid)
        finally:
            if child.poll() is not None:
                log.seek(0)
                raise SystemExit(f"{arguments[0]} ended with {child.returncode}:\n{log.read().decode()[-3_000:]}")
            child.terminate()
            child.wait()
