"""A peer on a Parquet stream of two classes, whose labels come late: `delayed PEER FILE`.

The file has the columns `time`, `label_time` and `label`. A peer gets the best of the settings in `regressors`. That is
picked on the scored rows, which flatters it.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet

from benchmarks.peers import regressors
from benchmarks.peers.regressors import LIGHTGBM_SETTINGS, WABBIT_SETTINGS, Stream
from driftline.models.numeric.arrays import Floats


def _read_stream(path: Path) -> Stream:
    """The first row's class gets the label 1."""
    table = pyarrow.parquet.read_table(path)
    columns = {name: table[name].to_numpy() for name in table.column_names}
    due = np.searchsorted(columns.pop("time"), columns.pop("label_time"), side="right") - 1
    labels = columns.pop("label")
    values = [column.astype(float) for column in columns.values() if column.dtype != object]
    texts = [column.astype(str) for column in columns.values() if column.dtype == object]
    categories = [np.unique(text, return_inverse=True)[1] for text in texts]
    return Stream(values, categories, (labels == labels[0]).astype(float), due)


def _log_loss(stream: Stream, chances: Floats) -> float:
    return float(-np.log(np.where(stream.labels, chances, 1 - chances).clip(1e-15))[stream.scored].mean())


def vowpal_wabbit(stream: Stream) -> tuple[list[Floats], float]:
    """Its native driver, with standardised numbers. It is timed at its fastest: one line a row, and no pairs."""
    from vowpalwabbit import Workspace

    scaled = [np.nan_to_num((column - np.nanmean(column)) / np.nanstd(column)) for column in stream.numbers]
    cells = [[f"n{i}:{value:.4g}" for value in column] for i, column in enumerate(scaled)]
    cells += [[f"c{i}_{value}" for value in column.tolist()] for i, column in enumerate(stream.categories)]
    unlabelled = [f"| {' '.join(row)}\n" for row in zip(*cells, strict=True)]
    labelled = [f"{2 * label - 1:g} {line}" for label, line in zip(stream.labels, unlabelled, strict=True)]
    with tempfile.TemporaryDirectory() as folder:
        data, said, runs = Path(folder, "data"), Path(folder, "said"), []
        flags = ["-d", str(data), "-b", "22", "--loss_function=logistic", "--quiet"]
        data.write_text("".join(labelled))
        started = time.perf_counter()
        Workspace(arg_list=flags).finish()
        seconds = time.perf_counter() - started
        data.write_text("".join(np.array(unlabelled + labelled, object)[stream.order]))
        for settings in WABBIT_SETTINGS:
            Workspace(arg_list=[*flags, "--link=logistic", "-p", str(said), *settings.split()]).finish()
            runs.append(np.loadtxt(said)[stream.order < len(labelled)])
    return runs, seconds


def lightgbm(stream: Stream) -> tuple[list[Floats], float]:
    """Its time is the mean over the settings."""
    started = time.perf_counter()
    runs = [regressors.lightgbm(stream, settings | {"objective": "binary"}) for settings in LIGHTGBM_SETTINGS]
    return runs, (time.perf_counter() - started) / len(runs)


def main(peer: str, path: str) -> None:
    stream = _read_stream(Path(path))
    runs, seconds = {"vowpal-wabbit": vowpal_wabbit, "lightgbm": lightgbm}[peer](stream)
    loss = min(_log_loss(stream, chances) for chances in runs)
    print(json.dumps({"rows/s": len(stream.labels) / seconds, "log loss × 1000": 1000 * loss}))


if __name__ == "__main__":
    main(*sys.argv[1:])
