"""The report's charts, as SVG. They hold no text of the user's: names and legends are the page's own."""

from collections.abc import Sequence
from itertools import cycle, zip_longest

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator

from driftline.models.numeric.arrays import Floats
from driftline.pipeline.core.monitors.ranking import Ranking
from driftline.pipeline.report.axes import (
    BASELINE_COLOUR,
    HALF,
    LEARNER_COLOURS,
    TEXT_COLOUR,
    WIDE,
    Across,
    as_number,
    as_percent,
    data_url,
    plain_axes,
)
from driftline.pipeline.report.timeline import Timeline

LAYER_COLOURS = ("#5b86e5", "#a5c8f7", "#3aa99b", "#a3e2d5", "#9b72d9", "#d9c4f5", "#e09b3d", "#f6d999")
MARK_COLOURS = {"warning": "#f59e0b", "drift": "#dc2626", "concept_recalled": "#16a34a"}
INPUT_COLOURS = {"input_broken": "#dc2626", "input_recovered": "#16a34a"}
PROMOTION_COLOUR = "#16a34a"

_BASELINES = {
    "accuracy": ("majority_accuracy", "last_label_accuracy"),
    "log_loss": ("constant_log_loss",),
    "rmse": ("baseline_rmse",),
    "recall": ("flagged",),  # guessing catches the share that it flags
    "precision": ("positives",),
    "predicted": ("labelled",),
}
_SHARES = ("accuracy", "recall", "precision", "covered")
_COVERAGE = 0.8
_POSITIVES_A_POINT = 20


def quality_chart(across: Across, timelines: Sequence[Timeline], figure: str, *, leads: bool = False) -> str:
    """Every learner against the baselines. The chart that `leads` is wide, and has the events along its top."""
    axes = across.axes(WIDE, 3.3) if leads else across.axes(HALF, 2.2)
    values = [np.zeros(0)]
    for number, (timeline, colour) in enumerate(zip(timelines, cycle(LEARNER_COLOURS))):
        curves = timeline.curves()
        if figure not in curves.figures:
            continue
        places = across.place(curves.labels, curves.times)
        for name, style in zip(() if number else _BASELINES.get(figure, ()), ("--", ":"), strict=False):
            axes.plot(places, curves.figures[name], color=BASELINE_COLOUR, linewidth=1, linestyle=style)
            values.append(curves.figures[name])
        axes.plot(places, curves.figures[figure], color=colour, linewidth=1.6, marker="." * (len(places) < 9))
        values.append(curves.figures[figure])
        if figure in ("recall", "precision") and across.is_time:
            values.append(_plot_corrected(axes, across, timeline, figure, colour))
    if figure == "covered":
        axes.axhline(_COVERAGE, color=BASELINE_COLOUR, linewidth=1, linestyle="--")
        values.append(np.array([_COVERAGE - 0.1, _COVERAGE + 0.1]))
    _scale(axes, figure, np.concatenate(values))
    if leads:
        _mark_events(axes, across, timelines)
    return data_url(axes)


def _plot_corrected(axes: Axes, across: Across, timeline: Timeline, figure: str, colour: str) -> Floats:
    """Carry a curve on over the rows whose windows are still open."""
    curves = timeline.curves()
    last_scored = timeline.points[-1].totals.recent_time
    later = {point.corrected.time: point.corrected for point in timeline.row_points}
    times = sorted(time for time in later if time > last_scored)
    values = np.array([curves.figures[figure][-1], *(getattr(later[time], figure) for time in times)])
    axes.plot(across.place((), [curves.times[-1], *times]), values, color=colour, linewidth=1.6, alpha=0.4)
    return values


def _scale(axes: Axes, figure: str, values: Floats) -> None:
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(as_percent if figure in _SHARES else as_number)
    values = values[np.isfinite(values)]
    if not values.any() or figure == "predicted":
        return
    if figure in ("accuracy", "covered"):
        least = min(values.min(), 0.99)
        axes.set_ylim(least - 0.04 * (1 - least), 1 + 0.02 * (1 - least))
    elif figure in _SHARES:
        axes.set_ylim(0, min(1.1 * values.max(), 1.02))
    else:  # the first rows, or one absurd label, must not flatten the rest
        axes.set_ylim(0, 1.1 * min(values.max(), 2 * np.quantile(values[values > 0], 0.9)))


