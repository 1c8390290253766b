"""The report's charts, as SVG. They hold no text of the user's: names and legends are the page's own."""

import io
from base64 import b64encode
from collections.abc import Sequence
from itertools import cycle, zip_longest

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, PercentFormatter, StrMethodFormatter

from driftline.pipeline.core.monitors.ranking import Ranking
from driftline.pipeline.report.timeline import Timeline

LEARNER_COLOURS = ("#2563eb", "#0d9488", "#9333ea", "#ca8a04", "#db2777", "#475569")
LAYER_COLOURS = ("#5b86e5", "#a5c8f7", "#3aa99b", "#a3e2d5", "#9b72d9", "#d9c4f5", "#e09b3d", "#f6d999")
MARK_COLOURS = {"warning": "#f59e0b", "drift": "#dc2626", "concept_recalled": "#16a34a"}
INPUT_COLOURS = {"input_broken": "#dc2626", "input_recovered": "#16a34a"}
PROMOTION_COLOUR = "#16a34a"
BASELINE_COLOUR = "#8792a2"
_TEXT_COLOUR = "#5b6678"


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
    bottom = max(axes.get_ylim()[0], -0.01)
    axes.set_ylim(bottom, 1 + 0.02 * (1 - min(bottom, 0.99)))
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


def estimate_chart(timeline: Timeline) -> str:
    """Estimated and measured accuracy as each was known at the time, with the input events."""
    points = timeline.row_points
    axes = _counting_axes(points[-1].rows, width=10.4, height=2.2)
    rows = [point.rows for point in points]
    axes.plot(rows, [point.measured_accuracy for point in points], color=BASELINE_COLOUR, linewidth=1.2)
    axes.plot(rows, [point.estimated_accuracy for point in points], color=LEARNER_COLOURS[0], linewidth=1.5)
    for kind, colour in INPUT_COLOURS.items():
        for at in timeline.marks(kind):
            axes.axvline(at, color=colour, linewidth=1.2)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return _data_url(axes)


def row_chart(timeline: Timeline, figure: str) -> str:
    """`figure` is "flag_rate" or "weighted_shift"."""
    points = timeline.row_points
    axes = _counting_axes(points[-1].rows, width=10.4 if figure == "flag_rate" else 5.1, height=1.9)
    values = [getattr(point, figure) for point in points]
    axes.plot([point.rows for point in points], values, color=LEARNER_COLOURS[0], linewidth=1.5)
    axes.set_ylim(0, max(axes.get_ylim()[1], 0.1 if figure == "weighted_shift" else 0.001))
    if figure == "flag_rate":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return _data_url(axes)


def lead_chart(timeline: Timeline, names: Sequence[str]) -> str:
    """Each challenger's lead, in a band of its uncertainty. A promotion starts the comparison again."""
    axes = _axes([timeline], width=10.4, height=2.4)
    labels = [point.labels for point in timeline.points]
    statuses = [
        {one.name: (one.lead, one.uncertainty) for one in point.challengers} for point in timeline.points
    ]
    reach = 0.001
    for name, colour in zip(names, cycle(LEARNER_COLOURS)):
        leads, margins = np.array([status.get(name, (np.nan, np.nan)) for status in statuses]).T
        margins[np.isinf(margins)] = np.nan
        axes.plot(labels, leads, color=colour, linewidth=1.5)
        axes.fill_between(labels, leads - margins, leads + margins, color=colour, alpha=0.15, linewidth=0)
        if len(extents := (np.abs(leads) + margins)[np.isfinite(leads + margins)]):
            reach = max(reach, 1.5 * float(np.median(extents)))  # The first bands are far wider.
    axes.axhline(0, color=BASELINE_COLOUR, linewidth=1)
    for at in timeline.marks("promotion"):
        axes.axvline(at, color=PROMOTION_COLOUR, linewidth=1.2)
    axes.set_ylim(-reach, reach)
    return _data_url(axes)


def precision_recall_chart(timelines: Sequence[Timeline]) -> str:
    """A dot marks the decisions that were sent."""
    axes = _plain_axes(width=5.1, height=3.2)
    for ranking, colour in zip(_rankings(timelines), cycle(LEARNER_COLOURS)):
        axes.step(*ranking.precision_recall_curve(), color=colour, linewidth=1.5)
        axes.plot(ranking.recall, ranking.precision, "o", color=colour, clip_on=False)
        axes.axhline(ranking.positives / max(ranking.rows, 1), color=BASELINE_COLOUR, lw=1, linestyle="--")
    axes.set(xlim=(0, 1), ylim=(0, 1.02))
    return _data_url(_with_percent_labels(axes, "Recall", "Precision"))


def reliability_chart(timelines: Sequence[Timeline]) -> str:
    """On logarithmic axes if the positive label is rare, where a share of 0 is drawn on the floor."""
    axes = _plain_axes(width=5.1, height=3.2)
    curves = [ranking.reliability_curve()[1:] for ranking in _rankings(timelines)]
    values = np.concatenate([np.concatenate(curve) for curve in curves])
    limits = 0.0, 1.0
    if values.any() and np.median(values) < 0.02:
        limits = max(values[values > 0].min() / 2, 1e-7), min(values.max() * 2, 1)
        axes.set(xscale="log", yscale="log")
        axes.minorticks_off()
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(LogLocator(subs=(1, 2, 5) if limits[1] < 200 * limits[0] else (1,)))
    axes.plot(limits, limits, color=BASELINE_COLOUR, linewidth=1, linestyle="--")
    for curve, colour in zip(curves, cycle(LEARNER_COLOURS)):
        axes.plot(*np.maximum(curve, limits[0]), "o-", color=colour, linewidth=1.5, ms=4, clip_on=False)
    axes.set(xlim=limits, ylim=limits)
    return _data_url(_with_percent_labels(axes, "Mean score", "Share of positives"))


def _rankings(timelines: Sequence[Timeline]) -> list[Ranking]:
    return [timeline.status.monitors.overall_ranking for timeline in timelines if timeline.status]


def _with_percent_labels(axes: Axes, across: str, up: str) -> Axes:
    for axis, label in ((axes.xaxis, across), (axes.yaxis, up)):
        axis.set_label_text(label, fontsize=8.5, color=_TEXT_COLOUR)
        axis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    return axes


def _axes(timelines: Sequence[Timeline], width: float, height: float) -> Axes:
    """With labels learned along the bottom."""
    return _counting_axes(max(timeline.points[-1].labels for timeline in timelines), width, height)


def _counting_axes(count: int, width: float, height: float) -> Axes:
    axes = _plain_axes(width, height)
    axes.set_xlim(0, max(1, count))
    axes.xaxis.set_major_locator(MaxNLocator(round(width), integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    return axes


def _plain_axes(width: float, height: float) -> Axes:
    axes = Figure((width, height), layout="constrained").add_subplot()
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color("#cbd5e1")
    axes.tick_params(length=0, pad=5, labelsize=8.5, labelcolor=_TEXT_COLOUR)
    axes.grid(axis="y", color="#e8ecf2")
    axes.set_axisbelow(True)
    return axes


def _data_url(axes: Axes) -> str:
    svg = io.BytesIO()
    with rc_context({"svg.hashsalt": "driftline"}):  # the same run gives the same page
        axes.figure.figure.savefig(svg, format="svg", transparent=True, metadata={"Date": None})
    return "data:image/svg+xml;base64," + b64encode(svg.getvalue()).decode()
