"""Messages in a form that belongs to no provider. Backends convert them when they send."""

from __future__ import annotations

import base64
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator

from gearshift.errors import ConfigError
from gearshift.prompts import paragraphs
from gearshift.types.document import Document

Role = Literal["user", "assistant", "system", "tool", "notice"]
ROLES: tuple[str, ...] = get_args(Role)
NOTE = "[A note from the application. The user did not say this.]\n"
IMAGE_BYTES = 20 * 2**20
_IMAGE_TOKENS, _PAGE_TOKENS = 1_000, 1_500
_SIGNATURES = {b"\x89PNG": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif", b"RIFF": "image/webp"}


@dataclass(frozen=True, slots=True)
class Image:
    """A picture in a task: an http(s) URL, which the provider fetches, or a `data:` URL."""

    url: str = field(repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.url, str) or not self.url.startswith(("https://", "http://", "data:image/")):
            raise ConfigError("Image(url) takes an http(s) or data: URL. For a file, use Image.from_file(path).")

    @classmethod
    def from_bytes(cls, data: bytes) -> Image:
        """A PNG, JPEG, GIF or WebP picture of up to 20 MiB."""
        if not isinstance(data, bytes | bytearray | memoryview):
            raise ConfigError(f"Image.from_bytes takes bytes, not a {type(data).__name__}.")
        if len(data := bytes(data)) > IMAGE_BYTES:
            raise ConfigError("The image is over 20 MiB. Scale it down.")
        for signature, media_type in _SIGNATURES.items():
            if data.startswith(signature) and (signature != b"RIFF" or data[8:12] == b"WEBP"):
                return cls(f"data:{media_type};base64,{base64.b64encode(data).decode()}")
        raise ConfigError("The image is not PNG, JPEG, GIF or WebP. Convert it to one of those.")

    @classmethod
    def from_file(cls, path: str | PathLike[str]) -> Image:
        """The picture at `path`. It takes what `from_bytes` does."""
        try:
            with Path(path).open("rb") as file:
                return cls.from_bytes(file.read(IMAGE_BYTES + 1))
        except OSError as error:
            raise ConfigError(f"Cannot read the image {path}: {error.strerror}.") from error


Attachment = Image | Document


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A model's request to run a tool.

    `id` is ours and unique within a history. `arguments` is always a JSON object. `opaque` holds what only the
    provider that wrote the call understands, such as its own id and signature.
    """

    id: str
    name: str
    arguments: str = "{}"
    opaque: Mapping[str, Any] = field(default_factory=dict, repr=False)


def _as_it_was_sent(role: Any) -> Any:
    """Stored histories may hold any role, from when an unknown one was sent as the user."""
    return "user" if isinstance(role, str) and role not in ROLES else role


@dataclass(frozen=True, slots=True)
class Message:
    """One entry of a history.

    A `system` message adds to the instructions. A `notice` is gearshift speaking to the model, and is sent in the
    user's voice. A `tool` message answers the call `call_id`. `opaque` (signed reasoning, say) is replayed only to the
    `model` that wrote it.
    """

    role: Annotated[Role, BeforeValidator(_as_it_was_sent)]
    text: str = ""
    images: tuple[Image, ...] = ()
    calls: tuple[ToolCall, ...] = ()
    """The tool calls of an `assistant` message."""
    call_id: str | None = None
    is_error: bool = False
    """Whether a `tool` message tells of a failure."""
    model: str | None = None
    opaque: Mapping[str, Any] = field(default_factory=dict, repr=False)
    documents: tuple[Document, ...] = ()

    @property
    def attachments(self) -> tuple[Attachment, ...]:
        """Its images, then its documents."""
        return (*self.images, *self.documents)

    def attach(self, attachments: Iterable[Attachment]) -> Message:
        """A copy that holds these too. A text file joins its text."""
        if not (added := tuple(attachments)):
            return self
        images = [each for each in added if isinstance(each, Image)]
        texts = [(each, each.text) for each in added if isinstance(each, Document)]
        return replace(
            self,
            text=paragraphs(self.text, *(text for _, text in texts)),
            images=(*self.images, *images),
            documents=(*self.documents, *(each for each, text in texts if text is None)),
        )

    @staticmethod
    def from_openai(messages: Iterable[Any]) -> list[Message]:
        """A history from the messages of OpenAI's chat API. Raises `ConfigError`, naming what cannot be read."""
        from gearshift.types.openai_messages import read_messages

        return read_messages(messages)

    @staticmethod
    def to_openai(messages: Iterable[Message]) -> list[dict[str, Any]]:
        """A history as the messages of OpenAI's chat API, without what only one provider understands."""
        from gearshift.types.openai_messages import write_messages

        return write_messages(messages)


def is_note(message: Message) -> bool:
    """Whether it is a fact from the application, which outlasts the turn that it came in."""
    return message.role == "notice" and message.text.startswith(NOTE)


def without_attachments(message: Message, note: str) -> Message:
    """A message with `note` in place of any attachments."""
    if not message.attachments:
        return message
    return replace(message, text=paragraphs(message.text, note), images=(), documents=())


def without_tool_turns(messages: Iterable[Message], *, dialogue_only: bool = False) -> list[Message]:
    """A history for a call that is offered no tools. With `dialogue_only`, notices and attachments go too."""
    hidden = ("tool", "notice") if dialogue_only else ("tool",)
    shown = (each for each in messages if each.role not in hidden)
    kept = (Message(each.role, each.text).attach(() if dialogue_only else each.attachments) for each in shown)
    return [message for message in kept if message.text or message.attachments]


def text_tokens(text: str) -> int:
    """A rough token count that needs no tokenizer: four ASCII characters to a token, others about one each."""
    if text.isascii():
        return (len(text) + 3) // 4
    return (len(text) + 3) // 4 + (len(text.encode(errors="replace")) - len(text)) * 3 // 8


def message_tokens(messages: Iterable[Message]) -> int:
    total = 0
    for message in messages:
        total += 4 + text_tokens(message.text) + _IMAGE_TOKENS * len(message.images)
        for document in message.documents:
            total += _PAGE_TOKENS * document.pages
        for call in message.calls:
            total += 8 + text_tokens(call.arguments)
    return total
