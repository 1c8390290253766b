"""What `evaluate` prints and saves: a table of figures, the predictions as CSV, and the events as JSON lines."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np

from driftline.models.base.registry import CLASS, NUMBER
from driftline.models.base.steps import QUANTILES
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.core.task import Processed
from driftline.schemas.codec import Codec
from driftline.schemas.messages import PredictionBatch, Reasons

_LINES = (
    ("Learner", "learner", "{}"),
    ("Rows", "rows", "{:,}"),
    ("Answered", "answered", "{:,}"),
    ("Scored", "scored", "{:,}"),
    ("Average precision", "average_precision", "{:.4f}"),
    ("Recall", "recall", "{:.2%}"),
    ("Precision", "precision", "{:.2%}"),
    ("Threshold", "threshold", "{:.4g}"),
    ("AUC", "auc", "{:.4f}"),
    ("Calibration error", "calibration_error", "{:.4f}"),
    ("Log loss", "log_loss", "{:.4f}"),
    ("  of a constant", "constant_log_loss", "{:.4f}"),
    ("Accuracy", "accuracy", "{:.2%}"),
    ("  of the majority class", "majority_accuracy", "{:.2%}"),
    ("  of the last label", "last_label_accuracy", "{:.2%}"),
    ("Kappa", "kappa", "{:.3f}"),
    ("RMSE", "rmse", "{:.5g}"),
    ("  of the mean so far", "baseline_rmse", "{:.5g}"),
    ("MAE", "mae", "{:.5g}"),
    ("Bias", "bias", "{:+.3g}"),
    ("Labels from q10 to q90", "coverage", "{:.2%}"),
    ("  mean width", "interval_width", "{:.5g}"),
    ("Layers", "layers", "{:,}"),
    ("Nodes", "nodes", "{:,}"),
    ("Parameters", "parameters", "{:,}"),
    ("Drifts", "drifts", "{:,}"),
    ("Warnings", "warnings", "{:,}"),
    ("Rows a second", "rows_per_second", "{:,.0f}"),
)
_CHALLENGER_COLUMNS = (
    ("Learner", "learner", "{}"),
    ("Scored", "scored", "{:,}"),
    ("Log loss", "log_loss", "{:.4f}"),
    ("Sq. error", "squared_error", "{:.5g}"),
    ("Lead", "lead", "{:+.3g}"),
    ("Uncertainty", "uncertainty", "{:.3g}"),
)

_Column = Callable[[PredictionBatch], Iterable[object]]

_FORMULA_START = re.compile(r"\s*[=+\-@]|[\t\r]")
_SIGN_OR_NUMBER = re.compile(r"[+-](\d*\.?\d+([eE][+-]?\d+)?)?")


def summary_table(summaries: Sequence[Mapping[str, Any]]) -> str:
    """One column for each learner, and then a table of each one's challengers."""
    lines = [
        _line(title, (_figure(summary[key], form) for summary in summaries))
        for title, key, form in _LINES
        if key in summaries[0]
    ]
    for summary in summaries:
        if "challengers" in summary:
            lines += ["", *_challenger_lines(summary)]
    return "\n".join(lines)


def _challenger_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    yield f"Challengers of {summary['model']} ({summary['learner']}), after {summary['promotions']:,} promotion(s)"
    columns = [column for column in _CHALLENGER_COLUMNS if column[1] in summary["challengers"][0]]
    yield _line("", (title for title, _, _ in columns))
    for challenger in summary["challengers"]:
        yield _line(challenger["name"], (_figure(challenger[key], form) for _, key, form in columns))
    loss = "log loss" if "log_loss" in summary else "squared error"
    yield f"A lead above its uncertainty means a lower {loss} than the live model's."


def _line(title: str, cells: Iterable[str]) -> str:
    return f"{title:<24}" + "".join(f"{cell:>13}" for cell in cells)


def _figure(value: object, form: str) -> str:
    return "-" if value is None else form.format(value)


def spreadsheet_text(text: str) -> str:
    """`text`, behind an apostrophe if a spreadsheet would run it as a formula."""
    return f"'{text}" if _FORMULA_START.match(text) and not _SIGN_OR_NUMBER.fullmatch(text) else text


@contextmanager
def predictions_file(
    path: Path, target: str, settings: TaskSettings, with_ids: bool
) -> Iterator[Callable[[Processed], None]]:
    """Yield a function that appends a batch."""
    rows = count()
    columns: dict[str, _Column] = {
        "row": lambda batch: islice(rows, len(batch)),
        **_PREDICTION_COLUMNS[target],
    }
    if (positive := settings.positive_label) is not None:
        columns["score"] = lambda batch: _scores(batch, positive)
    if settings.reasons:
        columns["reasons"] = lambda batch: map(_reasons_as_json, batch.reasons or [None] * len(batch))
    if with_ids:
        columns["id"] = lambda batch: map(spreadsheet_text, batch.ids)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        yield lambda processed: writer.writerows(
            zip(*(cells(processed.predictions) for cells in columns.values()), strict=True)
        )


def _predicted_names(batch: PredictionBatch) -> Iterable[str]:
    names = [*map(spreadsheet_text, batch.classes), ""]  # -1 is no prediction
    return map(names.__getitem__, batch.predicted.tolist())


def _predicted_probabilities(batch: PredictionBatch) -> Iterable[object]:
    cells, answered = np.full(len(batch), "", object), np.flatnonzero(batch.predicted >= 0)
    cells[answered] = batch.probabilities[answered, batch.predicted[answered]].round(6)
    return cells


def _output(column: int) -> _Column:
    """Of a number: the expected value, or a quantile."""
    return lambda batch: np.where(batch.predicted < 0, np.array("", object), batch.probabilities[:, column])


_PREDICTION_COLUMNS: dict[str, dict[str, _Column]] = {
    CLASS: {
        "prediction": _predicted_names,
        "probability": _predicted_probabilities,
        "model_version": lambda batch: batch.versions.tolist(),
    },
    NUMBER: {
        "prediction": _output(0),
        **{f"q{100 * level:.0f}": _output(column) for column, level in enumerate(QUANTILES, 1)},
    },
}


def _scores(batch: PredictionBatch, positive: str) -> Iterable[str]:
    """Not rounded to a number of places, since a rare class has most of its scores near 0."""
    is_known = positive in batch.classes
    scores = batch.probabilities[:, batch.classes.index(positive)] if is_known else np.zeros(len(batch))
    pairs = zip(scores.tolist(), batch.predicted.tolist(), strict=True)
    return (f"{score:.8g}" if predicted >= 0 else "" for score, predicted in pairs)


def _reasons_as_json(reasons: Reasons | None) -> str:
    listed = [{"feature": name, "contribution": float(f"{size:.6g}")} for name, size in reasons or ()]
    return "" if reasons is None else json.dumps(listed, ensure_ascii=False)


@contextmanager
def events_file(path: Path) -> Iterator[Callable[[Processed], None]]:
    """Yield a function that appends a batch's events, as a JSON stream would have them."""
    codec = Codec("json")
    with path.open("wb") as file:
        yield lambda processed: file.writelines(
            codec.event_record(event)[1] + b"\n" for event in processed.events
        )
