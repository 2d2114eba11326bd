"""Failures as OpenAI's API reports them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from aiohttp import web

from gearshift import ModelError, Result
from gearshift.internal import guard_refused

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_NO_RETRY = {"x-should-retry": "false"}
"""OpenAI's clients obey it. Without it they would spend the deadline, or the money, three times over."""


class ApiError(Exception):
    """A refusal or failure that the client is told of. `param` is the field or header at fault."""

    def __init__(
        self, status: int, code: str, message: str, param: str | None = None, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message.encode(errors="backslashreplace").decode())
        self.status = status
        self.code = code
        self.param = param
        self.headers = dict(headers or {})

    @property
    def fields(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else _TYPES.get(self.status, "invalid_request_error")
        return {"message": str(self), "type": kind, "param": self.param, "code": self.code}

    def response(self) -> web.Response:
        return web.json_response({"error": self.fields}, status=self.status, headers=self.headers)


def invalid(param: str | None, message: str) -> ApiError:
    return ApiError(400, "invalid_value", message, param)


def unsupported(param: str, message: str) -> ApiError:
    return ApiError(400, "unsupported_parameter", message, param)


def try_later(status: int, code: str, message: str, seconds: float | None = None) -> ApiError:
    wait = math.ceil(seconds) if seconds is not None and 1 < seconds < math.inf else 1
    return ApiError(status, code, message, headers={"Retry-After": str(wait)})


def from_model_error(error: ModelError) -> ApiError:
    """What a provider says of a key may quote part of it, so that is not passed on."""
    match error.fault:
        case "window":
            return ApiError(400, "context_length_exceeded", str(error), "messages")
        case "bad_request" if error.status == 404:  # the model's name and address are the server's, not the client's
            return ApiError(502, "provider_failed", str(error), headers=_NO_RETRY)
        case "bad_request":
            return ApiError(400, "refused_by_provider", str(error))
        case "rate_limit":
            return try_later(429, "rate_limit_exceeded", str(error), error.retry_after)
        case "auth" | "billing":
            cause = "key" if error.fault == "auth" else "account, which is out of credit"
            message = f"The provider of {error.model} refused the server's {cause}."
            return ApiError(502, f"provider_{error.fault}", message, headers=_NO_RETRY)
        case "timeout":
            return ApiError(504, "provider_timeout", str(error))
    if error.retry_after is not None or error.status in (503, 529):
        return try_later(503, "provider_unavailable", str(error), error.retry_after)
    return ApiError(502, "provider_failed", str(error))


def from_result(result: Result[Any]) -> ApiError:
    """The error of a turn that ended with no reply to give."""
    reason = result.reason or "There was no answer."
    match result.status:
        case "deadline":
            return ApiError(504, "deadline_exceeded", reason, headers=_NO_RETRY)
        case "limit":
            return ApiError(429, "insufficient_quota", reason, headers=_NO_RETRY)
        case "check_failed" if guard_refused(result):
            return ApiError(400, "content_policy_violation", reason)
        case "check_failed":
            return ApiError(502, "invalid_model_output", reason)
    return ApiError(502, "provider_failed", reason)
