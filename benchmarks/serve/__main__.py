"""Measures `gearshift serve`, in a process of its own, against a provider on loopback. It fails if a target is missed.

    python -m benchmarks.serve deadline streams memory faults
    python -m benchmarks.serve proxy --litellm VENV/bin/litellm     # VENV has litellm[proxy]
    python -m benchmarks.serve clients --peers VENV/bin/python --node FOLDER

For `clients`, VENV has pydantic-ai and openai-agents, and FOLDER's node_modules has openai and zod. It needs Linux.
"""

import argparse
import asyncio
import resource
from pathlib import Path

from benchmarks.serve import cases
from benchmarks.speed.processes import Process

CASES = {name: getattr(cases, name) for name in ("deadline", "streams", "memory", "faults", "proxy", "clients")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of requests")
    for name in ("--litellm", "--peers", "--node"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    if ("proxy" in options.cases and not options.litellm) or (
        "clients" in options.cases and not (options.peers and options.node)
    ):
        parser.error("proxy needs --litellm, and clients needs --peers and --node.")
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 8_192), most))
    with Process("tests.provider", "--respond", "benchmarks.serve.model:respond") as provider:
        url = f"{provider.read()}/v1"
        missed = [name for name in options.cases if not asyncio.run(CASES[name](url, options))]
    if missed:
        raise SystemExit(f"Missed: {', '.join(missed)}.")


main()
