import asyncio
import sys

from agents import Agent, Runner, function_tool, set_default_openai_api
from pydantic import BaseModel


class Reading(BaseModel):
    city: str
    degrees: int


@function_tool
def weather(city: str) -> str:
    """The weather in a city."""
    return f"dry in {city}"


async def main() -> None:
    if "--chat" in sys.argv:
        set_default_openai_api("chat_completions")
    run = Runner.run_streamed(Agent("a", instructions="Be brief.", model="gearshift", tools=[weather]), "weather 0.01")
    events = [event.data async for event in run.stream_events() if event.type == "raw_response_event"]
    print("".join(each.delta for each in events if each.type == "response.output_text.delta"))
    reading = (await Runner.run(Agent("b", model="gearshift", output_type=Reading), "typed")).final_output
    print(reading.city, reading.degrees)


asyncio.run(main())
