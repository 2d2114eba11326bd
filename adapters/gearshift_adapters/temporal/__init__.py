"""Runs on many machines, through a Temporal server. It needs the `temporal` extra."""

from gearshift_adapters.extras import require_extra

require_extra("temporal", "temporalio")

from gearshift_adapters.temporal.client import Client  # noqa: E402
from gearshift_adapters.temporal.worker import Worker  # noqa: E402

__all__ = ["Client", "Worker"]
