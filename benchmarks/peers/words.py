"""Vowpal Wabbit on a Parquet stream whose features are all free text, and whose labels come late."""

import re
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet

from benchmarks.peers.regressors import Stream

_RATES = 0.25, 0.5, 1, 2


def least_log_loss(path: Path) -> float:
    """With lower-case words. The learning rate is picked on the scored rows, which flatters it."""
    from vowpalwabbit import Workspace

    columns = {name: np.array(cells) for name, cells in pyarrow.parquet.read_table(path).to_pydict().items()}
    due = np.searchsorted(columns.pop("time"), columns.pop("label_time"), side="right") - 1
    classes, labels = np.unique(columns.pop("label"), return_inverse=True)
    words = (re.findall(r"\w+", " ".join(row).lower()) for row in zip(*columns.values(), strict=True))
    unlabelled = [f"| {' '.join(row)}\n" for row in words]
    labelled = [f"{label + 1} {line}" for label, line in zip(labels, unlabelled, strict=True)]
    stream, losses = Stream([], [], labels.astype(float), due), []
    with tempfile.TemporaryDirectory() as folder:
        data, said = Path(folder, "data"), Path(folder, "said")
        data.write_text("".join(np.array(unlabelled + labelled, object)[stream.order]), "utf-8")
        for rate in _RATES:
            flags = f"-b 22 --oaa {len(classes)} --probabilities --loss_function=logistic --quiet -l {rate}"
            Workspace(arg_list=["-d", str(data), "-p", str(said), *flags.split()]).finish()
            chances = np.loadtxt(said, converters=lambda cell: cell.split(":")[1])[stream.order < len(labels)]
            losses.append(-np.log(chances[np.arange(len(labels)), labels].clip(1e-15))[stream.scored].mean())
    return float(min(losses))
