"""A batch: a file of tasks taken to a file of results, from where any earlier pass stopped."""

from gearshift_adapters.batch.passes import Batch, open_batch
from gearshift_adapters.batch.results import Record, ResultFile

__all__ = ["Batch", "Record", "ResultFile", "open_batch"]
