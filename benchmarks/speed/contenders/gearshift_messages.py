"""gearshift on Anthropic's Messages API, with models that it looks up in the price table."""

from functools import partial

from benchmarks.speed.contenders import gearshift

connect = partial(gearshift.connect, names=("anthropic/claude-haiku-5-5", "anthropic/claude-sonnet-5-5"))
