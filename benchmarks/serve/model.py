"""The scripted model behind the provider. The user's message names its script."""

import json
import random
from dataclasses import replace

from tests.provider import Answer, Call, Exchange, Failure

WORDS = [f" w{n}" for n in range(20)]
FAULT_RATE = 0.2
_chance = random.Random(0)


def respond(exchange: Exchange) -> Answer | Failure:
    messages = exchange.body["messages"]
    content = next(each["content"] for each in messages if each["role"] == "user")
    script, _, argument = (content if isinstance(content, str) else content[0]["text"]).partition(" ")
    match script:
        case "words":
            return Answer(WORDS, gap=float(argument or 0))
        case "stall":
            return Answer(f"From {exchange.model}.", first_token=600 if exchange.model == "standard" else 0.1)
        case "faulty":
            return _faulty(Answer(f"Order {argument} is booked, and its receipt is in the post.", gap=0.002))
        case "typed" if "response_format" in exchange.body:
            return Answer('{"city": "Oslo", "degrees": 4}', gap=0.002)
        case "typed":  # the client takes its answer as the call of a tool
            return Answer(calls=[Call(exchange.body["tools"][0]["function"]["name"], {"city": "Oslo", "degrees": 4})])
    if results := [each["content"] for each in messages if each["role"] == "tool"]:
        return Answer(f"It is {' and '.join(results)}.", gap=float(argument or 0))
    return Answer(calls=[Call("weather", json.dumps({"city": city})) for city in ("Oslo", "Rome")])


def _faulty(answer: Answer) -> Answer | Failure:
    if _chance.random() >= FAULT_RATE:
        return answer
    fault = _chance.choice(["429", "500", "529", "reset", "cut", "error", "stall"])
    if fault.isdecimal():
        return Failure(int(fault), headers={"retry-after-ms": "200"} if fault == "429" else {})
    return replace(answer, fault=fault, after=_chance.randrange(8))
