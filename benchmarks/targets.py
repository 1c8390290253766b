"""How fast `serve` predicts a number, against classes on the same rows."""

import csv
from functools import partial

import numpy as np

from benchmarks.harness import Workspace, compare, ratio
from benchmarks.history import ROWS, SPEED, cost
from benchmarks.streams import Backlog
from driftline.pipeline.datasets.arrivals import open_arrivals
from driftline.pipeline.datasets.settings import SourceSettings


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
