"""Structured logs that go where the application sends them, and nowhere if it has not said."""

import logging
import sys
from typing import Any

_standard = logging.getLogger("gearshift")
_standard.addHandler(logging.NullHandler())


def logger(level: int = logging.INFO) -> Any | None:
    """A structlog logger, or None when nobody is listening at `level`.

    Unconfigured structlog prints to stdout, so until the application configures it we log through `logging`.
    """
    configured = getattr(sys.modules.get("structlog"), "is_configured", bool)()
    if not configured and not _standard.isEnabledFor(level):
        return None
    import structlog

    if configured:
        return structlog.get_logger("gearshift")
    renderer = structlog.processors.KeyValueRenderer(key_order=["event", "run_id", "step_id"], drop_missing=True)
    return structlog.wrap_logger(_standard, processors=[renderer], wrapper_class=structlog.stdlib.BoundLogger)
