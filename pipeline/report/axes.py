"""What the report's charts share: their colours, their frame, and what runs along the bottom."""

import io
from base64 import b64encode
from collections.abc import Sequence

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter
from numpy.typing import ArrayLike

from driftline.models.numeric.arrays import Floats
from driftline.pipeline.report.timeline import Timeline

LEARNER_COLOURS = ("#2563eb", "#0d9488", "#9333ea", "#ca8a04", "#db2777", "#475569")
BASELINE_COLOUR = "#8792a2"
TEXT_COLOUR = "#5b6678"
WIDE, HALF = 10.4, 5.1  # inches

# For ticks that are years, months, days, hours, minutes or seconds apart: their text, and what they all share.
_DATES = ["%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%H:%M:%S"]
_SHARED = ["", "%Y", "%Y", "%d %b %Y", "%d %b %Y", "%d %b %Y"]
_DAY = 86_400_000
_CALENDAR = (-700_000, 2_900_000)  # days from 1970 that leave room for ticks within the years 1 to 9999


class Across:
    """The horizontal axis: event time if the data has times that differ, and otherwise a count."""

    def __init__(self, timelines: Sequence[Timeline], has_times: bool) -> None:
        self._rows = max((timeline.row_points[-1].rows for timeline in timelines), default=0)
        self._labels = max((timeline.points[-1].labels for timeline in timelines), default=0)
        times = np.array([point.time for timeline in timelines for point in timeline.row_points])
        days = (times[np.isfinite(times)] / _DAY).clip(*_CALENDAR)
        self._days = (days.min(), days.max()) if len(days) else (0, 0)
        self.is_time = has_times and (self._days[1] - self._days[0]) * _DAY >= 1_000

    def place(self, counts: ArrayLike, times: ArrayLike) -> Floats:
        return np.asarray(times, float) / _DAY if self.is_time else np.asarray(counts, float)

    def axes(self, width: float, height: float, *, of_rows: bool = False) -> Axes:
        """Without times, it counts the rows that were predicted if `of_rows`, and otherwise the labels."""
        axes = plain_axes(width, height)
        if self.is_time:
            axes.set_xlim(*self._days)
            dates = AutoDateLocator(minticks=round(width / 2), maxticks=round(1.5 * width))  # type: ignore[no-untyped-call]
            axes.xaxis.set_major_locator(dates)
            texts = ConciseDateFormatter(dates, formats=_DATES, offset_formats=_SHARED)  # type: ignore[no-untyped-call]
            axes.xaxis.set_major_formatter(texts)
            axes.xaxis.get_offset_text().set(size=8.5, color=TEXT_COLOUR)
        else:
            axes.set_xlim(0, max(1, self._rows if of_rows else self._labels))
            axes.xaxis.set_major_locator(MaxNLocator(round(width), integer=True, steps=[1, 2, 5, 10]))
            axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        return axes


def plain_axes(width: float, height: float) -> Axes:
    axes = Figure((width, height), layout="constrained").add_subplot()
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color("#cbd5e1")
    axes.tick_params(length=0, pad=5, labelsize=8.5, labelcolor=TEXT_COLOUR)
    axes.grid(axis="y", color="#e8ecf2")
    axes.set_axisbelow(True)
    return axes


def as_percent(share: float, _: object) -> str:
    """A tick's text, with as many digits as a rare class needs."""
    return f"{np.format_float_positional(100 * share, precision=6, trim='-')}%"


def as_number(value: float, _: object) -> str:
    return f"{value:,.9g}"


def data_url(axes: Axes) -> str:
    svg = io.BytesIO()
    with rc_context({"svg.hashsalt": "driftline"}):  # the same run gives the same page
        axes.figure.figure.savefig(svg, format="svg", transparent=True, metadata={"Date": None})
    return "data:image/svg+xml;base64," + b64encode(svg.getvalue()).decode()
