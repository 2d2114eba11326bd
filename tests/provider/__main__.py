"""Serves from a process of its own, so that a benchmark's CPU time is the client's alone.

It prints its URL on one line, and ends when its standard input closes.
"""

import argparse
import asyncio
import pkgutil
import sys

from tests.provider import Answer, Provider


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--respond", metavar="MODULE:FUNCTION", help="a function from an Exchange to a reply")
    parser.add_argument("--chunks", type=int, default=20, help="without --respond: words in each reply")
    parser.add_argument("--first-token", type=float, default=0, help="without --respond: seconds before the first")
    parser.add_argument("--gap", type=float, default=0, help="without --respond: seconds between them")
    options = parser.parse_args()
    answer = Answer([f" w{n}" for n in range(options.chunks)], first_token=options.first_token, gap=options.gap)
    respond = pkgutil.resolve_name(options.respond) if options.respond else lambda _: answer
    async with Provider(respond=respond, port=options.port, strict=False, record=False) as provider:
        print(provider.url, flush=True)
        await asyncio.to_thread(sys.stdin.read)


asyncio.run(main())
