"""gearshift through litellm."""

from functools import partial

from benchmarks.speed.contenders import gearshift

connect = partial(gearshift.connect, backend="litellm")
