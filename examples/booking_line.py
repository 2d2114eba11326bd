"""A restaurant's booking line. The caller is greeted by name, hears a filler, and hangs up during the booking.

Printing stands in for speech. The booking is still made, once.
"""

import argparse
import asyncio
import sys

import anyio

from gearshift import GearshiftError, Orchestrator
from gearshift.events import Event, Sentence, ToolStarted
from gearshift_adapters.terminal import printable

BOOKING_SECONDS, HANGS_UP_AFTER = 5, 4


def speak(event: Event) -> None:
    if isinstance(event, Sentence):
        print(f"  Host: {printable(event.text)}", flush=True)


async def take_call(agent: Orchestrator, caller: str, utterance: str) -> tuple[list[str], float | None]:
    """Returns the bookings that were made, and what the call cost."""
    bookings: list[str] = []

    async def book(people: int, time: str) -> str:
        """Book a table for the caller."""
        await anyio.sleep(BOOKING_SECONDS)
        bookings.append(f"{caller}: {people} at {time}")
        return "Booked."

    conversation = agent.conversation(
        instructions=f"The caller is {caller}.", tools=[book], filler=["Still on it.", "Nearly there."], thinking=False
    )
    async with conversation as chat:
        with anyio.CancelScope() as line:  # a telephone library would cancel this when the caller hangs up
            try:
                async with chat.greet(f"Good evening, {caller}.") as turn:
                    async for event in turn:
                        speak(event)
                chat.note("Tonight there are tables from seven o'clock.")
                print(f"{caller}: {printable(utterance)}")
                async with chat.say(utterance) as turn:
                    async for event in turn:
                        speak(event)
                        if isinstance(event, ToolStarted):
                            line.deadline = anyio.current_time() + HANGS_UP_AFTER
            finally:
                print("[The caller hangs up.]")
                for effect in await chat.drain(30):
                    print(f"[{effect.tool} did not finish. Someone should check it.]")
    return bookings, chat.cost.usd


async def play(preset: str) -> None:
    async with Orchestrator(preset=preset, instructions="You take bookings for a restaurant. Book at once.") as agent:
        bookings, usd = await take_call(agent, "Ada", "Please book a table for two at eight.")
    print(f"Bookings: {printable('; '.join(bookings)) or 'none'}. Cost: {'unknown' if usd is None else f'${usd:.4f}'}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", default="auto", help="a provider's name or local (default: auto)")
    try:
        asyncio.run(play(parser.parse_args().preset))
    except GearshiftError as error:
        sys.exit(printable(str(error)))


if __name__ == "__main__":
    main()