def _mark_events(axes: Axes, across: Across, timelines: Sequence[Timeline]) -> None:
    """A row of marks for each learner."""
    top = axes.get_xaxis_transform()
    for row, (timeline, colour) in enumerate(zip(timelines, cycle(LEARNER_COLOURS))):
        height = 1 + 0.06 * (len(timelines) - row)
        axes.plot(-0.012, height, "o", color=colour, markersize=5, transform=axes.transAxes, clip_on=False)
        for kind, mark_colour in MARK_COLOURS.items():
            shape, size = (".", 6) if kind == "concept_recalled" else ("|", 11)  # or it would hide its drift
            if len(marks := _marks(across, timeline, kind).clip(*axes.get_xlim())):
                heights = [height] * len(marks)
                axes.plot(
                    marks, heights, shape, c=mark_colour, ms=size, mew=1.4, transform=top, clip_on=False
                )
    if len(timelines) == 1:
        for at in _marks(across, timelines[0], "drift"):
            axes.axvline(at, color=MARK_COLOURS["drift"], linewidth=0.8, alpha=0.25, zorder=1)


def _marks(across: Across, timeline: Timeline, kind: str) -> Floats:
    marks = timeline.marks(kind)
    return across.place([mark.position for mark in marks], [mark.time for mark in marks])


def _places(across: Across, timeline: Timeline) -> Floats:
    points = timeline.points
    return across.place([point.labels for point in points], [point.time for point in points])


def size_chart(across: Across, timelines: Sequence[Timeline], measure: str) -> str:
    """`measure` is "layers" or "nodes"."""
    axes = across.axes(HALF, 1.9)
    for timeline, colour in zip(timelines, cycle(LEARNER_COLOURS)):
        sizes = [getattr(point.structure, measure) for point in timeline.points]
        axes.step(_places(across, timeline), sizes, where="post", color=colour, linewidth=1.5)
    axes.set_ylim(0, axes.get_ylim()[1] * 1.08)
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    return data_url(axes)


def vote_chart(across: Across, timeline: Timeline) -> str:
    axes = across.axes(WIDE, 1.7)
    votes = list(zip_longest(*(point.structure.layer_votes for point in timeline.points), fillvalue=0.0))
    if votes:
        axes.stackplot(_places(across, timeline), votes, colors=LAYER_COLOURS, lw=0)
    axes.set_ylim(0, 1)
    axes.yaxis.set_major_formatter(as_percent)
    return data_url(axes)


def row_chart(across: Across, timeline: Timeline, *figures: str, wide: bool = True) -> str:
    """One of a `RowPoint`'s figures, perhaps beside another, with the input events."""
    axes, points = across.axes(WIDE if wide else HALF, 2.0, of_rows=True), timeline.row_points
    places = across.place([point.rows for point in points], [point.time for point in points])
    for figure, colour in zip(figures, (LEARNER_COLOURS[0], BASELINE_COLOUR), strict=False):
        axes.plot(places, [point.figures[figure] for point in points], color=colour, linewidth=1.4)
    for kind, colour in INPUT_COLOURS.items():
        for at in _marks(across, timeline, kind):
            axes.axvline(at, color=colour, linewidth=1.2)
    if least_top := {"weighted_shift": 0.1, "flag_rate": 0.001}.get(figures[0]):
        axes.set_ylim(0, max(axes.get_ylim()[1], least_top))
    is_share = figures[0] not in ("weighted_shift", "prediction_mean")
    axes.yaxis.set_major_formatter(as_percent if is_share else as_number)
    return data_url(axes)


