"""The comparison of policies and routes on a user's own tasks."""

from gearshift_adapters.evaluation.evaluate import evaluate
from gearshift_adapters.evaluation.plot import Point, plot_deadlines
from gearshift_adapters.evaluation.report import Report, Score, Trial
from gearshift_adapters.evaluation.scoring import matches
from gearshift_adapters.task_files import Row, read_tasks

__all__ = ["Point", "Report", "Row", "Score", "Trial", "evaluate", "matches", "plot_deadlines", "read_tasks"]
