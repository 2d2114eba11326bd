"""Draws the manual's plot from the routing table in docs/benchmarks.md, so that the two always agree.

python benchmarks/deadline_plot.py
"""

from pathlib import Path

from gearshift_adapters.evaluation import Point, plot_deadlines

DOCS = Path(__file__).parents[1] / "docs"
DEADLINES = (3, 5, 10, 20, None)
ROWS = {"`adaptive`": "gearshift", "S": "GPT-4 alone", "F": "GPT-3.5 alone", "F > S": "GPT-3.5, then GPT-4"}

if __name__ == "__main__":
    lines = (DOCS / "benchmarks.md").read_text(encoding="utf-8").splitlines()
    table = {cells[1]: cells[2:7] for line in lines if len(cells := [c.strip(" *") for c in line.split("|")]) == 10}
    curves = {
        label: [Point(deadline, float(cell) / 100) for deadline, cell in zip(DEADLINES, table[row], strict=True)]
        for row, label in ROWS.items()
    }
    plot_deadlines(curves, DOCS / "images" / "deadlines.png", title="HumanEval, replayed from recorded calls")
