"""Many runs on two worker processes, one of which is killed while it is inside effects."""

import asyncio
from collections import Counter

from tests.adapters.temporal import shop
from tests.adapters.temporal.cluster import until, worker_process

from gearshift_adapters.temporal import Client


async def outlive_a_kill(address, provider, ledger, *, runs, places, heartbeat):
    """Asserts that every run ends ok with no effect repeated, and returns what it counted."""
    orders = [f"order{n}" for n in range(runs)]
    options = (address, provider, ledger, "--concurrency", str(places))

    async def kill(doomed):
        await until(lambda: len(shop.entries(ledger)) >= runs // 4)
        shop.hold(ledger, "ship", doomed.pid).touch()
        before = len(shop.entries(ledger))
        await until(lambda: sum(entry[::2] == ("ship", doomed.pid) for entry in shop.entries(ledger)[before:]) >= 2)
        doomed.kill()

    async with worker_process(*options) as doomed, worker_process(*options), asyncio.TaskGroup() as group:
        group.create_task(kill(doomed))
        async with Client(address, heartbeat=heartbeat).map(orders, concurrency=3 * places) as results:
            found = [result async for result in results]

    assert sorted(result.output for result in found if result.status == "ok") == sorted(f"Sent {o}." for o in orders)
    begun = Counter(shop.effects(ledger))
    assert set(begun.values()) == {1}
    reported = {(each.tool, each.arguments["order"]): each.status for result in found for each in result.effects}
    unknown = {effect for effect, status in reported.items() if status == "unknown"}
    assert len(reported) == 2 * runs and reported.keys() - unknown <= begun.keys()
    assert len(unknown & begun.keys()) >= 2
    return {
        "runs ok": len(found),
        "effects begun": len(begun),
        "effects repeated": begun.total() - len(begun),
        "effects reported as unknown": len(unknown),
        "model calls repeated": len(provider.exchanges) - 3 * runs,
    }
