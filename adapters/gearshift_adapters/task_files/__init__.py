"""Files of tasks: JSON, CSV, or one task a line. No row is lost, split or merged without a word."""

from gearshift_adapters.task_files.reader import Row, count_tasks, read_tasks

__all__ = ["Row", "count_tasks", "read_tasks"]
