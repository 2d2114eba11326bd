"""NESTFUL's tool-call graphs as plans over stand-in tools, each timed against its critical path on the real clock.

python benchmarks/nestful.py path/to/NESTFUL

The data is IBM's (https://github.com/IBM/NESTFUL at 053cbde0446d, Apache-2.0).
"""

import argparse
import asyncio
import json
import random
import re
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gearshift import Context, Orchestrator, Plan, Step, Tool, tool
from gearshift.testing import ScriptedBackend

TOLERANCE = 0.03
REFERENCE = re.compile(r"\$(var\d+)([^$]*)\$")
GATHER = "var_result"
"""The entry that ends each graph. It is no call: it names the outputs that make the answer."""


@dataclass
class Call:
    tool: str
    arguments: dict[str, Any]
    seconds: float
    output: Any
    received: list[dict[str, Any]] = field(default_factory=list)


class Graph:
    """One task. What each call should receive is worked out here from NESTFUL's own syntax, without gearshift."""

    def __init__(self, name: str, entry: dict[str, Any], seed: int, median: float) -> None:
        self.name, self.task = name, entry["input"]
        self.calls: dict[str, Call] = {}
        self.oddities: list[str] = []
        self.references = 0
        self._ends: dict[str, float] = {}
        draw = random.Random(f"{seed} {name}")
        for position, each in enumerate(entry["output"], 1):
            label = each.get("label", GATHER)
            if label in self.calls:
                self.oddities.append(f"the label {label} is used twice; the second is read as var{position}")
                label = f"var{position}"
            start = max((self._ends[need] for need in self._needs(each["arguments"])), default=0.0)
            seconds = 0.0 if label == GATHER else median * draw.lognormvariate(0, 0.5)
            self._ends[label] = start + seconds
            self.calls[label] = Call(each["name"].replace(".", "_"), each["arguments"], seconds, f"<{name} {label}>")
        self.critical_path = max(self._ends.values())

    def plan(self) -> Plan:
        def translate(text: str) -> str:
            return REFERENCE.sub(r"${\1\2}", text)

        calls = [label for label in self.calls if label != GATHER]
        return Plan(
            [
                Step(id=label, tool=call.tool, args=mapped(call.arguments, translate), needs=calls * (label == GATHER))
                for label, call in self.calls.items()
            ]
        )

    def misdelivered(self) -> list[str]:
        """The calls that did not run exactly once, with exactly the right arguments."""
        return [label for label, call in self.calls.items() if call.received != [mapped(call.arguments, self._expect)]]

    def _needs(self, arguments: Any) -> Iterator[str]:
        """The calls referred to. Their outputs are given the fields that are asked for."""
        for text in strings(arguments):
            if re.search(r"var\d", REFERENCE.sub("", text)):
                self.oddities.append(f"{text!r} is a malformed reference; it stays text")
            for match in REFERENCE.finditer(text):
                if source := self.calls.get(match[1]):
                    source.output = grown(source.output, path_of(match), f"<{self.name} {match[1]}{match[2]}>")
                    self.references += 1
                    yield match[1]
                else:
                    self.oddities.append(f"{match[0]} names no call; it stays text")

    def _expect(self, text: str) -> Any:
        def value(match: re.Match[str]) -> Any:
            if match[1] not in self.calls:
                return f"${{{match[1]}{match[2]}}}"
            found = self.calls[match[1]].output
            for key in path_of(match):
                found = found[key]
            return found

        return value(whole) if (whole := REFERENCE.fullmatch(text)) else REFERENCE.sub(value, text)


def path_of(reference: re.Match[str]) -> list[str | int]:
    return [int(index) if index else name for name, index in re.findall(r"\.([^.\[]+)|\[(\d+)\]", reference[2])]


