"""Compares policies and routes on a user's own tasks."""

from gearshift_adapters.evaluation.evaluate import evaluate
from gearshift_adapters.evaluation.plot import Point, plot_deadlines
from gearshift_adapters.evaluation.report import Report, Score, Trial, wilson
from gearshift_adapters.evaluation.scoring import matches

__all__ = ["Point", "Report", "Score", "Trial", "evaluate", "matches", "plot_deadlines", "wilson"]
