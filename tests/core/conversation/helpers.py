"""Ways to take part in a conversation."""

import anyio

from gearshift import Orchestrator
from gearshift.testing import Call

HAND_OFF = Call("work_in_background", task="Compare the fares.")


def talker(backend, **options):
    return Orchestrator(fast=backend.model("fast"), **options)


async def listen(turn):
    """Read a turn to its end, and return it with its events."""
    async with turn:
        return turn, [event async for event in turn]


async def say(chat, text):
    return (await listen(chat.say(text)))[0]


async def say_and_interrupt(chat, text, *, after):
    async def interrupt():
        await anyio.sleep(after)
        chat.interrupt()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(interrupt)
        return await say(chat, text)


def dialogue(messages):
    return [(each.role, each.text) for each in messages if each.role in ("user", "assistant") and each.text]


class Desk:
    """Takes bookings, each in `seconds`."""

    def __init__(self, seconds=0):
        self.seconds = seconds
        self.bookings = []

    async def book(self, table: str) -> str:
        """Book a table."""
        await anyio.sleep(self.seconds)
        self.bookings.append(table)
        return f"booked {table}"
