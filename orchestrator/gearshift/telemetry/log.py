"""Structured logs that go where the application sends them, and nowhere if it has not said."""

import logging
import sys
from typing import Any

_standard = logging.getLogger("gearshift")
_standard.addHandler(logging.NullHandler())


def logger() -> Any | None:
    """A structlog logger, or None when nobody is listening at INFO.

    Unconfigured structlog prints to stdout, so until the application configures it we log through `logging`.
    """
    configured = _is_configured()
    if not configured and not _standard.isEnabledFor(logging.INFO):
        return None
    import structlog

    if configured:
        return structlog.get_logger("gearshift")
    renderer = structlog.processors.KeyValueRenderer(key_order=["event", "run_id", "step_id"], drop_missing=True)
    return structlog.wrap_logger(_standard, processors=[renderer], wrapper_class=structlog.stdlib.BoundLogger)


def warn(event: str, error: BaseException | None = None, /, **fields: object) -> None:
    """Log a warning, with the traceback of `error`."""
    if _is_configured():
        import structlog

        structlog.get_logger("gearshift").warning(event, **fields, **({"exc_info": error} if error else {}))
    else:
        _standard.warning(" ".join(f"{k}={v!r}" for k, v in {"event": event, **fields}.items()), exc_info=error)


def _is_configured() -> bool:
    return bool(getattr(sys.modules.get("structlog"), "is_configured", bool)())
