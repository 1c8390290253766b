"""What an attack, and its late reports, do to the scores of the other rows. Each repeat has the next seed."""

from collections.abc import Iterator
from functools import partial
from itertools import count, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from sklearn.metrics import average_precision_score, log_loss

from benchmarks.harness import DRIFTLINE, Figures, Process, Workspace, compare
from driftline.models.numeric.arrays import Ints
from driftline.pipeline.datasets.builtin import payments
from driftline.pipeline.datasets.schedule import START_TIME

_DAYS, _FIRST_DAY, _PERIOD = 130, 40, 10  # figures are taken for each period from the attack's first day
_ATTACKS = {  # frauds a day, and days
    "none": (0, 1),
    "2,700 on one day": (2_700, 1),
    "10,800 on one day": (10_800, 1),
    "600 a day for 20 days": (600, 20),
}
_FLAGS = (
    *("--time-column", "time", "--label-time-column", "label_time", "--join-window", "30d"),
    *("--label-column", "label", "--default-label", "ok", "--positive-label", payments.FRAUD),
)


def attacks(bench: Workspace) -> None:
    """Card testing, added to `payments`: tiny online payments, each a fraud that is reported as late as any other."""
    compare({name: partial(_others, bench.folder, *attack, count()) for name, attack in _ATTACKS.items()})


def _others(folder: Path, frauds_a_day: int, days: int, seeds: Iterator[int]) -> Figures:
    seed, source, said = next(seeds), folder / "attacked.parquet", folder / "predictions.csv"
    table = attacked(frauds_a_day, days, seed)
    pyarrow.parquet.write_table(table.drop_columns("is_attack"), source)
    Process([*DRIFTLINE, "evaluate", source, *_FLAGS, "--seed", seed, "--predictions", said]).wait()
    scores, is_fraud = pyarrow.csv.read_csv(said)["score"].to_numpy(), table["label"].is_valid().to_numpy()
    periods = (_day(table["time"].to_numpy().astype(np.int64)) - _FIRST_DAY) // _PERIOD
    periods[table["is_attack"].to_numpy()] = -1
    spans = [(is_fraud[periods == one], scores[periods == one]) for one in range(periods.max() + 1)]
    losses, precisions = ([score(*span) for span in spans] for score in (log_loss, average_precision_score))
    return {
        "log loss × 1000": 1000 * float(np.mean(losses)),
        "average precision, %": 100 * float(np.mean(precisions)),
        f"in the worst {_PERIOD} days": 100 * min(precisions),
        "highest score / truth": max(predicted.mean() / truth.mean() for truth, predicted in spans),
    }


def attacked(frauds_a_day: int, days: int, seed: int) -> pa.Table:
    stream, random = list(islice(payments.payments(seed), _DAYS)), np.random.default_rng(seed)
    values = np.vstack([day.values for day in stream])
    times, label_times, labels = (
        np.concatenate([getattr(day, name) for day in stream]) for name in ("times", "label_times", "labels")
    )
    then = np.flatnonzero((_day(times) >= _FIRST_DAY) & (_day(times) < _FIRST_DAY + days))
    copied = random.choice(then, frauds_a_day * days)
    rows, delays = np.append(np.arange(len(times)), copied), label_times - times
    is_attack = np.arange(len(rows)) >= len(times)
    columns = dict(zip(stream[0].names or (), values[rows].T, strict=True))
    columns["card"][is_attack] = random.choice(columns["card"], len(copied))
    columns["amount"][is_attack] = random.uniform(0.3, 1.5, len(copied)).round(2)
    for place, name in enumerate(list(columns)[: len(stream[0].categories)]):
        columns[name] = np.array(stream[0].categories[place])[columns[name].astype(int)]
    columns["channel"][is_attack] = "online"
    is_fraud, times = is_attack | (labels[rows] == payments.FRAUD), times[rows]
    label_times = times + np.append(delays, random.choice(delays, len(copied)))
    return pa.table(
        columns
        | {
            "time": pa.array(times, pa.timestamp("ms")),
            "label_time": pa.array(label_times, pa.timestamp("ms"), mask=~is_fraud),
            "label": pa.array(np.full(len(rows), payments.FRAUD), mask=~is_fraud),
            "is_attack": is_attack,
        }
    ).sort_by("time")


def _day(times: Ints) -> Ints:
    return (times - START_TIME) // payments.DAY
