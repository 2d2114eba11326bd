"""The loopback provider of the two models. It keeps each contender's bill, by its key.

A reply's pieces are sent by the clock, so that it ends at the same moment whether or not it is streamed.
"""

import asyncio
import itertools
import json
import re
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from math import sqrt
from random import Random
from statistics import NormalDist

from aiohttp import web
from benchmarks.speed.routed.tiers import SAME_CALLS, SAME_MODEL, TIERS, TWO_MODELS
from tests.provider import Answer, Call, Exchange, Tokens, openai_chat

_CHARACTERS_PER_TOKEN = 4
_EXPLANATION = [" That is the sum, less credit."] * 13


class Provider:
    def __init__(self) -> None:
        self.usd: Counter[str] = Counter()
        self._answers: Counter[tuple[str, str, int]] = Counter()
        self._numbers = itertools.count()

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[str]:
        app = web.Application()
        app.add_routes([web.post(openai_chat.PATH, self._serve)])
        runner = web.AppRunner(app, handler_cancellation=True, access_log=None)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            yield f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
        finally:
            await runner.cleanup()

    async def _serve(self, request: web.Request) -> web.StreamResponse:
        body, now = await request.json(), asyncio.get_running_loop().time
        headers = {name.lower(): value for name, value in request.headers.items()}
        exchange = Exchange(next(self._numbers), openai_chat.NAME, headers, body, (), body["model"])
        tier, answer = TIERS[exchange.model], self._reply(exchange)
        written = "".join(answer.pieces()) + "".join(json.dumps([call.name, call.arguments]) for call in answer.calls)
        read = json.dumps([body["messages"], body["tools"]])
        answer.tokens = tokens = Tokens(len(read) // _CHARACTERS_PER_TOKEN, len(written) // _CHARACTERS_PER_TOKEN)
        self.usd[exchange.key] += (tokens.input * tier.price[0] + tokens.output * tier.price[1]) / 1e6
        first, writing = now() + tier.first_token, tokens.output / tier.tokens_per_second
        if not body.get("stream"):
            await asyncio.sleep(first + writing - now())
            return web.json_response(openai_chat.whole(answer, exchange))

        opening, deltas, closing = openai_chat.frames(answer, exchange)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        with suppress(ConnectionError):
            await response.prepare(request)
            await response.write(b"".join(opening))
            for number, delta in enumerate(deltas):
                await asyncio.sleep(first + writing * number / (len(deltas) - 1) - now())
                await response.write(delta)
            await response.write_eof(b"".join(closing))
        return response

    def _reply(self, exchange: Exchange) -> Answer:
        """A model knows only its transcript. Once refused, it reads the credit notes again and answers anew."""
        model, messages = exchange.model, exchange.body["messages"]
        account = int(re.search(r"account (\d+) owe", json.dumps(messages))[1])
        turns = [message.get("tool_calls") or () for message in messages if message["role"] == "assistant"]
        paths = {call["id"]: json.loads(call["function"]["arguments"]).get("path") for turn in turns for call in turn}
        pages = {paths[each["tool_call_id"]]: each["content"] for each in messages if each["role"] == "tool"}
        named = re.findall(r"accounts/[\w/-]+", " ".join(pages.values()))
        differs = model == "fast" and Random(f"calls {account} {len(turns)}").random() >= SAME_CALLS
        limit = 50 if differs else 20
        if not pages:
            return Answer(calls=[Call("search", {"account": account, "limit": limit})])
        wanted = [path for path in named if path not in pages] if turns[-1] else [p for p in named if "credit" in p]
        if wanted:
            return Answer(calls=[Call("read_page", {"path": path, "limit": limit}) for path in wanted])
        total = sum(map(int, re.findall(r"Amount: (-?\d+)", " ".join(pages.values()))))
        self._answers[exchange.key, model, account] += 1
        total += _slip(account, model, self._answers[exchange.key, model, account])
        return Answer([f"It owes {total}.", *_EXPLANATION])


def _slip(account: int, model: str, attempt: int) -> int:
    """How far off a model's nth answer to a task is, for every contender alike."""
    shares = {(): TWO_MODELS, (model,): SAME_MODEL - TWO_MODELS, (model, attempt): 1 - SAME_MODEL}
    luck = sum(sqrt(share) * Random(f"luck {account} {whose}").gauss() for whose, share in shares.items())
    wrong = NormalDist().cdf(luck) < TIERS[model].error_rate
    return Random(f"slip {account} {model} {attempt}").randint(1, 99) if wrong else 0
