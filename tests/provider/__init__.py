"""A model provider on loopback, for tests and benchmarks.

    async with Provider(Answer(calls=[Call("weather", {"city": "Oslo"})]), "Dry.") as provider:
        agent = Orchestrator(standard=Model("openai/test", base_url=provider.url + "/v1"))

`python -m tests.provider` serves from a process of its own.
"""

from tests.provider.script import Answer, Call, Exchange, Failure, Hangup, Raw, Tokens
from tests.provider.server import Provider

__all__ = ["Answer", "Call", "Exchange", "Failure", "Hangup", "Provider", "Raw", "Tokens"]
