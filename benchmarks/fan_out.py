"""Search, summarise each result and merge: as a fan-out, and as one agent loop. Then how a fan-out's cost grows.

python benchmarks/fan_out.py
"""

import asyncio
import gc
import json
import statistics
import tempfile
import time
import tracemalloc

import looptime

from gearshift import Limits, Orchestrator, Plan, Step, tool
from gearshift.testing import Call, ScriptedBackend, Turn

RESULTS = 50
FIRST_TOKEN, TOKENS_A_SECOND = 0.5, 60
SEARCH_SECONDS, READ_SECONDS = 1.0, 0.5
PLAN_TOKENS, CALL_TOKENS, SUMMARY_TOKENS, MERGE_TOKENS = 150, 20, 100, 300
PLAN = [
    {"id": "found", "tool": "search", "args": {"query": "heat pumps"}},
    {"id": "summary", "task": "Read ${item} and summarise it.", "each": "${found}"},
    {"id": "merge", "task": "Merge the summaries.", "needs": ["summary"]},
]
NEAR, LINEAR = 1.03, 12


@tool(read_only=True)
async def search(query: str) -> list[str]:
    """Find pages."""
    await asyncio.sleep(SEARCH_SECONDS)
    return [f"page-{number}" for number in range(RESULTS)]


@tool(read_only=True)
async def read(page: str) -> str:
    """The text of a page."""
    await asyncio.sleep(READ_SECONDS)
    return f"{page} " + "text " * 300


def writing(tokens: float) -> float:
    return FIRST_TOKEN + tokens / TOKENS_A_SECOND


def turn(tokens: int, *calls: Call, text: str = "") -> Turn:
    if calls:  # a scripted call arrives whole, so the first is held for as long as it would take to write
        return Turn(calls=calls, first_token=writing(CALL_TOKENS), seconds=writing(tokens))
    return Turn(text or "abc " * tokens, first_token=FIRST_TOKEN, seconds=writing(tokens))


def written(steps: int) -> float:
    """When the planner has written this many steps of its plan."""
    words = [len(json.dumps({"steps": part}).split()) for part in (PLAN[:steps], PLAN)]
    return writing(PLAN_TOKENS * (words[0] - 1) / words[1])


def in_a_plan(request) -> Turn:
    if request.purpose == "plan":
        return turn(PLAN_TOKENS, text=json.dumps({"steps": PLAN}))
    if request.step_id == "merge":
        return turn(MERGE_TOKENS)
    if request.messages[-1].role == "tool":
        return turn(SUMMARY_TOKENS)
    return turn(CALL_TOKENS, Call("read", page=request.step_id))


def in_a_loop(summaries: int) -> list[Turn]:
    """It asks for every page in one turn, which is the best that a loop can do."""
    reads = [Call("read", page=f"page-{number}") for number in range(RESULTS)]
    answer = turn(summaries * SUMMARY_TOKENS + MERGE_TOKENS)
    return [turn(CALL_TOKENS, Call("search", query="heat pumps")), turn(RESULTS * CALL_TOKENS, *reads), answer]


async def compare() -> bool:
    print("| | Seconds | Model calls | Planner calls | Tokens in | Tokens out |\n|---|--:|--:|--:|--:|--:|")
    ways = {
        "Fan-out": (ScriptedBackend(then=in_a_plan), True),
        "One loop": (ScriptedBackend(*in_a_loop(RESULTS)), False),
        "One loop that skips the summaries": (ScriptedBackend(*in_a_loop(0)), False),
    }
    results = []
    for name, (backend, plan) in ways.items():
        agent = Orchestrator(standard=backend.model(), tools=[search, read], limits=Limits(concurrent_tools=RESULTS))
        results.append(result := await agent.run("Summarise each result on heat pumps, and merge.", plan=plan))
        assert result.status == "ok", result.reason
        planned = sum(request.purpose == "plan" for request in backend.requests)
        tokens = f"{result.cost.input_tokens:,} | {result.cost.output_tokens:,}"
        print(f"| {name} | {result.timing.wall:.2f} | {result.cost.calls} | {planned} | {tokens} |")

    # The search starts when its step has been written, and the items when both it and their own step are there.
    ready = max(written(1) + SEARCH_SECONDS, written(2))
    path = ready + writing(CALL_TOKENS) + READ_SECONDS + writing(SUMMARY_TOKENS) + writing(MERGE_TOKENS)
    print(f"\nThe fan-out took {(ratio := results[0].timing.wall / path):.3f} times its critical path of {path:.2f} s.")
    return ratio <= NEAR


async def touch(path: str) -> str:
    """Touch a file."""
    return path


async def fan_out(size: int, work: dict, state: str | None) -> None:
    model = ScriptedBackend(then=Turn("A summary.", first_token=0 if state else 1)).model()
    async with Orchestrator(standard=model, tools=[touch], state=state) as agent:
        plan = Plan([Step(id="each", each=[f"page-{number}" for number in range(size)], **work)])
        result = await agent.run("Go.", plan=plan, output=list[str], run_id=str(time.time_ns()))
    assert len(result.output) == size, result.reason


def cost(size: int, work: dict, state: str | None) -> tuple[float, int]:
    """CPU seconds, as the median of rounds that do the same number of items at either size, and peak bytes."""
    rounds, run = [], asyncio.run if state else virtually  # a journal's thread needs the real clock
    for _ in range(5):
        gc.collect()
        started = time.process_time()
        for _ in range(1_000 // size):
            run(fan_out(size, work, state))
        rounds.append((time.process_time() - started) * size / 1_000)
    tracemalloc.start()
    run(fan_out(size, work, state))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return statistics.median(rounds), peak


def grow() -> bool:
    print("\n| 1,000 items against 100 | CPU | Growth | Peak memory | Growth |\n|---|--:|--:|--:|--:|")
    by_model, by_tool = {"task": "Summarise ${item}."}, {"tool": "touch", "args": {"path": "${item}"}}
    met = True
    with tempfile.TemporaryDirectory() as folder:
        cases = {"Model": (by_model, None), "Tool": (by_tool, None), "Model, journalled": (by_model, folder)}
        for name, case in cases.items():
            (seconds, peak), (more_seconds, higher) = cost(100, *case), cost(1_000, *case)
            slower, larger = more_seconds / seconds, higher / peak
            met &= max(slower, larger) <= LINEAR
            print(f"| {name} | {more_seconds:.2f} s | {slower:.1f}x | {higher / 1e6:.1f} MB | {larger:.1f}x |")
    return met


def virtually(work):
    with asyncio.Runner(loop_factory=lambda: looptime.new_event_loop(noop_cycles=0)) as runner:
        return runner.run(work)


if __name__ == "__main__":
    raise SystemExit(not all([virtually(compare()), grow()]))
