"""Predicting a number: the errors beside the peers', and the speed of `serve` against classes on the same rows."""

import csv
from functools import partial

import numpy as np
import pyarrow.csv

from benchmarks.harness import DRIFTLINE, Process, Workspace, compare, parquet_files, ratio
from benchmarks.history import ROWS, SPEED, cost
from benchmarks.peers.regressors import (
    LIGHTGBM_SETTINGS,
    WABBIT_SETTINGS,
    Stream,
    lightgbm,
    read_stream,
    vowpal_wabbit,
)
from benchmarks.streams import Backlog
from driftline.models.base.steps import QUANTILES
from driftline.models.numeric.arrays import Floats
from driftline.pipeline.datasets.arrivals import open_arrivals
from driftline.pipeline.datasets.builtin.generators import TRIPS_BLOCK
from driftline.pipeline.datasets.settings import SourceSettings

_DELAYS = "--time-column", "time", "--label-time-column", "label_time", "--join-window", "30d"
_SEEDS = range(3)


def numbers(bench: Workspace) -> None:
    """Each Parquet file in `$DRIFTLINE_DATA_DIR/numeric`. A peer gets its setting with the least RMSE."""
    for path in parquet_files("numeric"):
        print(path.stem)
        stream = read_stream(path)
        _show("kalman-adl", stream, [_evaluate(bench, seed, path, *_DELAYS) for seed in _SEEDS])
        _show_peers(stream)
    _show_recovery(bench)


def _show_recovery(bench: Workspace, changes: int = 20, delay: int = 1_000) -> None:
    """The coverage on `trips`, for each `delay` rows after a change. The first are predicted before any new label."""
    rows = (changes + 1) * TRIPS_BLOCK
    arrivals = open_arrivals(SourceSettings("trips", limit=rows, target="number"))
    labels = np.array([label for arrival in arrivals for label in arrival.labels.labels], float)
    said = _evaluate(bench, 0, "trips", "--limit", rows, "--label-delay", delay)
    covered = ((said[:, 1] <= labels) & (labels <= said[:, -1]))[TRIPS_BLOCK:]
    means = covered.reshape(changes // 2, 2, -1, delay).mean(axis=(0, 3))
    for change, shares in zip(("begin", "end"), means, strict=True):
        print(
            f"trips: coverage, %, after roadworks {change}: {', '.join(f'{100 * one:.1f}' for one in shares)}"
        )


def _show_peers(stream: Stream) -> None:
    runs = [vowpal_wabbit(stream, settings) for settings in WABBIT_SETTINGS]
    _show("vowpal-wabbit", stream, [min(runs, key=stream.rmse)[:, None]])
    means, best = min(
        ((lightgbm(stream, settings), settings) for settings in LIGHTGBM_SETTINGS),
        key=lambda run: stream.rmse(run[0]),
    )
    quantiles = [lightgbm(stream, best | {"objective": "quantile", "alpha": level}) for level in QUANTILES]
    _show("lightgbm", stream, [np.column_stack([means, *quantiles])])


def _evaluate(bench: Workspace, seed: int, *source: object) -> Floats:
    said = bench.folder / "predictions.csv"
    flags = "--target", "number", "--seed", seed, "--predictions", said
    Process([*DRIFTLINE, "evaluate", *source, *flags]).wait()
    table = pyarrow.csv.read_csv(said)
    return np.column_stack([table[name].to_numpy() for name in ("prediction", "q10", "q50", "q90")])


def _show(name: str, stream: Stream, runs: list[Floats]) -> None:
    """The mean over the runs. Each has a column of expected values, and then any quantiles."""
    figures = {"RMSE": [stream.rmse(run[:, 0]) for run in runs]}
    if runs[0].shape[1] > 1:
        figures["coverage, %"] = [100 * stream.coverage(run[:, 1:]) for run in runs]
        figures["pinball loss"] = [stream.pinball_loss(run[:, 1:]) for run in runs]
    cells = (f"{figure} {np.mean(values):.4g}" for figure, values in figures.items())
    print(f"{name:<28}{'; '.join(cells)}", flush=True)


def targets(bench: Workspace) -> None:
    """The class is whether a trip is longer than the median."""
    arrivals = list(open_arrivals(SourceSettings("trips", limit=ROWS, target="number")))
    records = [dict(record) for arrival in arrivals for record in arrival.records()]
    minutes = np.array([label for arrival in arrivals for label in arrival.labels.labels], float)
    contenders = {}
    for target, labels in (
        ("class", np.where(minutes > np.median(minutes), "long", "short")),
        ("number", minutes),
    ):
        with (path := bench.folder / f"trips-{target}.csv").open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow([*records[0], "label"])
            writer.writerows([*record.values(), label] for record, label in zip(records, labels, strict=True))
        for format in ("avro", "json"):
            flags = "--target", target, "--format", format
            contenders[f"{target}, {format}"] = partial(
                cost, Backlog(bench).filled(path, 1_000, *flags), *flags
            )
    medians = compare(contenders)
    for format in ("avro", "json"):
        ratio(medians, SPEED, f"number, {format}", f"class, {format}")
