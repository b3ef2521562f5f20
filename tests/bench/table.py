"""Figures, the targets that they are held to, and the table that shows both."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

HEADINGS = ("What", "fitout", "Beside", "Its figure", "Ratio", "Target", "Met", "Kind")


@dataclass(frozen=True)
class Figure:
    samples: Sequence[float]
    # How one number is written, and what follows it.
    style: str = "{:.2f}"
    unit: str = "s"

    @property
    def median(self):
        return statistics.median(self.samples)

    def __str__(self):
        median, least, most = map(self.style.format, (self.median, min(self.samples), max(self.samples)))
        text = f"{median} {self.unit}".strip()
        return text if least == most else f"{text} ({least} to {most})"


@dataclass(frozen=True)
class Row:
    what: str
    figure: Figure | None
    beside: str = ""
    baseline: Figure | None = None
    target: str = ""
    met: bool | None = None
    kind: str = "measured"

    def cells(self):
        divisor = self.baseline and self.baseline.median
        ratio = f"{self.figure.median / divisor:.3f}" if self.figure and divisor else ""
        met = {True: "yes", False: "**no**", None: ""}[self.met]
        figure, baseline = str(self.figure or ""), str(self.baseline or "")
        return self.what, figure, self.beside, baseline, ratio, self.target, met, self.kind


def held_to_ratio(what, figure, beside, baseline, most, kind="measured"):
    met = figure.median <= most * baseline.median
    return Row(what, figure, beside, baseline, f"ratio ≤ {most:g}", met, kind)


def render(rows):
    lines = [HEADINGS, ["---"] * len(HEADINGS), *(row.cells() for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
