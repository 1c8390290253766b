"""`kalman-adl` beside a tuned LightGBM, where only one class is reported. Each repeat has the next seed."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, islice
from pathlib import Path

import numpy as np
import pyarrow.csv
import pyarrow.parquet

from benchmarks.harness import DRIFTLINE, Figures, Process, Workspace, compare, parquet_files
from benchmarks.peers.reported import Stream, retrained, with_entities
from driftline.models.numeric.arrays import Floats
from driftline.pipeline.datasets.builtin import payments

_DEFAULT_LABEL, _RETRAININGS = "none", 16
_ENTITIES = {
    "chargebacks": ("customer", "terminal"),
    "returns": ("customer", "product"),
    "cancellations": ("agent",),
}
_FLAGGED, _SPAN = 0.01, 3  # a share of each day's rows, and days

Scorer = Callable[[Stream, int], Floats]  # from a seed


def reported(bench: Workspace) -> None:
    """Each Parquet file in `$DRIFTLINE_DATA_DIR/reported`, with the least window of 30, 60... days that holds it."""
    for path in parquet_files("reported"):
        print(path.stem)
        stream, names, positive_label = _read(path)
        flags = (
            *(
                "--time-column",
                "time",
                "--label-time-column",
                "label_time",
                "--join-window",
                f"{stream.window}d",
            ),
            *("--default-label", _DEFAULT_LABEL, "--positive-label", positive_label),
        )
        fields = _ENTITIES.get(path.stem, ())
        entities = [f"--entity={field}" for field in fields]
        scorers = {
            "kalman-adl": partial(_evaluate, bench.folder, (path, *flags)),
            "with entities": partial(_evaluate, bench.folder, (path, *flags, *entities)),
            "lightgbm": partial(_evenly_retrained, []),
            "lightgbm with entities": partial(_evenly_retrained, list(map(names.index, fields))),
            "a constant": lambda stream, _: np.full(len(stream.times), stream.positive.mean()),
        }
        compare({name: partial(_log_loss, stream, scorer, count()) for name, scorer in scorers.items()})


def new_pattern(bench: Workspace) -> None:
    """How soon the new kind of fraud in `payments` is among each day's highest scores."""
    scorers = {"kalman-adl": partial(_evaluate, bench.folder, ("payments",)), "nightly lightgbm": _nightly}
    compare({name: partial(_caught, scorer, count()) for name, scorer in scorers.items()})


def _read(path: Path) -> tuple[Stream, list[str], str]:
    table = pyarrow.parquet.read_table(path)
    columns = {name: table[name].to_numpy() for name in table.column_names}
    start, labels = columns["time"][0], columns.pop("label")
    times, report_times = (
        (columns.pop(name) - start) / np.timedelta64(1, "D") for name in ("time", "label_time")
    )
    window = 30 * math.ceil(np.nanmax(report_times - times) / 30)
    categorical = [at for at, column in enumerate(columns.values()) if column.dtype == object]
    values = [
        np.unique(column.astype(str), return_inverse=True)[1] if column.dtype == object else column
        for column in columns.values()
    ]
    [positive_label] = set(labels) - {_DEFAULT_LABEL}
    report_times = np.where(labels == positive_label, report_times, np.inf)
    stream = Stream(np.column_stack(values).astype(float), categorical, times, report_times, window)
    return stream, list(columns), positive_label


def _evaluate(folder: Path, arguments: tuple[object, ...], stream: Stream, seed: int) -> Floats:
    said = folder / "predictions.csv"
    Process([*DRIFTLINE, "evaluate", *arguments, "--seed", seed, "--predictions", said]).wait()
    return np.nan_to_num(pyarrow.csv.read_csv(said)["score"].to_numpy())


def _evenly_retrained(entities: list[int], stream: Stream, seed: int) -> Floats:
    stream, rows = with_entities(stream, entities), len(stream.times)
    return retrained(stream, np.linspace(rows // 2, rows, _RETRAININGS, endpoint=False).astype(int), seed)


def _nightly(stream: Stream, seed: int) -> Floats:
    days = np.arange(payments.NEW_PATTERN_DAY, payments.DAYS)
    return retrained(stream, days * payments.ROWS_A_DAY, seed)


def _log_loss(stream: Stream, scorer: Scorer, seeds: Iterator[int]) -> Figures:
    """Over the later half of the rows."""
    scores = scorer(stream, next(seeds))
    losses = -np.log(np.where(stream.positive, scores, 1 - scores).clip(1e-15))
    return {"log loss × 1000": 1000 * losses[len(losses) // 2 :].mean()}


def _caught(scorer: Scorer, seeds: Iterator[int]) -> Figures:
    seed = next(seeds)
    days = list(islice(payments.payments(seed), payments.DAYS))
    values, labels = np.vstack([day.values for day in days]), np.concatenate([day.labels for day in days])
    times, report_times = (
        np.concatenate([getattr(day, name) for day in days]) / payments.DAY
        for name in ("times", "label_times")
    )
    report_times[labels != payments.FRAUD] = np.inf
    stream = Stream(values, list(days[0].categories), times, report_times, payments.WINDOW // payments.DAY)
    scores, is_new = (
        column.reshape(payments.DAYS, -1)[payments.NEW_PATTERN_DAY :]
        for column in (scorer(stream, seed), payments.is_new_pattern(values) & stream.positive)
    )
    is_caught = is_new & (scores > np.quantile(scores, 1 - _FLAGGED, axis=1, keepdims=True))
    caught, new = (np.convolve(rows.sum(axis=1), np.ones(_SPAN), "valid") for rows in (is_caught, is_new))
    first_day = np.append(caught > new / 2, True).argmax()
    return {
        f"first day of {_SPAN} with most caught": first_day,
        "caught, %": 100 * is_caught.sum() / is_new.sum(),
    }
