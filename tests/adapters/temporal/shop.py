"""An agent with two effects, each of which leaves a line in a ledger, and the model that drives it."""

import asyncio
import os
from pathlib import Path

from tests.provider import Answer, Call

from gearshift import Model, Orchestrator, Pause, tool

KEY = "sk-shop-4f1d9c27e6b8"


def model(url):
    return Model("openai/clerk", base_url=f"{url}/v1", api_key=KEY, price=(1000, 1000))


def shop(url, ledger, pauses=(), **options):
    """A tool does not return while a file named after it and its process stands beside the ledger.

    It pauses before each tool that `pauses` names.
    """

    async def enter(action, order):
        with Path(ledger).open("a") as file:
            file.write(f"{action} {order} {os.getpid()}\n")
        while hold(ledger, action, os.getpid()).exists():
            await asyncio.sleep(0.05)
        return "done"

    async def charge(order: str) -> str:
        """Take payment."""
        return await enter("charge", order)

    async def ship(order: str) -> str:
        """Send the goods."""
        return await enter("ship", order)

    tools = [tool(each, approval=each.__name__ in pauses) for each in (charge, ship)]
    return Orchestrator(standard=model(url), tools=tools, approve=lambda request: Pause(), **options)


def hold(ledger, action, pid):
    return Path(ledger).with_name(f"hold-{action}-{pid}")


def entries(ledger):
    """(action, order, process) for each effect that has begun."""
    return [(action, order, int(pid)) for action, order, pid in map(str.split, ledger.read_text().splitlines())]


def effects(ledger):
    return [entry[:2] for entry in entries(ledger)]


def turn(exchange):
    return sum(message["role"] == "tool" for message in exchange.body["messages"])


def clerk(exchange):
    """Charges, ships and says so. The task is the order's name."""
    order = next(message["content"] for message in exchange.body["messages"] if message["role"] == "user")
    if turn(exchange) < 2:
        return Answer(calls=[Call(("charge", "ship")[turn(exchange)], {"order": order})])
    return f"Sent {order}."
