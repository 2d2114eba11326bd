"""Measures the framework's own cost against one loopback provider. It fails if a target is missed."""

import argparse
import os
import platform
import resource
import subprocess
import sys
from pathlib import Path

from benchmarks.speed import deadline, growth
from benchmarks.speed.compare import ROWS, compare, compare_protocols
from benchmarks.speed.processes import ROOT, provider
from benchmarks.speed.routed import report as routed


def routing(_: str) -> bool:
    return subprocess.run([sys.executable, "benchmarks/routing_speed.py", "2000"], cwd=ROOT).returncode == 0


ALONE = {
    "protocols": compare_protocols,
    "growth": growth.report,
    "memory": growth.report_memory,
    "deadline": deadline.report,
    "routing": routing,
}


def main() -> int:
    known = [*ROWS, *ALONE, "routed"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(known)}; by default, all")
    parser.add_argument("--peers", type=Path, metavar="PYTHON", help="the Python that the peers are installed in")
    parser.add_argument("--rounds", type=int, help="measurements of each contender in each row")
    options = parser.parse_args()
    cases = options.cases or known
    if stray := set(cases) - set(known):
        parser.error(f"there is no case {stray.pop()!r}. Choose from {', '.join(known)}.")

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 8_192)), hard))  # for 2,000 connections
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}\n")
    met, peers = [], options.peers and options.peers.absolute()
    with provider() as url:
        if rows := [ROWS[name] for name in cases if name in ROWS]:
            met.append(compare(rows, url, peers, options.rounds))
        for name in filter(ALONE.__contains__, cases):
            print(flush=True)
            met.append(ALONE[name](url))
    if "routed" in cases:
        print(flush=True)
        met.append(routed.report(peers))
    print(f"\nLoad at the end: {os.getloadavg()[0]:.1f}")
    return 0 if all(met) else 1


sys.exit(main())
