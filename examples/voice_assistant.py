"""A hotel's voice assistant, with a council of small specialists. Typing and printing stand in for speech.

Each question goes to the specialists that it concerns. With no arguments it plays a short sample call.
"""

import argparse
import asyncio
import sys

from gearshift import Budget, Council, GearshiftError, Orchestrator, Specialist
from gearshift.events import Sentence
from gearshift_adapters.terminal import printable

SAMPLE = ["Hello!", "When is breakfast served?", "How far is the airport?", "Thank you."]
REPLIES = {
    ("hello", "hi", "good morning"): "Hello, this is the front desk. How can I help?",
    ("thanks", "thank you"): "You're welcome.",
}
DESKS = {
    "dining": ("Breakfast, dinner, food and the bar.", "Breakfast is from 7 to 10 a.m. Dinner is from 6 to 10 p.m."),
    "travel": ("The airport, trains, taxis and parking.", "The airport is 12.5 km away. A taxi costs 30 euros."),
    "rooms": ("Rooms, checkout, towels and wifi.", "Checkout is at 11 a.m. The wifi is free."),
}


def speak(sentence: str) -> None:
    """Text-to-speech goes here. If the guest talks over it, call chat.interrupt(heard=characters played)."""
    print(f"  Desk: {printable(sentence)}", flush=True)


async def take_call(utterances: list[str], preset: str, first_token: float) -> None:
    agent = Orchestrator(
        preset=preset,
        instructions="You work at a hotel's front desk. Answer the guest's last question in one sentence.",
        specialists={name: Specialist(topic, instructions=f"Facts: {facts}") for name, (topic, facts) in DESKS.items()},
    )
    conversation = agent.conversation(
        budget=Budget(first_token=first_token, seconds=120), replies=REPLIES, route=Council(*DESKS), thinking=False
    )
    async with agent, conversation as chat:
        try:
            for utterance in utterances:
                # Speech-to-text goes here. While the guest is still talking, give its guesses to chat.partial.
                print(f"Guest: {printable(utterance)}", flush=True)
                async with chat.say(utterance) as turn:
                    async for event in turn:
                        if isinstance(event, Sentence):
                            speak(event.text)
                turn.result.raise_for_status()
                speakers = (span.name for span in turn.result.trace.spans if span.kind == "attempt")
                print(f"  [first text in {(turn.first_text or 0) * 1e3:,.0f} ms, {', '.join(speakers) or 'prepared'}]")
        finally:
            await chat.drain(10)  # a hang-up must not cut a tool short in the middle of its write


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("utterances", nargs="*", default=SAMPLE, help="what the guest says, in order")
    parser.add_argument("--preset", default="auto", help="a provider's name, local or local-tiny (default: auto)")
    parser.add_argument("--first-token", type=float, default=0.5, help="seconds for a reply to begin (default: 0.5)")
    options = parser.parse_args()
    try:
        asyncio.run(take_call(options.utterances, options.preset, options.first_token))
    except GearshiftError as error:
        sys.exit(printable(str(error)))


if __name__ == "__main__":
    main()
