"""A peer on a Parquet stream whose labels come late: `delayed PEER FILE`.

The file has the columns `time`, `label_time` and `label`, and two classes. A label is learned only once it has come.
"""

import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.parquet

from driftline.models.numeric.arrays import Flags, Floats, Ints

_RETRAININGS, _TRAINING_ROWS = 16, 150_000


class Stream(NamedTuple):
    numbers: list[Floats]
    categories: list[Ints]
    positive: Flags
    due: Ints  # per row, the row after which its label comes


def read_stream(path: Path) -> Stream:
    table = pyarrow.parquet.read_table(path)
    columns = {name: table[name].to_numpy() for name in table.column_names}
    due = np.searchsorted(columns.pop("time"), columns.pop("label_time"), side="right") - 1
    labels = columns.pop("label")
    numbers = [column.astype(float) for column in columns.values() if column.dtype != object]
    texts = [column.astype(str) for column in columns.values() if column.dtype == object]
    return Stream(
        numbers, [np.unique(text, return_inverse=True)[1] for text in texts], labels == labels[0], due
    )


def log_loss(chances: Floats, positive: Flags) -> float:
    """Over the last 80% of the rows."""
    return float(-np.log(np.where(positive, chances, 1 - chances).clip(1e-15))[len(chances) // 5 :].mean())


def vowpal_wabbit(stream: Stream) -> tuple[Floats, float]:
    """Its native driver, with standardised numbers. It is timed on one line a row, which is its fastest."""
    from vowpalwabbit import Workspace

    count, signs = len(stream.due), np.where(stream.positive, "1", "-1")
    scaled = [np.nan_to_num((column - np.nanmean(column)) / np.nanstd(column)) for column in stream.numbers]
    cells = [[f"n{i}:{value:.4g}" for value in column] for i, column in enumerate(scaled)]
    cells += [[f"c{i}_{value}" for value in column.tolist()] for i, column in enumerate(stream.categories)]
    unlabelled = [f"| {' '.join(row)}\n" for row in zip(*cells, strict=True)]
    labelled = [f"{sign} {line}" for sign, line in zip(signs, unlabelled, strict=True)]
    order = np.argsort(np.concatenate([2 * np.arange(count), 2 * stream.due + 1]), kind="stable")
    with tempfile.TemporaryDirectory() as folder:
        data, said = Path(folder, "data"), Path(folder, "said")

        def drive(lines: Any, *flags: str) -> float:
            data.write_text("".join(lines))
            started = time.perf_counter()
            Workspace(
                arg_list=["-d", str(data), "-b", "22", "--loss_function=logistic", "--quiet", *flags]
            ).finish()
            return time.perf_counter() - started

        seconds = drive(labelled)
        drive(np.array(unlabelled + labelled, object)[order], "--link=logistic", "-p", str(said))
        return np.loadtxt(said)[order < count], seconds


def lightgbm(stream: Stream) -> tuple[Floats, float]:
    """Retrained at even intervals on the latest known rows, with each id's count and label rate so far."""
    import lightgbm

    started, count = time.perf_counter(), len(stream.due)
    matrix = np.column_stack([*stream.numbers, *(_history(ids, stream) for ids in stream.categories)])
    settings = {
        "objective": "binary",
        "num_leaves": 15,
        "learning_rate": 0.07,
        "num_threads": 1,
        "verbose": -1,
    }
    chances = np.full(count, 0.5)
    for span in np.array_split(np.arange(count // 5, count), _RETRAININGS):
        known = np.flatnonzero(stream.due < span[0])[-_TRAINING_ROWS:]
        model = lightgbm.train(settings, lightgbm.Dataset(matrix[known], stream.positive[known]), 100)
        chances[span] = model.predict(matrix[span], num_threads=1)
    return chances, time.perf_counter() - started


def _history(ids: Ints, stream: Stream) -> Floats:
    """Per row, how many labels of its id had come, and their smoothed rate."""
    span = len(ids) + 1
    arrivals = ids * span + stream.due
    order = np.argsort(arrivals)
    positives = np.concatenate([[0], stream.positive[order].cumsum()])
    first, last = (np.searchsorted(arrivals[order], ids * span + row) for row in (0, np.arange(len(ids))))
    rates = (positives[last] - positives[first] + 2 * stream.positive.mean()) / (last - first + 2)
    return np.column_stack([last - first, rates])


def main(peer: str, path: str) -> None:
    stream = read_stream(Path(path))
    chances, seconds = {"vowpal-wabbit": vowpal_wabbit, "lightgbm": lightgbm}[peer](stream)
    print(
        json.dumps(
            {"rows/s": len(chances) / seconds, "log loss × 1000": 1000 * log_loss(chances, stream.positive)}
        )
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
