"""How a run ended, as data: its result, its error, or both."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import gearshift
from gearshift import ConfigError, GearshiftError, ModelError, Result, StorageError
from gearshift.internal import InvalidOutput, output_type, result_data
from gearshift_adapters.temporal.payloads import OUTCOME_BYTES, pack, unpack

_KINDS = {
    name: kind for name, kind in vars(gearshift).items() if isinstance(kind, type) and issubclass(kind, GearshiftError)
}
_MODEL_FIELDS = ("fault", "model", "status", "retry_after")


def pack_outcome(
    result: Result[Any] | None, error: GearshiftError | None, text: str | None
) -> tuple[str, GearshiftError | None]:
    """The packed outcome and its error. One that is too large becomes an error, with as much result as fits.

    `text` is the reply that a typed answer was read from. A type's validators need not accept what it dumps.
    """
    for kept in _smaller_and_smaller(result):
        document: dict[str, Any] = {
            "result": kept and result_data(kept),
            "error": error and _error_as_data(error),
        }
        document["text"] = text if kept and kept.output is not None else None
        if len(packed := pack(json.dumps(document))) <= OUTCOME_BYTES:
            break
        error = StorageError(
            f"The result is over {OUTCOME_BYTES // 10**6} MB compressed, which is too large for Temporal; `.result` "
            "has what fits. Have tools store large data elsewhere, and return where it is."
        )
    return packed, error


def unpack_outcome(packed: str, output: Any) -> Result[Any]:
    """Return the result, or raise the error. A name for `output` leaves the answer as plain JSON values."""
    document = json.loads(unpack(packed))
    result = document["result"] and Result[Any].model_validate(document["result"])
    if result and result.output is not None and output not in (None, str) and not isinstance(output, str):
        _restore_type(result, output, document["text"])
    if data := document["error"]:
        error = _KINDS.get(data["kind"], GearshiftError)(data["message"], **data["fields"])
        error.result = result
        raise error
    assert isinstance(result, Result)
    return result


def error_named(kind: str, message: str) -> GearshiftError:
    """One of our errors by its name. Any other's message is withheld, since nothing has taken the secrets out of it."""
    if kind in _KINDS:
        return _KINDS[kind](message)
    return GearshiftError(f"The worker's own code raised {kind}. See its log, or run the task there.")


def _smaller_and_smaller(result: Result[Any] | None) -> Iterator[Result[Any] | None]:
    if result is not None:
        yield result
        steps = [replace(step, output=None) for step in result.steps]
        yield (result := result.model_copy(update={"messages": [], "steps": steps}))
        effects = [replace(effect, arguments={}) for effect in result.effects]
        yield result.model_copy(update={"output": None, "patch": None, "effects": effects})
    yield None


def _error_as_data(error: GearshiftError) -> dict[str, Any]:
    kind = next(each.__name__ for each in type(error).__mro__ if _KINDS.get(each.__name__) is each)
    fields = {name: getattr(error, name) for name in _MODEL_FIELDS} if isinstance(error, ModelError) else {}
    return {"kind": kind, "message": str(error), "fields": fields}


def _restore_type(result: Result[Any], output: Any, text: str | None) -> None:
    kind = output_type(output)
    try:
        result.output = kind.convert(result.output) if text is None else kind.parse(text)
    except InvalidOutput as invalid:
        error = ConfigError(
            f"The worker's answer is not this program's {output!r}: {invalid}. Give both the same type."
        )
        error.result = result
        raise error from None
