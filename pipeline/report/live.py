"""The demo's view of a run: a live screen on a terminal, and plain lines elsewhere."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from driftline.models.numeric.arrays import Floats, Ints
from driftline.pipeline.core.monitors.inputs.rules import CHANGES
from driftline.pipeline.core.status import RECENT_LABELS, NumberScore, PartitionReport, Score, TaskStatus
from driftline.pipeline.observe.logs import printable
from driftline.pipeline.observe.status_log import format_counts
from driftline.pipeline.report.page import percent
from driftline.pipeline.report.timeline import Timeline
from driftline.schemas.messages import Event

_LINE_SECONDS = 2
_CHART_ROWS = 7
_LIST_ROWS = 6
_BLOCKS = " ▁▂▃▄▅▆▇█"
_STYLES = {
    "drift": "bold red",
    "warning": "yellow",
    "concept_recalled": "green",
    "layer_added": "cyan",
    "recovered": "green",
    **dict.fromkeys(CHANGES, "bold magenta"),
}

Show = Callable[[TaskStatus, Sequence[Event]], None]


@contextmanager
def watching(title: str, total_rows: int | None, timeline: Timeline) -> Iterator[Show]:
    """Yield `show(status, events)`, to call after each `timeline.record`."""
    console = Console(stderr=True)
    if not console.is_interactive:
        yield _Lines(console, total_rows).show
        return
    screen = _Screen(title, total_rows, timeline)
    with Live(console=console, auto_refresh=False, redirect_stdout=False) as live:
        yield lambda status, events: live.update(screen.draw(status, events, console.width), refresh=True)


def summary(report: PartitionReport, broker: str) -> str:
    status, score = report.status, report.status.overall
    unused = {"dead letters": sum(report.dead_letters.values()), "deleted unread": report.skipped_offsets}
    lines = {
        "Broker": broker,
        "Rows": f"{status.predictions:,} predicted",
        "Labels": format_counts({**status.labels, "waiting": status.pending_labels}),
        **({"Unused": format_counts(unused)} if any(unused.values()) else {}),
        _name(score): f"{_quality(score)}; {_beside(score)}",
        "Network": f"{status.learner}, {_size(status)}, {status.structure.parameters:,} parameters",
        "Events": format_counts(status.signals),
        "Findings": format_counts(status.monitors.input_events),
    }
    return "\n".join(f"{name:<10}{text}" for name, text in lines.items())


class _Lines:
    def __init__(self, console: Console, total_rows: int | None) -> None:
        self._console, self._total_rows = console, total_rows
        self._next_line = 0.0

    def show(self, status: TaskStatus, events: Sequence[Event]) -> None:
        for event in events:
            if _kind(event) not in ("node_added", "node_pruned", "warning"):
                line = f"{_words(event)} at label {event.model_version:,}"
                self._console.out(f"{line}. {event.detail}" if event.detail else line, highlight=False)
        if status.predictions and time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + _LINE_SECONDS
            name = "accuracy" if isinstance(status.recent, Score) else "RMSE"
            self._console.out(
                f"{_rows(status, self._total_rows)}: recent {name} {_quality(status.recent)}, {_size(status)}",
                highlight=False,
            )


class _Screen:
    """Fits 80 columns by 24 lines."""

    def __init__(self, title: str, total_rows: int | None, timeline: Timeline) -> None:
        self._title, self._total_rows, self._timeline = title, total_rows, timeline
        self._latest: deque[tuple[Event, int]] = deque(maxlen=_LIST_ROWS)  # with how often in a row

    def draw(self, status: TaskStatus, events: Sequence[Event], width: int) -> RenderableType:
        for event in events:
            repeats = self._latest and _words(self._latest[0][0]) == _words(event)
            self._latest.appendleft((event, self._latest.popleft()[1] + 1 if repeats else 1))
        width = min(width, 120)
        top = Table.grid(padding=(0, 2))
        top.add_row(
            Text(_rows(status, self._total_rows), no_wrap=True),
            ProgressBar(self._total_rows, status.predictions, width=max(width - 56, 8)),
            Text(f"{status.pending_rows:,} await a label", "dim", no_wrap=True),
        )
        recent = status.recent
        bars = "" if isinstance(recent, Score) else "; bars: variance explained"
        accuracy = _panel(
            Group(*self._chart(status, max(width - 9, 1))),
            f"{_name(recent)} [bold]{_quality(recent)}[/] over the last {RECENT_LABELS:,} labels{bars}",
            width,
            _CHART_ROWS + 1,
        )
        accuracy.subtitle = _beside(recent)
        bottom = Table.grid()
        bottom.add_row(
            _panel(_layers(status, width // 2), f"Network: {_size(status)}", width // 2, _LIST_ROWS),
            _panel(self._events(), "Latest events", width - width // 2, _LIST_ROWS),
        )
        title = Text.assemble(("Driftline ", "bold blue"), printable(self._title), no_wrap=True)
        return Group(title, top, accuracy, bottom)

    def _chart(self, status: TaskStatus, columns: int) -> Iterator[Text]:
        """Quality over the whole run as bars, under a line of drift marks."""
        labels, quality = self._curve(status)
        if not len(labels):
            return
        span = max(self._total_rows or 0, status.predictions) / columns
        marked = {int(mark.position / span) for mark in self._timeline.marks("drift")}
        yield Text(" " * 5 + "".join("▼" if column in marked else " " for column in range(columns)), "red")
        filled = np.arange(min(math.ceil(labels[-1] / span), columns))
        values = np.interp((filled + 0.5) * span, labels, quality)
        floor = min(math.floor(values.min() * 10) / 10, 0.9)
        eighths = np.rint((values - floor) / (1 - floor) * _CHART_ROWS * 8).astype(int)
        for row in reversed(range(_CHART_ROWS)):
            axis = {_CHART_ROWS - 1: "100%", 0: f"{floor:.0%}"}.get(row, "")
            bars = "".join(_BLOCKS[height] for height in np.clip(eighths - 8 * row, 0, 8))
            yield Text.assemble((f"{axis:>4} ", "dim"), (bars, "blue"))

    def _curve(self, status: TaskStatus) -> tuple[Ints, Floats]:
        """Accuracy, or for a number the share of the baseline's squared error that the model avoids."""
        curves = self._timeline.curves()
        if not len(curves.labels):
            return curves.labels, np.zeros(0)
        if isinstance(status.recent, Score):
            return curves.labels, curves.figures["accuracy"]
        error, baseline = curves.figures["rmse"], curves.figures["baseline_rmse"]
        return curves.labels, 1 - (np.minimum(error, baseline) / np.where(baseline > 0, baseline, 1)) ** 2

    def _events(self) -> Table:
        table = Table.grid(padding=(0, 2))
        table.add_column(justify="right", style="dim")
        table.add_column(no_wrap=True)
        for event, times in self._latest:
            words = _words(event) + (f" ×{times}" if times > 1 else "")
            table.add_row(f"label {event.model_version:,}", Text(words, _STYLES.get(_kind(event), "")))
        return table


