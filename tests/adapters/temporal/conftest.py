import os
from contextlib import AsyncExitStack

import pytest
import temporalio.client
from tests.adapters.temporal import cluster, shop
from tests.provider import Provider

from gearshift_adapters.temporal import Client, Worker


@pytest.fixture(autouse=True)
def _own_settings(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
        monkeypatch.delenv(name)
    (config := tmp_path / "temporal.toml").touch()
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(config))


@pytest.fixture(scope="session")
def program():
    if cluster.PROGRAM is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(cluster.MISSING)


@pytest.fixture(scope="session")
def server(program):
    with cluster.dev_server() as address:
        yield address


@pytest.fixture
def run_id():
    return os.urandom(6).hex()


@pytest.fixture
def address(server, run_id):
    """A queue for this test alone."""
    return f"{server}/{run_id}"


@pytest.fixture
def client(address):
    return Client(address, heartbeat=3)


@pytest.fixture
async def temporal(server):
    return await temporalio.client.Client.connect(server)


@pytest.fixture
async def provider():
    async with Provider(respond=shop.clerk, key=shop.KEY) as provider:
        yield provider


@pytest.fixture
def ledger(tmp_path):
    (path := tmp_path / "ledger").touch()
    return path


@pytest.fixture
def serving(address, provider, ledger):
    """A worker in this process, for the shop unless another agent is given."""

    def serving(agent=None, grace=0, **registered):
        return Worker(agent or shop.shop(provider.url, ledger), **registered).serve(address, grace=grace)

    return serving


@pytest.fixture
async def spawn(address, provider, ledger):
    """Starts a worker process."""
    async with AsyncExitStack() as stack:
        yield lambda *options: stack.enter_async_context(cluster.worker_process(address, provider, ledger, *options))
