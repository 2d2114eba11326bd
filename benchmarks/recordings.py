"""Replies and errors recorded from live providers, played on loopback to the backend that serves each.

    python -m benchmarks.recordings FOLDER

The folder has one JSON file for each: `provider`, `protocol`, `model`, `status`, `content_type`, `headers`, `body` and
the `expected` reading, and for some the `request`. It fails unless all are read as expected, and the follow-up to each
has only shapes that an accepted request had. Redacted thinking is excused: no recorded request holds any.
"""

import argparse
import asyncio
import json
import random
import sys
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path

from aiohttp import web
from tests.provider import sdk_types

from gearshift import Message, Model, ModelError, ToolCall
from gearshift.backend import Reply, Request, ToolSpec
from gearshift_adapters.models.direct import DirectBackend
from gearshift_adapters.models.litellm import LitellmBackend
from gearshift_adapters.models.selection import backend_name

# Vertex signs in to Google before any request, so its recordings go to Gemini's reader, which litellm shares with it.
PREFIXES = {"messages": "anthropic/", "responses": "openai/responses/", "gemini": "gemini/"}
OWN_PREFIX = ("cerebras", "deepseek", "groq", "mistral", "ollama", "openrouter", "perplexity", "xai")
TOOL = ToolSpec("weather", "The weather.", {"type": "object", "properties": {}})


class Player:
    """Answers every request with one recording, in blocks that end at random bytes."""

    def __init__(self, seed: int) -> None:
        self.recording: dict = {}
        self.request: dict = {}
        self._chance = random.Random(seed)

    async def serve(self, request: web.Request) -> web.StreamResponse:
        self.request, recording = await request.json(), self.recording
        headers = {**recording["headers"], "Content-Type": recording["content_type"]}
        response = web.StreamResponse(status=recording["status"], headers=headers)
        await response.prepare(request)
        body = recording["body"].encode()
        for start, end in pairwise([0, *sorted(self._chance.sample(range(len(body)), min(20, len(body)))), None]):
            with suppress(ConnectionError):  # the client hangs up at an error
                await response.write(body[start:end])
            await asyncio.sleep(0)
        return response


def model_of(recording: dict, url: str) -> Model:
    provider, name = recording["provider"], recording["model"]
    is_whole = recording["status"] == 200 and recording["content_type"].startswith("application/json")
    if prefix := PREFIXES.get(recording["protocol"]):
        return Model(prefix + name, base_url=url, api_key="key")
    # We always ask for a stream, and litellm reads nothing else.
    return Model(
        f"{provider if provider in OWN_PREFIX else 'openai'}/{name}",
        base_url=url,
        api_key="key",
        backend="direct" if is_whole else "auto",
    )


async def read(backend, model: Model, messages: list[Message]) -> tuple[dict, Reply]:
    reply, tools = Reply(), [TOOL] * (not model.id.startswith("perplexity/"))  # litellm refuses it tools
    try:
        await backend.stream(Request(model=model, messages=messages, tools=tools), reply)
    except ModelError as error:
        return {"error": error.fault, "message": str(error)}, reply
    if reply.finished == "refused":
        return {"error": "refused"}, reply
    if reply.finished == "stop" and not (reply.text or reply.calls):  # as the core judges it
        return {"error": "incomplete"}, reply
    return {
        "text": reply.text,
        "tool_calls": [{"name": call.name, "arguments": call.arguments()} for call in reply.calls],
        "finish": "tool_call" if reply.calls and reply.finished == "stop" else reply.finished,
        "usage": reply.usage and asdict(reply.usage),
    }, reply


def differences(expected: dict, got: dict) -> dict:
    if expected.get("usage") and got.get("usage"):
        got = {**got, "usage": {name: got["usage"][name] for name in expected["usage"]}}
    return {name: (value, got.get(name, got)) for name, value in expected.items() if got.get(name) != value}


