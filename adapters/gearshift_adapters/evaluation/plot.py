"""A plot of correct answers against deadline."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

from gearshift import ConfigError, StorageError
from gearshift_adapters.extras import require_extra

_SUFFIXES = (".png", ".svg", ".pdf")
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#555555")  # colour-blind safe
_MARKERS = "os^Dv"
_DODGE = 0.035


@dataclass(frozen=True, slots=True)
class Point:
    """The share of answers, from 0 to 1, that were right within a deadline. None is no deadline."""

    deadline: float | None
    right: float
    interval: tuple[float, float] | None = None
    """The ends of its error bar."""


def deadline_label(deadline: float | None) -> str:
    return "none" if deadline is None else f"{deadline:g} s"


def require_plottable(path: Path) -> None:
    """Raise now whatever would stop a plot from being saved there later."""
    require_extra("plot", "matplotlib")
    if path.suffix.lower() not in _SUFFIXES:
        raise ConfigError(f"Cannot save a plot as {path}. End its name with one of {', '.join(_SUFFIXES)}.")
    if path.is_dir() or not path.parent.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise ConfigError(f"Cannot save a plot as {path}. Name a file in a folder that exists and can be written.")


def plot_deadlines(curves: Mapping[str, Sequence[Point]], path: str | os.PathLike[str], *, title: str = "") -> None:
    """Save a PNG, SVG or PDF with a line for each curve, the first in bold. Deadlines are evenly spaced."""
    path = Path(path)
    require_plottable(path)
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    deadlines = sorted({p.deadline for points in curves.values() for p in points}, key=lambda d: (d is None, d))
    with rc_context({"text.parse_math": False, "svg.hashsalt": "gearshift", "font.size": 11}):
        figure = Figure(figsize=(8, 4.5), layout="constrained")
        axes = figure.subplots()
        lines = []
        for number, (points, colour, marker) in enumerate(zip(curves.values(), cycle(_COLOURS), cycle(_MARKERS))):
            shift = _DODGE * (number - (len(curves) - 1) / 2)  # so that equal scores do not hide each other
            shares = {point.deadline: point.right for point in points}
            lines += axes.plot(
                [place + shift for place in range(len(deadlines))],
                [shares.get(deadline, math.nan) for deadline in deadlines],
                color=colour,
                marker=marker,
                linewidth=1.5 if number else 3,
                zorder=3 if number else 4,
                clip_on=False,
            )
            for point in points:
                if point.interval:
                    axes.vlines(deadlines.index(point.deadline) + shift, *point.interval, color=colour, alpha=0.45)
        axes.set_xticks(range(len(deadlines)), [deadline_label(deadline) for deadline in deadlines])
        axes.set(xlabel="Deadline", ylabel="Right in time", ylim=(0, 1), xlim=(-0.3, max(1, len(deadlines)) - 0.7))
        axes.set_title(title, loc="left", pad=12)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(axis="y", color="#e5e5e5")
        axes.set_axisbelow(True)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(lines, list(curves), loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        try:
            figure.savefig(path, dpi=160, metadata={"Date": None} if path.suffix.lower() == ".svg" else None)
        except OSError as error:
            raise StorageError(f"Cannot save the plot {path}: {error.strerror}.") from error
