"""What a provider says of a failure, as a `ModelError`."""

from __future__ import annotations

import ast
import json
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from gearshift import ModelError
from gearshift.internal import Fault
from gearshift_adapters.models.target import ProviderTarget

_DETAIL_CHARACTERS = 400
_BILLING = re.compile(
    r"insufficient[_ ](quota|credits|balance|funds)|credit balance|billing_(hard_limit|error|not)", re.I
)
_BAD_KEY = re.compile(r"API_KEY_INVALID|API key not valid|(invalid|incorrect)[_ ]api[_ ]key", re.I)
_WINDOW = re.compile(
    r"context[_ ]?(length|window|size|limit)|prompt is too long|input token count.{0,40}exceeds|reduce the length"
    r"|too_many_prompt_tokens",
    re.I,
)
_OVER_THE_RATE = re.compile(r"request too large", re.I)
"""One request needs more than a minute's tokens. Waiting cannot help, but a shorter prompt can."""
_REFUSED = re.compile(r"content[_ ]?(policy|filter)|bio_policy|policy_violation", re.I)
_BAD_SAMPLE = re.compile(r"tool_use_failed|output_parse_failed|json_validate_failed")
_WRAPPING = re.compile(r"^litellm\.\w+: ((litellm\.)?\w+(Error|Exception)(:| -) )*")
_OF_THE_REQUEST = re.compile(r"invalid_(request_error|prompt)|data_residency_mismatch|\w*(image|policy)\w*")
"""The types and codes of errors inside a stream that stand for a 400."""
_STATUS_OF_TYPE = {
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "overloaded_error": 529,
}
_RETRY_DELAY = re.compile(r"retryDelay\W{1,12}([\d.]+s)|try again in ((?:[\d.]+(?:ms|h|m|s))+)")
_REMAINING = re.compile(r"x-ratelimit-remaining-.+|anthropic-.+-remaining")
_DURATION = re.compile(r"(\d+(?:\.\d+)?)(ms|h|m|s)")
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


class UnknownPathError(ModelError):
    """The address does not serve the protocol that it was asked in."""


def http_failure(
    target: ProviderTarget, status: int, body: str, headers: Mapping[str, str] | None = None
) -> ModelError:
    """The error for a refused request."""
    fault, detail = _fault(status, body), _detail(target, body)
    headers = {name.lower(): value for name, value in (headers or {}).items()}
    text = f"{target.model.id} failed with status {status}: {detail}."
    if fault == "auth":
        text += f" Set {target.key_source} to a key that may use this model."
    elif fault == "billing":
        text += f" Add credit to the account, or set {target.key_source} to another key."
    elif 300 <= status < 400:
        text += " Redirects are not followed: give the final address as base_url."
    elif status == 404:
        text += " Check the model's name and base_url."
    wait = retry_after(headers, body if fault == "rate_limit" else "")
    names_model = "model" in detail or target.name in detail
    kind = UnknownPathError if status in (404, 405, 501) and not names_model else ModelError
    return kind(text, fault=fault, model=target.model.id, status=status, retry_after=wait)


def stream_failure(target: ProviderTarget, error: Any, status: object = None) -> ModelError:
    """The error for an `error` member inside a stream that began well."""
    fields = error if isinstance(error, dict) else {}
    clues = map(str, (status, *map(fields.get, ("code", "status_code", "status", "type"))))
    known = filter(None, map(_status_of, clues))
    return http_failure(target, next(known, 500), json.dumps({"error": error}), fields.get("headers"))


def failure(target: ProviderTarget, fault: Fault, what: str, detail: str) -> ModelError:
    """The error for a call that failed with no status."""
    return ModelError(f"{target.model.id} {what}: {_detail(target, detail)}.", fault=fault, model=target.model.id)


def retry_after(headers: Mapping[str, str], body: str = "") -> float | None:
    """The seconds to wait, from lower-case headers or the body. None when no valid wait is stated."""
    stated = headers.get("retry-after", "")
    in_body = _RETRY_DELAY.search(body)
    waits = (
        _duration(headers.get("retry-after-ms", "")) / 1000,
        _duration(stated),
        _until(stated, headers.get("date", "")),
        _duration(in_body[1] or in_body[2]) if in_body else math.nan,
        _until_reset(headers),
    )
    # Azure states a wait of 0 ms beside one of a second.
    return next((wait for wait in waits if 0 < wait < math.inf), 0.0 if 0 in waits else None)


def _status_of(clue: str) -> int | None:
    if re.fullmatch(r"[45]\d\d", clue):
        return int(clue)
    return 400 if _OF_THE_REQUEST.fullmatch(clue) else _STATUS_OF_TYPE.get(clue)


def _fault(status: int, body: str) -> Fault:
    if status == 402 or _BILLING.search(body):
        return "billing"
    if status in (429, 498):  # 498 is Groq's full flex lane
        return "window" if _OVER_THE_RATE.search(body) else "rate_limit"
    if status in (401, 403, 407) or (status == 400 and _BAD_KEY.search(body)):
        return "auth"
    if status == 413 or _WINDOW.search(body):
        return "window"
    if status in (408, 504):
        return "timeout"
    if status >= 500 or status in (409, 425) or _BAD_SAMPLE.search(body):
        return "server"
    return "refused" if _REFUSED.search(body) else "bad_request"


def _detail(target: ProviderTarget, body: str) -> str:
    """The provider's own words, as one short printable line."""
    body = _WRAPPING.sub("", body)
    if body.startswith(("b'", 'b"')):  # litellm quotes some bodies as Python's bytes
        with suppress(SyntaxError, ValueError, AttributeError, RecursionError):
            body = ast.literal_eval(body).decode(errors="replace")
    try:
        found = json.loads(body)
    except (ValueError, RecursionError):
        found = body
    if isinstance(found, list) and found:  # Gemini's, when it streams
        found = found[0]
    for name in ("error", "detail", "message"):
        if isinstance(found, dict):
            found = found.get(name) or found
    line = " ".join(target.redact(str(found)).split())[:_DETAIL_CHARACTERS]
    return "".join(filter(str.isprintable, line)).rstrip(".") or "no reason given"


def _duration(text: str) -> float:
    """Seconds from `3`, `0.5` or `2m59.5s`, else NaN."""
    try:
        return float(text)
    except ValueError:
        if not text or _DURATION.sub("", text):
            return math.nan
        return sum(float(amount) * _SECONDS[unit] for amount, unit in _DURATION.findall(text))


def _until(date: str, server_now: str) -> float:
    """Seconds until an HTTP or ISO date, by the server's clock where it is given."""
    try:
        then, now = parsedate_tz(date), parsedate_tz(server_now)
        when = mktime_tz(then) if then else datetime.fromisoformat(date).timestamp()
        return when - (mktime_tz(now) if now else time.time())
    except (ValueError, OverflowError):
        return math.nan


def _until_reset(headers: Mapping[str, str]) -> float:
    """Seconds until every used-up allowance is back. OpenAI's headers give a duration, and Anthropic's a date."""
    used_up = (name for name, left in headers.items() if left == "0" and _REMAINING.fullmatch(name))
    resets = [headers.get(name.replace("remaining", "reset"), "") for name in used_up]
    waits = (wait for reset in resets for wait in (_duration(reset), _until(reset, headers.get("date", ""))))
    return max((wait for wait in waits if wait >= 0), default=math.nan)
