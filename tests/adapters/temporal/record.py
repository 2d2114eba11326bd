"""Records the histories that test_replay.py reads: `python -m tests.adapters.temporal.record`.

Those already there are kept. They stand for runs that are open on servers when a new release is deployed.
"""

import asyncio
import json
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import temporalio.client
from tests.adapters.temporal import cluster, shop
from tests.provider import Answer, Call, Failure, Provider

from gearshift import ModelError
from gearshift_adapters.temporal import Client, Worker
from gearshift_adapters.temporal.payloads import VERSION

FOLDER = Path(__file__).with_name("histories")
_OF_THE_MACHINE = {"identity": "anyone", "stackTrace": "", "workerInstanceKey": ""}


def anonymous(data):
    if isinstance(data, list):
        return list(map(anonymous, data))
    if not isinstance(data, dict):
        return data
    if data.get("kind") == "TASK_QUEUE_KIND_STICKY":
        return data | {"name": "sticky"}
    return {key: _OF_THE_MACHINE.get(key, anonymous(value)) for key, value in data.items()}


async def play(address, provider, ledger):
    client, worker = Client(address), Worker(shop.shop(provider.url, ledger))
    held = shop.hold(ledger, "ship", os.getpid())

    async def stuck(name):
        running = asyncio.create_task(client.run(name, run_id=name))
        await cluster.until(lambda: ("ship", name) in shop.effects(ledger))
        return running

    async with worker.serve(address, grace=0):
        await client.run("finished", run_id="finished")
        provider.play(Answer(calls=[Call("charge", {"order": "failed"})]), Failure(402, "No credit"))
        with suppress(ModelError):
            await client.run("failed", run_id="failed")
        held.touch()
        (cancelled := await stuck("cancelled")).cancel()
        await asyncio.wait([cancelled])
        retried = await stuck("retried")
    held.unlink()
    async with worker.serve(address):
        await retried
    async with Worker(shop.shop(provider.url, ledger, pauses=["charge", "ship"])).serve(address):
        await client.run("paused", run_id="paused")
        await client.resume("paused", {"call_1": True})


async def main():
    with cluster.dev_server() as address, tempfile.TemporaryDirectory() as folder:
        (ledger := Path(folder, "ledger")).touch()
        async with Provider(respond=shop.clerk) as provider:
            await play(address, provider, ledger)
        temporal = await temporalio.client.Client.connect(address)
        for name in ("finished", "failed", "cancelled", "retried", "paused"):
            path = FOLDER / f"v{VERSION}-{name}.json"
            if not any(FOLDER.glob(f"v*-{name}.json")):
                history = await temporal.get_workflow_handle(f"gearshift/{name}").fetch_history()
                path.write_text(json.dumps(anonymous(history.to_json_dict()), separators=(",", ":")) + "\n")


if __name__ == "__main__":
    asyncio.run(main())
