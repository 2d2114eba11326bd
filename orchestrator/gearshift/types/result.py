"""What a run returns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Generic, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainSerializer, PrivateAttr, computed_field
from pydantic_core import PydanticSerializationError, to_json

from gearshift._util.json_type import loadable
from gearshift._util.text import escaped, to_jsonable
from gearshift.errors import ConfigError, RunError
from gearshift.telemetry.cost import Cost
from gearshift.telemetry.timing import Timing
from gearshift.telemetry.trace import Trace
from gearshift.types.approval import PendingCall
from gearshift.types.messages import Message, ToolCall
from gearshift.types.policy import Decision

T = TypeVar("T")
Status = Literal["ok", "check_failed", "deadline", "limit", "partial", "paused"]
StepStatus = Literal["ok", "check_failed", "limit", "failed", "skipped", "cancelled", "paused"]
_AsJson = PlainSerializer(to_jsonable, when_used="json")


@dataclass(slots=True)
class StepResult:
    """How one step ended. `reason` says why, when that is not ok."""

    id: str
    status: StepStatus
    output: Annotated[Any, _AsJson] = None
    decision: Decision | None = None
    """The last routing decision; None for a tool step."""
    model: str | None = None
    """The model that wrote `output`."""
    reason: str | None = None


@dataclass(slots=True)
class Effect:
    """A tool call that may change the world. It is `unknown` when it was cut short while running."""

    tool: str
    arguments: Annotated[dict[str, Any], _AsJson]
    status: Literal["done", "unknown", "not_started"]
    step_id: str
    call_id: str
    output: str | None = None
    """The start and end of what the tool returned or raised."""
    is_error: bool = False
    discarded: bool = False
    """It ran in a fork of the workspace that was thrown away."""


class Result(BaseModel, Generic[T]):
    """How a run ended: its answer, its history and effects, and where its time and money went.

    It is a pydantic model: `model_dump_json()` saves it and `Result[T].model_validate_json()` loads it.
    """

    model_config = ConfigDict(defer_build=True)

    version: Annotated[Literal[1, 2], AfterValidator(lambda _: 2)] = Field(default=2, repr=False)
    """The version of its saved form. Version 2 only adds to version 1, which therefore loads as it."""
    output: Annotated[T | None, PlainSerializer(loadable, when_used="json")]
    """The answer. Short of "ok", it is the best complete answer so far, or None."""
    status: Status
    reason: str | None = None
    """Why the status is not "ok"."""
    error: str | None = Field(default=None, repr=False)
    """In a map, which raises nothing for a task: the name of the error that ended this one."""
    run_id: str
    task_id: str | None = Field(default=None, repr=False)
    """In a map: the `Task`'s id, or else the input's position from "0"."""
    final: bool = Field(default=False, repr=False)
    """Whether a journal holds this as the run's end, so that the same call returns it again and does not resume."""
    steps: list[StepResult] = Field(repr=False)
    messages: list[Message] = Field(repr=False)
    """The whole history, ready to be the next run's `history`."""
    effects: list[Effect] = Field(repr=False)
    """The tool calls that may have changed the world."""
    pending: list[PendingCall] = Field(default=[], repr=False)
    """When it is "paused": the calls that wait for approval."""
    specialist: str | None = Field(default=None, repr=False)
    """The specialist that wrote `output`, if one did."""
    patch: str | None = Field(default=None, repr=False)
    """The run's changes to its workspace, whether or not they were applied."""
    risk: float | None
    """The router's estimate of the chance that `output` is wrong."""
    trace: Trace = Field(repr=False)
    _feedback: Callable[..., None] | None = PrivateAttr(default=None)
    _guard_refused: bool = PrivateAttr(default=False)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def timing(self) -> Timing:
        """Where the wall time went."""
        return self.trace.timing

    @computed_field  # type: ignore[prop-decorator]
    @property
    def cost(self) -> Cost:
        """What the model calls cost. A resumed run's includes its earlier executions, which `trace.cost` does not."""
        earlier = self.trace.spans[0].attributes.get("earlier")
        return Cost(**earlier) + self.trace.cost if earlier else self.trace.cost

    @property
    def calls(self) -> tuple[ToolCall, ...]:
        """From `complete`: the tool calls that the caller is to run."""
        return self.messages[-1].calls if self.messages and self.status == "ok" else ()

    @classmethod
    def model_validate_json(cls, json_data: str | bytes | bytearray, **options: Any) -> Self:
        """A field that has an alias only for reading was saved under its name."""
        return super().model_validate_json(json_data, **{"by_name": True, **options})

    def model_dump_json(self, **options: Any) -> str:
        """Text that UTF-8 cannot hold, such as a Latin-1 file name, is saved with escapes."""
        try:
            return super().model_dump_json(**options)
        except PydanticSerializationError:
            layout = {name: options.pop(name) for name in ("indent", "ensure_ascii") if name in options}
            return to_json(to_jsonable(self.model_dump(**options), escaped), inf_nan_mode="null", **layout).decode()

    def raise_for_status(self) -> Self:
        """Raise `RunError` unless the status is "ok"."""
        if self.status != "ok":
            error = RunError(f"The run ended as {self.status}: {self.reason}")
            error.result = self
            raise error
        return self

    def feedback(self, *, correct: bool) -> None:
        """Teach the router whether this answer was right."""
        if self._feedback is None:
            raise ConfigError("This result has no orchestrator. Call agent.feedback(result.run_id, correct=...).")
        self._feedback(self.run_id, correct=correct)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Result) and self.__dict__ == other.__dict__

    def __getstate__(self) -> dict[Any, Any]:
        return super().__getstate__() | {"__pydantic_private__": {"_feedback": None, "_guard_refused": False}}


def guard_refused(result: Result[Any]) -> bool:
    """Whether a run that has just ended as "check_failed" was stopped by a guard. That is not saved."""
    return result._guard_refused


def result_data(result: Result[Any], exclude: set[str] | None = None) -> Any:
    """A result as JSON data, whatever its text holds."""
    try:
        return result.model_dump(mode="json", exclude=exclude)
    except ValueError:  # pydantic refuses a key that UTF-8 cannot hold
        return to_jsonable(result.model_dump(exclude=exclude))
