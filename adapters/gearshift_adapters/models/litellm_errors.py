"""The meaning of litellm's exceptions, and of those beneath them."""

from __future__ import annotations

import json

from gearshift import ModelError
from gearshift_adapters.models.failures import failure, http_failure
from gearshift_adapters.models.target import ProviderTarget

_HUNG_UP = ("ServerDisconnectedError", "ClientOSError", "ClientConnectionResetError")


def is_hangup(error: Exception) -> bool:
    return any(type(cause).__name__ in _HUNG_UP for cause in _causes(error))


def translate(error: Exception, target: ProviderTarget, *, started: bool) -> ModelError:
    causes = _causes(error)
    error = getattr(error, "original_exception", None) or error
    text = str(getattr(error, "message", None) or error).partition("Traceback (most recent call last)")[0]
    if broken := next((cause for cause in reversed(causes) if _is_network_error(cause)), None):
        detail = str(broken) or type(broken).__name__
        if started:
            return failure(target, "incomplete", "was cut off", detail)
        return failure(target, "connection", "lost its connection", detail)
    # litellm rewrites some statuses (402, 529), so take the one nearest the wire.
    statuses = [status for cause in causes if isinstance(status := getattr(cause, "status_code", None), int)]
    status = next((status for status in reversed(statuses) if status >= 300), 500 if started else 400)
    bodies = (body for cause in causes if isinstance(body := getattr(cause, "body", None), dict))
    if body := next((body for body in bodies if body.get("message")), None):  # litellm's own text leaves out the code
        text = json.dumps({"error": body}, default=str)
    if any(type(cause).__name__ == "ContextWindowExceededError" for cause in causes):
        text = f"the context window is too small: {text}"
    headers = getattr(error, "litellm_response_headers", None)
    return http_failure(target, status, text, headers or getattr(getattr(error, "response", None), "headers", None))


def _causes(error: BaseException | None) -> list[BaseException]:
    causes: list[BaseException] = []
    error = getattr(error, "original_exception", None) or error
    while error is not None and error not in causes:
        causes.append(error)
        error = error.__cause__ or error.__context__
    return causes


def _is_network_error(error: BaseException) -> bool:
    """By name, since the classes belong to libraries that are imported only with litellm."""
    names = {kind.__name__ for kind in type(error).__mro__}
    return bool(names & {"TransportError", "ClientConnectionError", "ClientPayloadError", "ConnectionError"})
