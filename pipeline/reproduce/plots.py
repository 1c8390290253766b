"""The two experiments, as pictures."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from driftline.models.errors import BadInputError
from driftline.pipeline.report.axes import BASELINE_COLOUR, LEARNER_COLOURS
from driftline.pipeline.reproduce.adl import CHUNK, PUBLISHED, StreamResult
from driftline.pipeline.reproduce.kalman import STAGES, TASKS, Matrices

_POINTS = 60


def plot_adl(path: Path, streams: Mapping[str, Sequence[StreamResult]]) -> None:
    """A row for each stream: accuracy, and nodes, against the paper's means."""
    figure = Figure((11, 0.6 + 2.1 * len(streams)), layout="constrained")
    panels = figure.subplots(len(streams), 2, squeeze=False, width_ratios=(3, 2))
    for (stream, runs), (accuracy, nodes) in zip(streams.items(), panels, strict=True):
        spans = np.array_split(np.arange(len(runs[0].nodes)), min(_POINTS, len(runs[0].nodes)))
        rows = [CHUNK * (span[-1] + 2) for span in spans]
        for run, colour in zip(runs, LEARNER_COLOURS, strict=False):
            accuracy.plot(rows, [run.accuracies[span].mean() for span in spans], color=colour, label=run.name)
            nodes.plot(rows, [run.nodes[span].mean() for span in spans], color=colour)
        published = PUBLISHED[stream][0]
        for axes, mean, title in (
            (accuracy, published.accuracy, "accuracy, %"),
            (nodes, published.nodes, "nodes"),
        ):
            axes.axhline(mean, color=BASELINE_COLOUR, linestyle="--", label="published ADL, mean")
            axes.set_title(f"{stream}: {title}", loc="left", fontsize=10)
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("rows", fontsize=10)
    figure.legend(
        *panels[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False
    )
    _save(figure, path)


def plot_kalman(path: Path, matrices: Matrices) -> None:
    """A grid for each learner: its accuracy on every task after every stage."""
    figure = Figure((11, 3.6), layout="constrained")
    figure.suptitle("Test accuracy, %")
    panels = figure.subplots(1, len(matrices), sharey=True)
    for (name, matrix), axes in zip(matrices.items(), panels, strict=True):
        axes.imshow(matrix, cmap="Blues", vmin=0, vmax=110, aspect="auto")
        for (stage, task), score in np.ndenumerate(matrix):
            axes.text(task, stage, f"{score:.1f}", ha="center", va="center", color="w" if score > 60 else "k")
        axes.set_title(name)
        axes.set_xticks(range(len(TASKS)), TASKS)
        axes.set_yticks(range(len(STAGES)), STAGES)
        axes.tick_params(length=0)
    _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    try:
        figure.savefig(path, dpi=120)
    except OSError as error:
        raise BadInputError(f"Cannot write {path}: {error.strerror}. Give another --plot.") from error
