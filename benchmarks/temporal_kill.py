"""200 runs through a Temporal server on two worker processes, one of them killed mid-step.

It fails unless every run ends ok and no effect is repeated. Run it as `python -m benchmarks.temporal_kill`.
"""

import asyncio
import sys
import tempfile
from pathlib import Path

from tests.adapters.temporal import cluster, shop
from tests.adapters.temporal.kill import outlive_a_kill
from tests.provider import Provider


async def main():
    with cluster.dev_server() as address, tempfile.TemporaryDirectory() as folder:
        (ledger := Path(folder, "ledger")).touch()
        async with Provider(respond=shop.clerk) as provider:
            counts = await outlive_a_kill(address, provider, ledger, runs=200, places=16, heartbeat=10)
    for name, count in counts.items():
        print(f"{name}: {count}")


if __name__ == "__main__":
    if cluster.PROGRAM is None:
        sys.exit(f"This benchmark {cluster.MISSING}")
    asyncio.run(main())
