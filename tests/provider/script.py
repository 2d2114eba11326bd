"""What the provider can be told to do, and what it records. None of it belongs to one dialect."""

import asyncio
import hashlib
import json
import re
from dataclasses import KW_ONLY, dataclass, field


@dataclass
class Call:
    name: str
    arguments: dict | str = field(default_factory=dict)
    id: str | None = None

    def fragments(self):
        text = self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)
        return re.findall(r".{1,7}", text, re.S)


@dataclass
class Tokens:
    """`input` includes `cached`."""

    input: int = 20
    output: int = 5
    cached: int = 0


@dataclass
class Answer:
    """A streamed reply. Text is sent a word at a time, or in the pieces of a list."""

    text: str | list[str] = ""
    _: KW_ONLY
    calls: list[Call] = field(default_factory=list)
    reasoning: str = ""
    commentary: str = ""
    """On the Responses API, a message of that phase before the rest."""
    finish: str = "stop"
    """"stop", "length" or "refused"."""
    tokens: Tokens | None = field(default_factory=Tokens)
    lane: str | None = None
    """The lane to say it was served in."""
    first_token: float = 0
    gap: float = 0
    """Seconds between deltas."""
    fault: str | None = None
    """After `after` deltas: "cut" (a clean close), "reset", "error" (an error event), "stall", or "keepalive"."""
    after: int = 1

    def pieces(self):
        return re.findall(r"\s*\S+|\s+", self.text) if isinstance(self.text, str) else self.text


@dataclass
class Failure:
    """A refused request. The body is the dialect's own unless one is given."""

    status: int
    message: str = "something went wrong"
    headers: dict = field(default_factory=dict)
    body: str | None = None


@dataclass
class Raw:
    """A 200 response of exactly these blocks: bytes as they are, anything else as the data of one event."""

    blocks: list
    content_type: str = "text/event-stream"


@dataclass
class Hangup:
    """The connection is closed with no response, as when a server has just given up on an idle one."""


@dataclass
class Exchange:
    """One request and what became of it."""

    number: int
    dialect: str
    headers: dict = field(repr=False)
    body: dict
    peer: tuple
    model: str = ""
    event: dict | None = None
    """What was really sent, if it came over a WebSocket. `body` then has all the input that it stands for."""
    refusal: str | None = None
    """Why the dialect's rules refused it."""
    disconnected: asyncio.Event = field(default_factory=asyncio.Event)
    """Set if the client hung up before the reply was over."""

    @property
    def key(self):
        own = self.headers.get("x-api-key") or self.headers.get("x-goog-api-key")
        return own or self.headers.get("authorization", "").removeprefix("Bearer ")


class RefusalError(Exception):
    """The request breaks a rule of the dialect."""

    status = 400


def require(condition, rule, status=400):
    if not condition:
        error = RefusalError(rule)
        error.status = status
        raise error


def sign(model, reasoning):
    """Stands in for a provider's signature: it holds only for this model and this text."""
    return hashlib.sha256(f"{model}:{reasoning}".encode()).hexdigest()


def event(data, name=None):
    text = data if isinstance(data, str) else json.dumps(data)
    return (f"event: {name}\n" if name else "").encode() + f"data: {text}\n\n".encode()


def require_strict(schema):
    """Strict modes take only closed objects whose fields are all required."""
    if isinstance(schema, dict):
        if schema.get("type") == "object":
            require(schema.get("additionalProperties") is False, "additionalProperties must be false")
            require(
                set(schema.get("required", ())) == set(schema.get("properties", ())), "every field must be required"
            )
        schema = list(schema.values())
    for part in schema if isinstance(schema, list) else ():
        require_strict(part)
