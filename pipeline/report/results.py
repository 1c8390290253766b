"""What `evaluate` prints and saves: a table of figures, and the predictions as CSV."""

import csv
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from driftline.schemas.messages import PredictionBatch

_LINES = (
    ("Learner", "learner", "{}"),
    ("Rows", "rows", "{:,}"),
    ("Answered", "answered", "{:,}"),
    ("Accuracy", "accuracy", "{:.2%}"),
    ("  of the majority class", "majority_accuracy", "{:.2%}"),
    ("  of the last label", "last_label_accuracy", "{:.2%}"),
    ("Kappa", "kappa", "{:.3f}"),
    ("Log loss", "log_loss", "{:.4f}"),
    ("Layers", "layers", "{:,}"),
    ("Nodes", "nodes", "{:,}"),
    ("Parameters", "parameters", "{:,}"),
    ("Drifts", "drifts", "{:,}"),
    ("Warnings", "warnings", "{:,}"),
    ("Rows a second", "rows_per_second", "{:,.0f}"),
)

_FORMULA_START = re.compile(r"\s*[=+\-@]|[\t\r]")
_SIGN_OR_NUMBER = re.compile(r"[+-](\d*\.?\d+([eE][+-]?\d+)?)?")


def summary_table(summaries: Sequence[Mapping[str, Any]]) -> str:
    """One column for each learner."""
    return "\n".join(
        f"{title:<24}"
        + "".join(f"{'-' if one[key] is None else form.format(one[key]):>13}" for one in summaries)
        for title, key, form in _LINES
    )


def spreadsheet_text(text: str) -> str:
    """`text`, behind an apostrophe if a spreadsheet would run it as a formula."""
    return f"'{text}" if _FORMULA_START.match(text) and not _SIGN_OR_NUMBER.fullmatch(text) else text


@contextmanager
def predictions_file(path: Path) -> Iterator[Callable[[PredictionBatch], None]]:
    """Yield a function that appends a batch."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer, rows = csv.writer(file), count()
        writer.writerow(("row", "prediction", "probability", "model_version"))

        def append(batch: PredictionBatch) -> None:
            names = [spreadsheet_text(name) for name in batch.classes]
            probabilities = batch.probabilities.max(axis=1, initial=0).round(6)
            columns = zip(
                batch.predicted.tolist(), probabilities.tolist(), batch.versions.tolist(), strict=True
            )
            writer.writerows(
                (next(rows), *((names[predicted], probability) if predicted >= 0 else ("", "")), version)
                for predicted, probability, version in columns
            )

        yield append