def _layers(status: TaskStatus, width: int) -> Table:
    """The layers with most votes, each with its nodes and its vote."""
    nodes, votes = status.structure.layer_nodes, status.structure.layer_votes
    table = Table.grid(padding=(0, 1))
    for _ in range(4):
        table.add_column(justify="right", no_wrap=True)
    for layer in sorted(sorted(range(len(votes)), key=lambda layer: -votes[layer])[:_LIST_ROWS]):
        bar = ProgressBar(1, votes[layer], max(width - 28, 1), complete_style="cyan", finished_style="cyan")
        style = "" if votes[layer] else "dim"
        table.add_row(
            f"layer {layer + 1}", f"{nodes[layer]:3} nodes", bar, f"{votes[layer]:4.0%}", style=style
        )
    return table


def _panel(content: RenderableType, title: str, width: int, rows: int) -> Panel:
    return Panel(
        content, title=title, title_align="left", subtitle_align="right", width=width, height=rows + 2
    )


def _kind(event: Event) -> str:
    return event.change or event.type


def _words(event: Event) -> str:
    kind = _kind(event).replace("_", " ")
    return kind if event.feature is None else f"input {printable(event.feature[:40])}: {kind}"


def _rows(status: TaskStatus, total_rows: int | None) -> str:
    return f"{status.predictions:,}" + (f" of {total_rows:,} rows" if total_rows else " rows")


def _size(status: TaskStatus) -> str:
    layers, nodes = status.structure.layers, status.structure.nodes
    return f"{layers} layer{'s' * (layers != 1)}, {nodes} node{'s' * (nodes != 1)}"


def _name(score: Score | NumberScore) -> str:
    return "Accuracy" if isinstance(score, Score) else "RMSE"


def _quality(score: Score | NumberScore) -> str:
    return percent(score.accuracy) if isinstance(score, Score) else _number(score.figures()["rmse"])


def _beside(score: Score | NumberScore) -> str:
    if isinstance(score, Score):
        majority, last = percent(score.majority_accuracy), percent(score.last_label_accuracy)
        return f"baselines: majority {majority}, last label {last}"
    figures = score.figures()
    return f"baseline: the mean {_number(figures['baseline_rmse'])}; {percent(figures['coverage'])} from q10 to q90"


def _number(value: float) -> str:
    return "–" if math.isnan(value) else f"{value:.4g}"
