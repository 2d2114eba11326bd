import asyncio
import sys

from pydantic import BaseModel
from pydantic_ai import Agent

MODEL = "openai-chat:gearshift" if "--chat" in sys.argv else "openai:gearshift"


class Reading(BaseModel):
    city: str
    degrees: int


def weather(city: str) -> str:
    """The weather in a city."""
    return f"dry in {city}"


async def main() -> None:
    agent = Agent(MODEL, instructions="Be brief.", tools=[weather])
    async with agent.run_stream("weather 0.01") as run:
        print("".join([delta async for delta in run.stream_text(delta=True)]))
    reading = (await Agent(MODEL, output_type=Reading).run("typed")).output
    print(reading.city, reading.degrees)


asyncio.run(main())
