"""The report's charts, as SVG. They hold no text of the user's: names and legends are the page's own."""

import io
from base64 import b64encode
from collections.abc import Sequence
from itertools import cycle, zip_longest

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from driftline.pipeline.report.timeline import Timeline

LEARNER_COLOURS = ("#2563eb", "#0d9488", "#9333ea", "#ca8a04", "#db2777", "#475569")
LAYER_COLOURS = ("#5b86e5", "#a5c8f7", "#3aa99b", "#a3e2d5", "#9b72d9", "#d9c4f5", "#e09b3d", "#f6d999")
MARK_COLOURS = {"warning": "#f59e0b", "drift": "#dc2626", "concept_recalled": "#16a34a"}
BASELINE_COLOUR = "#8792a2"


def accuracy_chart(timelines: Sequence[Timeline]) -> str:
    """Every learner against the baselines. A row of marks for each learner runs along the top."""
    axes = _axes(timelines, width=10.4, height=3.3)
    top = axes.get_xaxis_transform()
    curves = [timeline.curves() for timeline in timelines]
    axes.plot(curves[0].labels, curves[0].majority, color=BASELINE_COLOUR, linewidth=1, linestyle="--")
    axes.plot(curves[0].labels, curves[0].last_label, color=BASELINE_COLOUR, linewidth=1, linestyle=":")
    for row, (timeline, curve, colour) in enumerate(zip(timelines, curves, cycle(LEARNER_COLOURS))):
        axes.plot(
            curve.labels, curve.model, color=colour, linewidth=1.6, marker="." * (len(curve.labels) < 9)
        )
        height = 1 + 0.06 * (len(timelines) - row)
        axes.plot(-0.012, height, "o", color=colour, markersize=5, transform=axes.transAxes, clip_on=False)
        for kind, mark_colour in MARK_COLOURS.items():
            shape, size = (".", 6) if kind == "concept_recalled" else ("|", 11)  # or it would hide its drift
            if marks := timeline.marks(kind):
                heights = [height] * len(marks)
                axes.plot(
                    marks, heights, shape, c=mark_colour, ms=size, mew=1.4, transform=top, clip_on=False
                )
    if len(timelines) == 1:
        for at in timelines[0].marks("drift"):
            axes.axvline(at, color=MARK_COLOURS["drift"], linewidth=0.8, alpha=0.25, zorder=1)
    axes.set_ylim(max(axes.get_ylim()[0], -0.01), 1.01)
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return _data_url(axes)


def size_chart(timelines: Sequence[Timeline], measure: str) -> str:
    """`measure` is "layers" or "nodes"."""
    axes = _axes(timelines, width=5.1, height=1.9)
    for timeline, colour in zip(timelines, cycle(LEARNER_COLOURS)):
        sizes = [getattr(point.structure, measure) for point in timeline.points]
        axes.step(
            [point.labels for point in timeline.points], sizes, where="post", color=colour, linewidth=1.5
        )
    axes.set_ylim(0, axes.get_ylim()[1] * 1.08)
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    return _data_url(axes)


def vote_chart(timeline: Timeline, wide: bool) -> str:
    axes = _axes([timeline], width=10.4 if wide else 5.1, height=1.9)
    votes = list(zip_longest(*(point.structure.layer_votes for point in timeline.points), fillvalue=0.0))
    if votes:
        axes.stackplot([point.labels for point in timeline.points], votes, colors=LAYER_COLOURS, lw=0)
    axes.set_ylim(0, 1)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return _data_url(axes)


def _axes(timelines: Sequence[Timeline], width: float, height: float) -> Axes:
    axes = Figure((width, height), layout="constrained").add_subplot()
    axes.set_xlim(0, max(1, *(timeline.points[-1].labels for timeline in timelines)))
    axes.xaxis.set_major_locator(MaxNLocator(round(width), integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color("#cbd5e1")
    axes.tick_params(length=0, pad=5, labelsize=8.5, labelcolor="#5b6678")
    axes.grid(axis="y", color="#e8ecf2")
    axes.set_axisbelow(True)
    return axes


def _data_url(axes: Axes) -> str:
    svg = io.BytesIO()
    with rc_context({"svg.hashsalt": "driftline"}):  # the same run gives the same page
        axes.figure.figure.savefig(svg, format="svg", transparent=True, metadata={"Date": None})
    return "data:image/svg+xml;base64," + b64encode(svg.getvalue()).decode()
