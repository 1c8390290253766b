"""`kalman-adl` on streams with ids: its log loss and speed beside the peers, and its memory as ids pile up."""

import json
import sys
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pyarrow.csv
import pyarrow.parquet

from benchmarks.harness import DRIFTLINE, Figures, Process, Workspace, compare, parquet_files, ratio
from benchmarks.peers.delayed import log_loss

_DELAYS = ["--time-column", "time", "--label-time-column", "label_time", "--join-window", "30d"]
_ID_COLUMNS = 4


def streams(bench: Workspace) -> None:
    """Each Parquet file in `$DRIFTLINE_DATA_DIR/streams`. Each repeat has the next seed."""
    for path in parquet_files("streams"):
        print(path.stem)
        peers = {peer: partial(_peer, peer, path) for peer in ("vowpal-wabbit", "lightgbm")}
        medians = compare({"kalman-adl": partial(_evaluate, path, bench.folder, count())} | peers)
        ratio(medians, "rows/s", "kalman-adl", "vowpal-wabbit")


def _evaluate(path: Path, folder: Path, seeds: Iterator[int]) -> Figures:
    labels, said = pyarrow.parquet.read_table(path)["label"].to_numpy(), folder / "predictions.csv"
    command = [*DRIFTLINE, "evaluate", path, *_DELAYS, "--seed", next(seeds), "--json"]
    speed = json.loads(Process(command).wait().output)["rows_per_second"]
    Process([*command, "--positive-label", labels[0], "--predictions", said]).wait()
    loss = log_loss(pyarrow.csv.read_csv(said)["score"].to_numpy(), labels == labels[0])
    return {"rows/s": speed, "log loss × 1000": 1000 * loss}


def _peer(peer: str, path: Path) -> Figures:
    figures: Figures = json.loads(
        Process([sys.executable, "-m", "benchmarks.peers.delayed", peer, path]).wait().output
    )
    return figures


def ids(bench: Workspace) -> None:
    """Rows of four ids, none of which ever comes again."""
    sizes = {"2 million ids": 2_000_000, "10 million ids": 10_000_000}
    medians = compare(
        {name: partial(_new_ids, bench.folder / "ids.parquet", size) for name, size in sizes.items()}
    )
    for figure in ("rows/s", "MB"):
        ratio(medians, figure, "10 million ids", "2 million ids")


def _new_ids(path: Path, size: int) -> Figures:
    rows = size // _ID_COLUMNS
    texts = pyarrow.array(np.arange(rows)).cast("string")
    columns = {f"id{column}": texts for column in range(_ID_COLUMNS)}
    labels = np.random.default_rng(0).integers(2, size=rows)
    pyarrow.parquet.write_table(pyarrow.table(columns | {"label": labels}), path, row_group_size=50_000)
    as_text = [f"--text-column={name}" for name in columns]
    done = Process([*DRIFTLINE, "evaluate", path, *as_text, "--json"]).wait()
    summary = json.loads(done.output)
    return {"rows/s": summary["rows_per_second"], "accuracy": 100 * summary["accuracy"], "MB": done.megabytes}
