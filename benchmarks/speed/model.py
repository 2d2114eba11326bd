"""The scripted model behind the provider. A task is a script's name and its numbers, such as `count 10 0 7`.

Final answers are built from the tool results that the model was sent, so a right answer shows that the loop ran.
"""

import json
import re
from dataclasses import replace
from functools import cache

from benchmarks.speed.tools import PATHS, SECONDS
from tests.provider import Answer, Call, Exchange

_FIRST_TOKEN, _GAP = 0.2, 0.005
_EDIT = {"old": "round(sum(items))", "new": "round(sum(items), 2)"}
_CODING_TURNS = [
    [Call("run_tests", {"folder": "shop"}), Call("search", {"text": "round("}), Call("search", {"text": "total("})],
    [Call("read_file", {"path": path}) for path in PATHS],
    [Call("edit_file", {"path": path, **_EDIT}) for path in PATHS],
    [Call("run_tests", {"folder": "shop"}), Call("lint", {"folder": "shop"})],
]


def respond(exchange: Exchange) -> Answer:
    """On Messages and Responses a reply also has reasoning, which must be sent back."""
    tasks, results = _READERS[exchange.dialect](exchange.body)
    name, numbers = re.findall(r"(count|words|coding|long_call|steps)((?: \d+)+)", json.dumps(tasks))[-1]
    answer = _SCRIPTS[name]([result.split("\n[")[0] for result in results], *map(int, numbers.split()))
    return answer if exchange.dialect == "chat" else replace(answer, reasoning="One more step.")


def _chat(body: dict) -> tuple[list, list[str]]:
    return tuple([each["content"] for each in body["messages"] if each["role"] == role] for role in ("user", "tool"))


def _messages(body: dict) -> tuple[list, list[str]]:
    blocks = [block for each in body["messages"][1:] for block in each["content"] if block["type"] == "tool_result"]
    results = [block["content"] for block in blocks]
    return body["messages"][:1], [each if isinstance(each, str) else each[0]["text"] for each in results]


def _responses(body: dict) -> tuple[list, list[str]]:
    return body["input"][:1], [item["output"] for item in body["input"] if "output" in item]


def count(results: list[str], turns: int, milliseconds: int, start: int) -> Answer:
    """Adds one in every turn but the last, and then gives the total in twenty words."""
    total = int(results[-1]) if results else start
    if len(results) < turns - 1:
        return Answer(calls=[Call("add", {"a": total, "b": 1})], first_token=milliseconds / 1000)
    return Answer([str(total), *_words(19)], first_token=milliseconds / 1000)


def words(_: list[str], number: int) -> Answer:
    return Answer(_words(number))


def long_call(results: list[str], number: int) -> Answer:
    return Answer("done") if results else Answer(calls=[Call("search", {"text": "".join(_words(number))})])


def steps(_: list[str], number: int) -> Answer:
    """A plan, as the planner writes one: a chain of additions."""
    chain = [{"id": f"s{n}", "tool": "add", "args": {"a": f"${{s{n - 1}}}" if n else 0, "b": 1}} for n in range(number)]
    return Answer(json.dumps({"steps": chain}))


def coding(results: list[str], _: int = 0) -> Answer:
    done = 0
    for calls in _CODING_TURNS:
        if done == len(results):
            return Answer(calls=calls, first_token=_FIRST_TOKEN, gap=_GAP)
        done += len(calls)
    return Answer([", ".join(sorted(results[-2:])), *_words(19)], first_token=_FIRST_TOKEN, gap=_GAP)


def coding_seconds() -> tuple[float, float]:
    """The coding task's time in the model, and in tools if they ran one after another."""
    calls = [call for turn in _CODING_TURNS for call in turn]
    deltas = sum(1 + len(call.fragments()) for call in calls) + 20
    return (len(_CODING_TURNS) + 1) * _FIRST_TOKEN + deltas * _GAP, sum(SECONDS[call.name] for call in calls)


@cache
def _words(number: int) -> list[str]:
    return [f" w{n}" for n in range(number)]


_READERS = {"chat": _chat, "anthropic": _messages, "responses": _responses}
_SCRIPTS = {script.__name__: script for script in (count, words, long_call, steps, coding)}
