"""A 30-turn tool loop on the Responses API, over HTTP and over a WebSocket.

    python -m benchmarks.websocket

The provider is on loopback and answers at once, behind a relay that counts bytes and can slow the way up. So this shows
what sending less saves on the wire, and nothing of what a live service saves by holding the history.
"""

import argparse
import asyncio
import statistics
import time
from contextlib import suppress

from benchmarks.speed.processes import Process
from tests.provider import Answer, Call, Exchange

from gearshift import Limits, Model, Orchestrator

TURNS = 30
RESULT_BYTES = 4_000


def respond(exchange: Exchange) -> Answer:
    pages = [item["output"].split()[1] for item in exchange.body["input"] if "output" in item]
    if len(pages) < TURNS - 1:
        return Answer(reasoning="The next page.", calls=[Call("read", {"page": len(pages)})])
    return Answer(" ".join(pages))


async def read(page: int) -> str:
    """Read a page."""
    return f"Page {page} ".ljust(RESULT_BYTES, "x")


class Relay:
    """Passes connections on to a port, counting them and the bytes that go up."""

    def __init__(self, port: int, megabits: float | None) -> None:
        self.sent = self.connections = 0
        self._port = port
        self._seconds_a_byte = 8e-6 / megabits if megabits else 0

    async def serve(self, client_reader: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        self.connections += 1
        server_reader, server = await asyncio.open_connection("127.0.0.1", self._port)
        await asyncio.gather(self._pipe(client_reader, server, up=True), self._pipe(server_reader, client, up=False))

    async def _pipe(self, source: asyncio.StreamReader, sink: asyncio.StreamWriter, *, up: bool) -> None:
        with suppress(ConnectionError):
            while block := await source.read(2**16):
                if up:
                    self.sent += len(block)
                    await asyncio.sleep(len(block) * self._seconds_a_byte)
                sink.write(block)
        sink.close()


async def loop(port: int, transport: str, megabits: float | None) -> tuple[Relay, float]:
    relay = Relay(port, megabits)
    async with await asyncio.start_server(relay.serve, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
        model = Model("openai/gpt-6.2-sol", base_url=url, api_key="none", transport=transport)
        async with Orchestrator(standard=model, tools=[read], limits=Limits(turns=TURNS + 10)) as agent:
            started = time.perf_counter()
            result = await agent.run("Read every page.", plan=False)
            seconds = time.perf_counter() - started
        await asyncio.sleep(0.05)  # for the relay to see the connection close
    if result.output != " ".join(map(str, range(TURNS - 1))):
        raise SystemExit(f"Wrong answer over {transport}: {result.output!r}")
    return relay, seconds


async def measure(port: int, rounds: int, megabits: float) -> None:
    print(f"| | Bytes sent | Connections | Loopback | {megabits:g} Mbit/s up |\n|---|--:|--:|--:|--:|")
    seconds, relays = {}, {}
    for _ in range(rounds):
        for transport in ("http", "websocket"):
            for rate in (None, megabits):
                relays[transport], took = await loop(port, transport, rate)
                seconds.setdefault((transport, rate), []).append(took)
    for transport, relay in relays.items():
        times = (f"{statistics.median(seconds[transport, rate]) * 1000:,.0f} ms" for rate in (None, megabits))
        print(f"| {transport} | {relay.sent:,} | {relay.connections} | {' | '.join(times)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--megabits", type=float, default=20, help="the speed of the slowed way up")
    options = parser.parse_args()
    with Process("tests.provider", "--respond", "benchmarks.websocket:respond") as provider:
        asyncio.run(measure(int(provider.read().rpartition(":")[2]), options.rounds, options.megabits))


if __name__ == "__main__":
    main()
