"""A Temporal server and worker processes on loopback."""

import asyncio
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

ROOT = Path(__file__).parents[3]
PROGRAM = shutil.which("temporal") or shutil.which(ROOT / ".tools/temporal/bin/temporal")
MISSING = "needs the `temporal` program: micromamba create -p ./.tools/temporal -c conda-forge temporalio-cli"
GEARSHIFT = (sys.executable, "-P", "-m", "gearshift_adapters.cli")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def dev_server(*options, port=None):
    """Yields its address. It keeps nothing on disk, and does not check for new versions."""
    port = port or free_port()
    command = [PROGRAM, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(port), *options]
    command += ["--disable-config-file", "--disable-config-env", "--log-level", "never"]
    command += ["--dynamic-config-value", "frontend.enableServerVersionCheck=false"]
    environment = os.environ | {"TEMPORAL_VERSION_CHECK_DISABLED": "true"}
    health = [PROGRAM, "operator", "cluster", "health", "--address", f"127.0.0.1:{port}"]
    health += ["--disable-config-file", "--disable-config-env"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        try:
            deadline = time.monotonic() + 60
            while True:
                assert process.poll() is None and time.monotonic() < deadline, "the Temporal server did not start"
                if b"SERVING" in subprocess.run(health, env=environment, capture_output=True).stdout.split():
                    break
                time.sleep(0.1)
            yield f"127.0.0.1:{port}"
        finally:
            process.kill()


@asynccontextmanager
async def worker_process(address, provider, ledger, *options):
    """`gearshift worker`, serving the shop."""
    process = await asyncio.create_subprocess_exec(
        *(*GEARSHIFT, "worker", "tests.adapters.temporal.shop_worker:worker", "--temporal", address, *options),
        cwd=ROOT,
        env=os.environ | {"SHOP_URL": provider.url, "SHOP_LEDGER": str(ledger)},
        stderr=subprocess.PIPE,
    )
    draining = None
    try:
        said = await process.stderr.readline()
        draining = asyncio.create_task(process.stderr.read())
        assert said.startswith(b"Serving"), (said + await draining).decode()
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
        if draining:
            await draining


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.02)
