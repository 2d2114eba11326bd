"""The bodies and headers that clients send, read as the arguments of a turn."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator
from pydantic_core import from_json

from gearshift import Budget, ConfigError
from gearshift.internal import TurnOptions, schema_output, unknown
from gearshift_adapters.server.errors import ApiError, invalid, unsupported

Body = TypeVar("Body", bound=BaseModel)

MOST_MESSAGES = 20_000
_IGNORED = (
    *("metadata", "prediction", "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
    *("safety_identifier", "service_tier", "store", "user"),
)
"""The fields that do not change the answer."""
_NO_EFFECT: dict[str, Any] = {
    "n": 1,
    "logprobs": False,
    "top_logprobs": 0,
    "logit_bias": {},
    "modalities": ["text"],
    "background": False,
    "truncation": "disabled",
}
"""Fields that cannot be honoured, each with the value at which it asks for nothing."""
_BUDGET_HEADERS = {f"x-gearshift-{name.replace('_', '-')}": name for name in ("seconds", "first_token", "risk", "usd")}
_PASSED_ON = {
    *("parallel_tool_calls", "temperature", "top_p", "frequency_penalty", "presence_penalty", "seed"),
    *("reasoning_effort", "verbosity"),
}
Tokens = Annotated[int, Field(ge=1, le=2**31)]
_Penalty = Annotated[float, Field(ge=-2, le=2)]
_Word = Annotated[str, Field(pattern=r"^[a-z]{1,20}$")]
_Stop = Annotated[str, Field(max_length=1_000)]


class Strict(BaseModel):
    """A body in which no value is coerced and no unknown field is taken."""

    model_config = ConfigDict(strict=True, extra="forbid")


class _StreamOptions(BaseModel):
    include_usage: bool | None = None


class _ResponseFormat(Strict):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: dict[str, Any] | None = None


class Feedback(Strict):
    """The body of `POST /v1/feedback`."""

    run_id: str = Field(max_length=200)
    correct: bool


class ChatRequest(Strict):
    """The body of `POST /v1/chat/completions`, which a Responses request is also read as."""

    model: str
    messages: list[Any] = Field(max_length=MOST_MESSAGES)
    stream: bool = False
    stream_options: _StreamOptions | None = None
    tools: list[dict[str, Any]] | None = Field(default=None, max_length=512)
    tool_choice: Any = None
    parallel_tool_calls: bool | None = None
    response_format: _ResponseFormat | None = None
    max_tokens: Tokens | None = None
    max_completion_tokens: Tokens | None = None
    stop: _Stop | Annotated[list[_Stop], Field(max_length=16)] | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    frequency_penalty: _Penalty | None = None
    presence_penalty: _Penalty | None = None
    seed: Annotated[int, Field(ge=-(2**63), lt=2**63)] | None = None
    reasoning_effort: _Word | None = None
    verbosity: _Word | None = None

    @field_validator("messages")
    @classmethod
    def _refuse_image_detail(cls, messages: list[Any]) -> list[Any]:
        """Each provider reads an image at its usual resolution, so one that asks for less or more is refused."""
        contents = (each.get("content") for each in messages if isinstance(each, dict))
        for part in (part for content in contents if isinstance(content, list) for part in content):
            match part:
                case {"image_url": {"detail": detail}} if detail not in (None, "auto", "high"):
                    said = f"An image's detail cannot be {detail!r:.80}. Leave it out, or scale the image."
                    raise unsupported("detail", said)
        return messages

    def output(self) -> Any:
        form = self.response_format
        if form is None or form.type == "text":
            return str
        if form.type == "json_object":
            return {"type": "object"}
        if form.json_schema is None or not isinstance(schema := form.json_schema.get("schema", {}), dict):
            raise invalid("response_format", "response_format needs a json_schema whose schema is an object.")
        if description := form.json_schema.get("description"):
            schema = {"description": description, **schema}
        try:
            schema_output(schema)
        except ConfigError as error:
            raise invalid("response_format", f"response_format: {error}") from None
        return schema

    def options(self) -> TurnOptions:
        options: Any = {name: getattr(self, name) for name in self.model_fields_set & _PASSED_ON}
        options["tools"], options["tool_choice"] = self._offer()
        options["max_tokens"] = min(filter(None, (self.max_tokens, self.max_completion_tokens)), default=None)
        options["stop"] = [*filter(None, [self.stop] if isinstance(self.stop, str) else self.stop or ())] or None
        return options  # type: ignore[no-any-return]

    def _offer(self) -> tuple[list[dict[str, Any]], Any]:
        """A choice of `allowed_tools` is an offer of only those."""
        tools = self.tools or []
        match self.tool_choice:
            case {"type": "allowed_tools", "allowed_tools": {"mode": "auto" | "required" as mode, "tools": [*allowed]}}:
                names, offered = list(map(_name, allowed)), list(map(_name, tools))
                if stray := [name for name in names if name not in offered]:
                    raise invalid("tool_choice", f"tool_choice allows {stray[0]!r:.80}, which is not among the tools.")
                return [each for each in tools if _name(each) in names], mode
        return tools, self.tool_choice


def read_chat_request(body: bytes) -> ChatRequest:
    return validated(ChatRequest, asked_for(body))


def asked_for(body: bytes) -> dict[str, Any]:
    """The fields of a request that could change its answer."""
    given = ((name, each) for name, each in _object(body).items() if each is not None and name not in _IGNORED)
    return {name: each for name, each in given if _NO_EFFECT.get(name) != each}


def read_feedback(body: bytes) -> Feedback:
    return validated(Feedback, _object(body))


def read_budget(headers: Mapping[str, str], default: Budget) -> Budget:
    """The server's budget, with what the headers change. Its `usd` can only be lowered."""
    budget = default
    for given, text in headers.items():
        if (header := given.lower()).startswith("x-gearshift-"):
            if (name := _BUDGET_HEADERS.get(header)) is None:
                raise invalid(header[:100], unknown("header", header[:100], _BUDGET_HEADERS))
            try:
                if not math.isfinite(value := float(text)):
                    raise ValueError
                capped = name == "usd" and default.usd is not None and value > default.usd
                budget = budget if capped else replace(budget, **{name: value})
            except (ValueError, ConfigError):
                span = "from 0 to 1" if name == "risk" else "of 0 or more"
                raise invalid(header, f"The header {header} is {text!r:.80}. Give a number {span}.") from None
    return budget


def _object(body: bytes) -> dict[str, Any]:
    try:
        data = from_json(body.removeprefix(b"\xef\xbb\xbf"), allow_inf_nan=False)
    except ValueError as error:
        raise ApiError(400, "invalid_json", f"The body is not JSON in UTF-8: {error}.") from None
    if not isinstance(data, dict):
        raise ApiError(400, "invalid_json", "The body must be a JSON object.")
    return data


def validated(kind: type[Body], data: dict[str, Any]) -> Body:
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        fault = error.errors(include_url=False, include_input=False)[0]
        name, path = str(fault["loc"][0])[:100], ".".join(map(str, fault["loc"]))[:200]
    if fault["type"] != "extra_forbidden":
        raise invalid(name, f"{name if name in ('stop', 'input') else path}: {fault['msg']}.")
    raise unsupported(name, f"{path} is not supported. Leave it out.")


def _name(tool: Any) -> Any:
    match tool:
        case {"function": {"name": name}}:
            return name
    return None