def history_after(reply: Reply, model: Model) -> list[Message]:
    calls = tuple(
        ToolCall(f"call_{n}", call.name, json.dumps(call.arguments()), {**call.opaque, "id": call.provider_id})
        for n, call in enumerate(reply.calls)
    )
    said = Message("assistant", reply.text, calls=calls, model=model.id, opaque=json.loads(json.dumps(reply.opaque)))
    after = [Message("tool", "Dry.", call_id=call.id) for call in calls] or [Message("user", "Go on.")]
    return [Message("user", "hi"), said, *after]


def shapes(body: dict) -> set[tuple]:
    """The fields of each item and block of a history, and which ids stand either side of the end of reasoning."""
    found, items = set(), body.get("messages") or body["input"]
    for item in items:
        blocks = item["content"] if "messages" in body and isinstance(item.get("content"), list) else ()
        found.add((item.get("role"), item.get("type"), *sorted(item.keys() - {"phase"})))
        found |= {(item["role"], block["type"], *sorted(block.keys() - {"cache_control"})) for block in blocks}
    for item, following in pairwise(items):
        if item.get("type") == "reasoning":
            found.add(("ids of reasoning and the next item", "id" in item, "id" in following, body.get("store", True)))
    return found


def with_reasoning_ids(body: dict) -> dict:
    """OpenAI's SDK requires an id of reasoning. The recorded requests with `store: false` have none, nor do ours."""
    if body.get("store") is not False:
        return body
    return {**body, "input": [{"id": "rs", **i} if i.get("type") == "reasoning" else i for i in body["input"]]}


async def measure(recordings: dict[str, dict], seed: int) -> bool:
    player, backends = Player(seed), {"direct": DirectBackend(), "litellm": LitellmBackend()}
    app = web.Application()
    app.add_routes([web.post("/{path:.*}", player.serve)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    accepted, total, right, follow_ups, valid = defaultdict(set), Counter(), Counter(), Counter(), Counter()
    ours, stateless = defaultdict(Counter), 0
    for name, recording in recordings.items():
        player.recording, model, protocol = recording, model_of(recording, url), recording["protocol"]
        chosen = backend_name(model) if model.backend == "auto" else model.backend
        got, reply = await read(backends[chosen], model, [Message("user", "hi")])
        total[protocol, chosen] += 1
        if wrong := differences(recording["expected"], got):
            print(f"{name}: expected and got {wrong!r:.600}")
        right[protocol, chosen] += not wrong
        if recording["status"] == 200 and "request" in recording:
            accepted[recording["provider"]] |= shapes(recording["request"])
        if protocol in ("messages", "responses") and "error" not in got:
            await read(backends[chosen], model, history_after(reply, model))
            ours[recording["provider"]].update(shapes(player.request))
            follow_ups[protocol] += 1
            stateless += (body := with_reasoning_ids(player.request)) != player.request
            if complaint := sdk_types.complaint(protocol, body):
                print(f"{name}: the SDK's types refuse its follow-up: {complaint:.600}")
            valid[protocol] += not complaint
    for backend in backends.values():
        await backend.aclose()
    await runner.cleanup()

    for protocol, backend in total:
        print(f"{protocol}, {backend}: {right[protocol, backend]} of {total[protocol, backend]}")
    print(f"Read as expected: {right.total()} of {total.total()}")
    print(f"Follow-ups that the SDKs' types accept: {valid.total()} of {follow_ups.total()}")
    print(f"  {stateless} of them only with an id put on their reasoning, which `store: false` goes without")
    unseen = [(provider, shape) for provider in ours for shape in ours[provider].keys() - accepted[provider]]
    print(f"Shapes in them that an accepted request has: {sum(map(len, ours.values())) - len(unseen)}. Others:", unseen)
    return right == total and valid == follow_ups and all("redacted_thinking" in shape for _, shape in unseen)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0, help="chooses where the blocks end")
    options = parser.parse_args()
    recordings = {path.name: json.loads(path.read_bytes()) for path in sorted(options.folder.glob("*.json"))}
    if not recordings:
        parser.error(f"there is no .json file in {options.folder}")
    return 0 if asyncio.run(measure(recordings, options.seed)) else 1


if __name__ == "__main__":
    sys.exit(main())
