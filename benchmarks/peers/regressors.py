"""Vowpal Wabbit and LightGBM on a stream whose labels are numbers, and come late."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.parquet

from driftline.models.base.steps import QUANTILES
from driftline.models.numeric.arrays import Floats, Ints

WABBIT_SETTINGS = ("-l 0.15", "-l 0.5", "-l 1.5", "-l 0.1 -q ::", "-l 0.5 -q ::")
LIGHTGBM_SETTINGS = ({"num_leaves": 7, "num_iterations": 120}, {"num_leaves": 31, "num_iterations": 150})
_LIGHTGBM_DEFAULTS = {"learning_rate": 0.08, "num_threads": 1, "force_col_wise": True, "verbose": -1}
_RECENT_SHARE = 0.25  # of a category's latest label in its recent mean


class Stream(NamedTuple):
    numbers: list[Floats]
    categories: list[Ints]
    labels: Floats
    due: Ints  # per row, the row after which its label comes

    @property
    def scored(self) -> slice:
        """The last 80% of the rows."""
        return slice(len(self.due) // 5, None)

    @property
    def order(self) -> Ints:
        """Of the steps. Row i is predicted at i, and its label comes at i plus the number of rows."""
        return np.argsort(np.concatenate([2 * np.arange(len(self.due)), 2 * self.due + 1]), kind="stable")

    def rmse(self, means: Floats) -> float:
        return float(np.sqrt(np.mean((means - self.labels)[self.scored] ** 2)))

    def coverage(self, quantiles: Floats) -> float:
        return float(
            ((quantiles[:, 0] <= self.labels) & (self.labels <= quantiles[:, -1]))[self.scored].mean()
        )

    def pinball_loss(self, quantiles: Floats) -> float:
        """The mean over the three quantiles."""
        errors = (self.labels[:, None] - quantiles)[self.scored]
        return float(np.mean(errors * (np.array(QUANTILES) - (errors < 0))))


def read_stream(path: Path) -> Stream:
    """The file has the columns `time`, `label_time` and `label`."""
    table = pyarrow.parquet.read_table(path)
    columns = {name: table[name].to_numpy() for name in table.column_names}
    due = np.searchsorted(columns.pop("time"), columns.pop("label_time"), side="right") - 1
    labels = columns.pop("label").astype(float)
    numbers = [column.astype(float) for column in columns.values() if column.dtype != object]
    texts = [column.astype(str) for column in columns.values() if column.dtype == object]
    return Stream(numbers, [np.unique(text, return_inverse=True)[1] for text in texts], labels, due)


def vowpal_wabbit(stream: Stream, settings: str) -> Floats:
    """With the numbers and the labels standardised over the whole file."""
    from vowpalwabbit import Workspace

    mean, deviation = stream.labels.mean(), stream.labels.std()
    scaled = [np.nan_to_num((column - np.nanmean(column)) / np.nanstd(column)) for column in stream.numbers]
    cells = [[f"n{i}:{value:.4g}" for value in column] for i, column in enumerate(scaled)]
    cells += [[f"c{i}_{value}" for value in column.tolist()] for i, column in enumerate(stream.categories)]
    unlabelled = [f"| {' '.join(row)}\n" for row in zip(*cells, strict=True)]
    labels = (stream.labels - mean) / deviation
    labelled = [f"{label:.6g} {line}" for label, line in zip(labels, unlabelled, strict=True)]
    with tempfile.TemporaryDirectory() as folder:
        data, said = Path(folder, "data"), Path(folder, "said")
        data.write_text("".join(np.array(unlabelled + labelled, object)[stream.order]))
        Workspace(
            arg_list=["-d", str(data), "-p", str(said), "-b", "22", "--quiet", *settings.split()]
        ).finish()
        return np.asarray(mean + deviation * np.loadtxt(said)[stream.order < len(labels)])


def lightgbm(stream: Stream, settings: dict[str, Any], retrainings: int = 32) -> Floats:
    """Retrained at even intervals on all rows whose labels have come. The rows before the scored ones get 0."""
    import lightgbm

    matrix = np.column_stack([*stream.numbers, *_histories(stream)])
    settings = _LIGHTGBM_DEFAULTS | settings
    said = np.zeros(len(matrix))
    for span in np.array_split(np.arange(len(matrix))[stream.scored], retrainings):
        known = np.flatnonzero(stream.due < span[0])
        model = lightgbm.train(settings, lightgbm.Dataset(matrix[known], stream.labels[known]))
        said[span] = model.predict(matrix[span], num_threads=1)
    return said


def _histories(stream: Stream) -> Iterator[Floats]:
    """For each column, the count, the mean and the recent mean of a category's labels when the row came."""
    rows, labels, order = len(stream.due), stream.labels.tolist(), stream.order.tolist()
    for column in stream.categories:
        ids, known, lines = column.tolist(), dict[int, tuple[int, float, float]](), []
        for step in order:
            if step < rows:
                lines.append(known.get(ids[step], (0, np.nan, np.nan)))
            else:
                label = labels[step - rows]
                count, mean, recent = known.get(ids[step - rows], (0, label, label))
                mean, recent = mean + (label - mean) / (count + 1), recent + _RECENT_SHARE * (label - recent)
                known[ids[step - rows]] = count + 1, mean, recent
        yield np.array(lines)