def lead_chart(across: Across, timeline: Timeline, names: Sequence[str]) -> str:
    """Each challenger's lead, in a band of its uncertainty. A promotion starts the comparison again."""
    axes, places = across.axes(WIDE, 2.4), _places(across, timeline)
    statuses = [
        {one.name: (one.lead, one.uncertainty) for one in point.challengers} for point in timeline.points
    ]
    reach = 0.001
    for name, colour in zip(names, cycle(LEARNER_COLOURS)):
        leads, margins = np.array([status.get(name, (np.nan, np.nan)) for status in statuses]).T
        margins[np.isinf(margins)] = np.nan
        axes.plot(places, leads, color=colour, linewidth=1.5)
        axes.fill_between(places, leads - margins, leads + margins, color=colour, alpha=0.15, linewidth=0)
        if len(extents := (np.abs(leads) + margins)[np.isfinite(leads + margins)]):
            reach = max(reach, 1.5 * float(np.median(extents)))  # The first bands are far wider.
    axes.axhline(0, color=BASELINE_COLOUR, linewidth=1)
    for at in _marks(across, timeline, "promotion"):
        axes.axvline(at, color=PROMOTION_COLOUR, linewidth=1.2)
    axes.set_ylim(-reach, reach)
    return data_url(axes)


def precision_recall_chart(timelines: Sequence[Timeline]) -> str:
    """A dot marks the decisions that were sent."""
    axes = plain_axes(HALF, 3.2)
    for ranking, colour in zip(_rankings(timelines), cycle(LEARNER_COLOURS)):
        axes.step(*ranking.precision_recall_curve(), color=colour, linewidth=1.5)
        axes.plot(ranking.recall, ranking.precision, "o", color=colour, clip_on=False)
        axes.axhline(ranking.positives / max(ranking.rows, 1), color=BASELINE_COLOUR, lw=1, linestyle="--")
    axes.set(xlim=(0, 1), ylim=(0, 1.02))
    return data_url(_with_percent_labels(axes, "Recall", "Precision"))


def reliability_chart(timelines: Sequence[Timeline]) -> str:
    """On logarithmic axes if the positive label is rare, where a share of 0 is drawn on the floor."""
    axes, rankings = plain_axes(HALF, 3.2), _rankings(timelines)
    is_rare = 0 < rankings[0].positives < 0.1 * rankings[0].rows
    curves = [rare_reliability(one) if is_rare else np.array(one.reliability_curve()[1:]) for one in rankings]
    values = np.concatenate(curves, axis=None)
    limits = 0.0, 1.0
    if is_rare:
        limits = max(values[values > 0].min() / 2, 1e-7), min(values.max() * 2, 1)
        axes.set(xscale="log", yscale="log")
        axes.minorticks_off()
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(LogLocator(subs=(1, 2, 5) if limits[1] < 200 * limits[0] else (1,)))
    axes.plot(limits, limits, color=BASELINE_COLOUR, linewidth=1, linestyle="--")
    for curve, colour in zip(curves, cycle(LEARNER_COLOURS)):
        axes.plot(*np.maximum(curve, limits[0]), "o-", color=colour, linewidth=1.5, ms=4, clip_on=False)
    axes.set(xlim=limits, ylim=limits)
    return data_url(_with_percent_labels(axes, "Mean score", "Share of positives"))


def rare_reliability(ranking: Ranking) -> Floats:
    """Mean scores and shares of positives, in groups that each span a doubling of the score or more.

    Tenths of the rows would put every score that is high enough to flag into one point.
    """
    negatives, positives, scores = ranking.period_bins.sum(axis=0)
    bins = np.array([negatives + positives, scores, positives]).T
    groups: list[Floats] = []
    first_score = 0.0
    for line in bins[bins[:, 0] > 0]:
        score = line[1] / line[0]
        if groups and (score < 2 * first_score or groups[-1][1:].max() < _POSITIVES_A_POINT):
            groups[-1] = groups[-1] + line
        else:
            groups.append(line)
            first_score = score
    if len(groups) > 1 and groups[-1][1:].max() < _POSITIVES_A_POINT:
        groups[-2:] = [groups[-2] + groups[-1]]
    sums = np.array(groups).reshape(-1, 3).T
    curve: Floats = sums[1:] / sums[0]
    return curve


def _rankings(timelines: Sequence[Timeline]) -> list[Ranking]:
    return [timeline.status.monitors.overall_ranking for timeline in timelines if timeline.status]


def _with_percent_labels(axes: Axes, across: str, up: str) -> Axes:
    for axis, label in ((axes.xaxis, across), (axes.yaxis, up)):
        axis.set_label_text(label, fontsize=8.5, color=TEXT_COLOUR)
        axis.set_major_formatter(as_percent)
    return axes
