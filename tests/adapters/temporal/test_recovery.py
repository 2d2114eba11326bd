"""Workers that die, pause and stop."""

import asyncio
import os
import signal

from tests.adapters.temporal import shop
from tests.adapters.temporal.cluster import until
from tests.adapters.temporal.kill import outlive_a_kill
from tests.provider import Answer, Call


async def test_runs_outlive_a_worker_killed_mid_step(address, provider, ledger):
    counts = await outlive_a_kill(address, provider, ledger, runs=24, places=4, heartbeat=5)
    assert counts["model calls repeated"] <= 4  # at most one for each run that the dead worker held


async def test_a_paused_worker_starts_nothing_once_another_has_its_run(spawn, serving, client, provider, ledger):
    """It wakes holding a reply that asks for an effect, while the run is still open on the other worker."""
    ship = Answer(calls=[Call("ship", {"order": "tea"})], first_token=0.5)
    provider.play(Answer(calls=[Call("charge", {"order": "tea"})]), ship)
    paused = await spawn()
    running = asyncio.create_task(client.run("tea"))
    await until(lambda: len(provider.exchanges) == 2)
    paused.send_signal(signal.SIGSTOP)
    (held := shop.hold(ledger, "ship", os.getpid())).touch()
    async with serving():
        await until(lambda: len(shop.entries(ledger)) == 2)
        paused.send_signal(signal.SIGCONT)
        paused.terminate()  # it leaves only when its attempt has ended
        await paused.wait()
        held.unlink()
        result = await running
    assert shop.entries(ledger) == [("charge", "tea", paused.pid), ("ship", "tea", os.getpid())]
    assert [effect.status for effect in result.effects] == ["done", "done"]


async def test_the_only_worker_finishes_its_runs_when_told_to_stop(spawn, client, provider):
    provider.play(Answer(calls=[Call("charge", {"order": "tea"})], first_token=0.5))
    worker = await spawn()
    running = asyncio.create_task(client.run("tea"))
    await until(lambda: provider.exchanges)
    worker.terminate()
    assert await worker.wait() == 128 + signal.SIGTERM
    assert (await asyncio.wait_for(running, 30)).output == "Sent tea."


async def test_a_run_that_outlasts_the_grace_is_handed_over(serving, client, provider, ledger):
    (held := shop.hold(ledger, "ship", os.getpid())).touch()
    async with serving(grace=0):
        running = asyncio.create_task(client.run("tea"))
        await until(lambda: len(shop.entries(ledger)) == 2)
    held.unlink()
    async with serving():
        result = await running
    assert [effect.status for effect in result.effects] == ["done", "unknown"]
    assert (len(shop.entries(ledger)), len(provider.exchanges)) == (2, 3)
