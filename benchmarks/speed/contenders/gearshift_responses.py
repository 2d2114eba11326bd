"""gearshift on OpenAI's Responses API, with models that it looks up in the price table."""

from functools import partial

from benchmarks.speed.contenders import gearshift

connect = partial(gearshift.connect, names=("openai/gpt-6-luna", "openai/gpt-6.2-sol"))