def grown(value: Any, path: list[str | int], leaf: str) -> Any:
    """`value`, with something at `path`."""
    if not path:
        return value or leaf
    key, *rest = path
    if isinstance(key, int):
        items = value if isinstance(value, list) else []
        items += [None] * (key + 1 - len(items))
        items[key] = grown(items[key], rest, leaf)
        return items
    fields = value if isinstance(value, dict) else {}
    return fields | {key: grown(fields.get(key), rest, leaf)}


def mapped(value: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(value, dict):
        return {key: mapped(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [mapped(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def strings(value: Any) -> list[str]:
    found: list[str] = []
    mapped(value, found.append)
    return found


def stand_in(name: str) -> Tool[..., Any]:
    async def call(_context: Context[Graph], **arguments: Any) -> Any:
        planned = _context.deps.calls[_context.step_id]
        planned.received.append(arguments)
        await asyncio.sleep(planned.seconds)
        return planned.output

    return tool(call, name=name, schema={"type": "object"})


async def measure(graphs: list[Graph], at_once: int) -> list[tuple[float, str]]:
    """Each graph's seconds, from building its plan to holding its result, and its status."""
    tools = [stand_in(name) for name in {call.tool for graph in graphs for call in graph.calls.values()}]
    room = asyncio.Semaphore(at_once)

    async def run(graph: Graph) -> tuple[float, str]:
        async with room:
            start = time.perf_counter()
            result = await agent.run(graph.task, plan=graph.plan(), deps=graph)
            return time.perf_counter() - start, result.status

    async with Orchestrator(standard=ScriptedBackend().model(), tools=tools) as agent:  # any model call would fail
        return await asyncio.gather(*map(run, graphs))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="a clone of IBM/NESTFUL")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--median", type=float, default=1.0, help="the median seconds of a call")
    parser.add_argument("--at-once", type=int, default=20, help="graphs running at the same time")
    options = parser.parse_args()
    if options.median <= 0 or options.at_once < 1:
        parser.error("--median and --at-once must be above 0.")
    graphs = [
        Graph(f"{file.stem.split('-')[-2]}[{index}]", entry, options.seed, options.median)
        for file in sorted(options.folder.glob("data/*/*-data.json"))
        for index, entry in enumerate(json.loads(file.read_text(encoding="utf-8")))
    ]
    if not graphs:
        parser.error(f"{options.folder} has no data/*/*-data.json. Give a clone of IBM/NESTFUL at 053cbde0446d.")

    walls, statuses = zip(*asyncio.run(measure(graphs, options.at_once)), strict=True)
    paths = [graph.critical_path for graph in graphs]
    extra = [wall - path for wall, path in zip(walls, paths, strict=True)]
    shares = [seconds / path for seconds, path in zip(extra, paths, strict=True)]
    durations = [call.seconds for graph in graphs for label, call in graph.calls.items() if label != GATHER]
    wrong = [f"{graph.name} {label}" for graph in graphs for label in graph.misdelivered()]
    within = sum(abs(share) <= TOLERANCE for share in shares)

    for graph in graphs:
        for oddity in graph.oddities:
            print(f"{graph.name}: {oddity}")
    print(f"\n{len(graphs)} graphs, {len(durations)} calls, statuses {dict(Counter(statuses))}")
    print(f"{sum(graph.references for graph in graphs)} references; calls with wrong arguments: {wrong or 'none'}")
    print(f"Within {TOLERANCE:.0%} of the critical path: {within} of {len(graphs)}")
    print(
        f"Over it: total {sum(extra) / sum(paths):.2%}, median {statistics.median(shares):.2%}, worst {max(shares):.2%}"
    )
    print(f"In time: median {statistics.median(extra) * 1000:.1f} ms, worst {max(extra) * 1000:.1f} ms")
    print(f"Speed-up over calling in turn: {sum(durations) / sum(walls):.3f} of {sum(durations) / sum(paths):.3f}")
    return int(bool(wrong) or within < len(graphs) or set(statuses) != {"ok"})


if __name__ == "__main__":
    sys.exit(main())
